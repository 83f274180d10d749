import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_match_by_name_and_categories_become_indicators(library):
    rng = np.random.default_rng(0)
    a, b, y, group = *rng.normal(size=(3, 12)), np.array(["west", "east", "north"] * 4)
    frame = library.DataFrame({"a": a, "b": b, "group": group, "y\x1b[2J": y})
    indicators = np.c_[group == "north", group == "west"]

    posterior = gpjx.GP(gk.RBF(columns="b"), sigma=1.0).condition(
        frame[["a", "b"]], frame["y\x1b[2J"], covariates=frame[["group"]]
    )
    plain = gpjx.GP(gk.RBF(columns=1), sigma=1.0).condition(np.c_[a, b], y, covariates=indicators)
    assert_allclose(
        posterior.predict(frame[["b", "a"]][:1], covariates=frame[:1]).mean,
        plain.predict().mean[:1],
    )
    assert (
        "group[north]" in posterior.summary()
        and "on a, b" in posterior.summary()
        and "\x1b" not in posterior.summary()
    )
    with pytest.raises(ValueError, match=r"lacks the fitted columns \['b'\]"):
        posterior.predict(frame[["a"]], covariates=frame)

    regression = gpjx.linear_regression(frame[["a", "group"]], y)
    assert regression.names == ["intercept", "a", "group[north]", "group[west]"]
    assert_allclose(
        regression.predict(frame[:2]).mean,
        gpjx.linear_regression(np.c_[a, indicators], y).predict(np.c_[a, indicators][:2]).mean,
    )
    with pytest.raises(ValueError, match="'south', which the model has not seen"):
        regression.predict(library.DataFrame({"a": [0.0], "group": ["south"]}))


def test_declared_categories_keep_their_order():
    levels = ["low", "unused", "high"]
    for column in (
        pd.Series(["high", "low"] * 3, dtype=pd.CategoricalDtype(levels), name="g"),
        pl.Series("g", ["high", "low"] * 3, pl.Enum(levels)),
    ):
        assert gpjx.linear_regression(column, Y).names == ["intercept", "g[high]"]
    assert (
        gpjx.linear_regression(pd.Series([3, 1] * 3, dtype="category", name="g"), Y).names[1]
        == "g[3]"
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_one_column_is_matched_by_name_too(library):
    frame = library.DataFrame({"mean": X, "income": 100 * X})
    for posterior in (gpjx.linear_regression(frame[["mean"]], Y), gpjx.GP().fit(frame["mean"], Y)):
        with pytest.raises(ValueError, match=r"lacks the fitted columns \['mean'\]"):
            posterior.predict(frame[["income"]])
        assert_allclose(posterior.predict(frame).mean, posterior.predict(X).mean)
    assert list(posterior.predict().to_frame())[:2] == ["mean (x)", "mean"]
