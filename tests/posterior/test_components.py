import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

X, Y = oracle.SIX
NEW = np.array([9.0, -2.0, 2.5, -3.5, 0.7, 0.7])


def shifted(k):
    """The same process, started left of every query. A flat trend absorbs the difference."""
    return lambda s, t: k(s + 5, t + 5)


def test_components(solver):
    seasons = lambda s, t: oracle.seasonal(s - t, 3, 2, 20)  # noqa: E731
    trend = shifted(oracle.ibm)
    truth = oracle.Exact.of(lambda s, t: trend(s, t) + seasons(s, t), 1, X, Y, 0.25)
    kernel = gk.Seasonal(period=3, harmonics=2, lengthscale=20) + gk.IntegratedBrownian()
    posterior = gpjx.GP(kernel, sigma=0.5, solver=solver).condition(X, Y)
    for component, (mean, covariance) in {
        0: truth.at(NEW, seasons, -1),
        1: truth.at(NEW, trend),
        (0, 1): truth.at(NEW),
    }.items():
        got = posterior.predict(NEW, component=component)
        assert_allclose([got.mean, got.variance], [mean, covariance.diagonal()], atol=1e-9)
    assert_allclose(
        posterior.covariance(NEW, component=0), truth.at(NEW, seasons, -1)[1], atol=1e-9
    )
    assert_allclose(
        posterior.predict(NEW, component="trend").mean,
        np.polyval(posterior.coefficients.mean[::-1], NEW),
    )
    slope = np.diff(truth.at(np.array([2 - 1e-4, 2 + 1e-4]), trend)[0]) / 2e-4
    assert_allclose(posterior.predict(2, derivative=1, component=1).mean, slope, rtol=1e-6)
    with pytest.raises(ValueError, match="Seasonal has 0 derivative"):
        posterior.predict(2, derivative=1)


def test_components_and_derivatives_share_one_compilation(compilations):
    posterior = gpjx.GP(gk.IntegratedBrownian() + gk.Matern12(), sigma=1.0).condition(X, Y)
    whole, before = posterior.predict(NEW).mean, len(compilations)
    assert_allclose(sum(posterior.predict(NEW, component=i).mean for i in (0, 1)), whole)
    posterior.predict(NEW, component=0, derivative=1)
    assert len(compilations) == before


def additive():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (40, 2))
    return X, np.sin(6 * X[:, 0]) + 5 * X[:, 1] + 0.1 * rng.standard_normal(40)


def test_each_term_of_an_additive_model_owns_its_own_part_of_the_trend():
    (X, y), new = additive(), np.array([[0.5, 0.0], [0.5, 1.0], [0.9, 1.0]])
    kernel = gk.IntegratedBrownian(tau=9, columns=0) + gk.IntegratedBrownian(columns=1)
    posterior = gpjx.GP(kernel, sigma=0.1).condition(X, y)
    first, second = (posterior.predict(new, component=i) for i in (0, 1))
    assert_allclose([first.mean[0], first.std[0]], [first.mean[1], first.std[1]], rtol=1e-12)
    assert_allclose([second.mean[1], second.std[1]], [second.mean[2], second.std[2]], rtol=1e-12)
    assert_allclose(first.mean + second.mean, posterior.predict(new).mean, rtol=1e-12)
    assert_allclose(second.mean[1] - second.mean[0], 5, atol=0.2)


def test_a_monomial_that_two_terms_need_is_counted_once():
    posterior = gpjx.GP(gk.Brownian() + gk.IntegratedBrownian(), sigma=1.0).condition(X, 100 + Y)
    rough, smooth = (posterior.predict(NEW, component=i).mean for i in (0, 1))
    assert_allclose(rough + smooth, posterior.predict(NEW).mean, rtol=1e-12)
    assert np.abs(rough).max() < 2
