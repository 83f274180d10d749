import io

import numpy as np
import oracle
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gpjx

X, Y = oracle.sine(40)


def drawn(posterior, **options):
    ax = gpjx.plot(posterior, Figure().subplots(), **options)
    ax.figure.savefig(io.BytesIO())
    return ax, {line.get_label(): line for line in ax.lines}


def test_the_picture_shows_the_posterior():
    posterior = gpjx.GP(sigma=1.0).condition(X, Y)
    ax, lines = drawn(posterior, draws=3)
    x, mean = lines["mean"].get_data()
    assert_allclose(mean, posterior.predict(x).mean)
    assert_allclose(lines["data"].get_data(), [X, Y])
    assert_allclose(
        ax.collections[0].get_paths()[0].vertices[:, 1].max(),
        posterior.predict(x).interval(0.95)[1].max(),
    )
    assert len(ax.lines) == 5
    slope = drawn(posterior, derivative=1, x=[3, 1, 2])[1]["mean"].get_ydata()
    assert_allclose(slope, posterior.predict([1, 2, 3], derivative=1).mean)
    loo = posterior.loo()
    assert_allclose(drawn(posterior, kind="loo")[1]["data"].get_ydata(), (Y - loo.mean) / loo.std)


def test_the_posterior_of_gamma_is_a_density():
    gamma, density = drawn(gpjx.GP().marginalize(X, Y), kind="gamma")[0].lines[0].get_data()
    assert_allclose(np.trapezoid(density, np.log(gamma)), 1, rtol=1e-3)
    with pytest.raises(ValueError, match="marginalize"):
        drawn(gpjx.GP(sigma=1.0).condition(X, Y), kind="gamma")


def test_labels_stay_text_and_dates_stay_dates():
    name = r"cost in $ \frac{ per $"
    when = pd.Series(pd.date_range("2020-01-01", periods=40, tz="Europe/Paris"), name=name)
    ax, lines = drawn(gpjx.GP(sigma=1.0).condition(when, pd.Series(Y, name=name), covariates=X**2))
    assert ax.get_xlabel() == name and lines["mean"].get_xdata().dtype.kind == "M"
    ax = drawn(gpjx.linear_regression(pd.Series(X, name=name), Y))[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["intercept", name]


def test_many_points_become_a_density():
    ax, lines = drawn(gpjx.GP(sigma=1.0).condition(*oracle.sine(30_000)))
    assert "data" not in lines and (ax.collections[-1].get_array() ** 2).sum().round() == 30_000
