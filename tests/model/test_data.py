"""Data as users hold it gives the answers of clean data, or an error that names the cause."""

import decimal

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpjx

X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
GAPPY = np.where(X == 2, np.nan, Y)


def at(posterior, x):
    prediction = posterior.predict(x)
    return np.hstack([prediction.mean, prediction.variance])


def test_ties(solver):
    posterior = gpjx.GP(sigma=1.0, solver=solver).condition(
        [0, 1, 1, 2, 3, 3, 4], [0, 1, 3, 2, 5, 3, 4]
    )
    assert_allclose(
        [*at(posterior, 1), posterior.log_marginal_likelihood],
        [1.647058824, 0.275401070, -10.031391157],
        atol=1e-9,
    )


@pytest.mark.parametrize(
    "y",
    [
        GAPPY,
        GAPPY[:, None],
        [1, 3, None, 5, decimal.Decimal(4), 6],
        np.ma.array(Y.astype(int), mask=X == 2),
        pd.Series([1, 3, pd.NA, 5, 4, 6], dtype="Int64"),
        pd.Series([1, 3, pd.NA, 5, 4, 6], dtype=object),
        pd.DataFrame({"y": GAPPY}, dtype="Float32"),
        pl.Series([1, 3, None, 5, 4, 6]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_missing_y(y, solver):
    posterior = gpjx.GP(sigma=1.0, solver=solver).condition(X, y)
    assert_allclose(at(posterior, 2), [3.679296346, 0.609325665], atol=1e-9)
    assert len(posterior.predict().mean) == 6 and "5 (1 missing" in posterior.summary()


def test_types_and_the_callers_arrays(solver):
    gp, frozen = gpjx.GP(sigma=1.0, solver=solver), np.repeat(X, 2)[::2]
    frozen.flags.writeable = False
    wanted = at(gp.condition(X, (Y > 2) * 1.0), 2.5)
    for x in (
        list(X),
        range(6),
        X.astype(np.uint8),
        X.astype(np.float32),
        frozen,
        X[:, None],
        jax.numpy.arange(6),
        pd.Index(X),
    ):
        assert_array_equal(at(gp.condition(x, Y > 2), 2.5), wanted)
    x, y, w = X[::-1].copy(), Y.copy(), np.ones(6)
    posterior = gp.condition(x, y, weights=w)
    assert_array_equal([x, y], [X[::-1], Y])
    before = posterior.loo().mean
    x[:], y[:], w[:] = 0, 0, 0
    assert_array_equal(posterior.loo().mean, before)


def test_tiny_noise(solver):
    posterior = gpjx.GP(sigma=1e-7, solver=solver).condition(X, Y)
    mean, variance = at(posterior, 2)
    assert_allclose(mean, 2, atol=1e-10)
    assert_allclose(variance, 1e-14, rtol=1e-6, atol=1e-13 * (solver == "dense"))
    assert posterior.predict(np.linspace(0, 5, 51)).variance.min() >= 0


def test_exact_repeats_count_once(solver, x64):
    gp = gpjx.GP(sigma=0, solver=solver)
    x, y = np.append(X, 2), np.append(Y, 2)
    assert_allclose(at(gp.condition(x, y), 2.5), at(gp.condition(X, Y), 2.5))
    traced = jax.jit(gpjx.GP.log_marginal_likelihood)
    assert_allclose(
        [traced(gp, x, y), gp.log_marginal_likelihood(x, y)], gp.log_marginal_likelihood(X, Y)
    )
    assert np.isnan(traced(gp, x, np.append(Y, 3)))
