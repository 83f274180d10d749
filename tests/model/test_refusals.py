import datetime as dt

import jax
import numpy as np
import pandas as pd
import pytest

import gpjx
from gpjx import kernels as gk

KEY = jax.random.key(0)
X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
GAPPY = np.where(X == 2, np.nan, Y)


def test_bad_values_under_a_trace_give_nan(solver, x64):
    @jax.jit
    def values(x=X, y=Y, w=X**0, tau=1.0, sigma=1.0, new=X[:1] ** 0, z=X**2):
        gp = gpjx.GP(gk.Brownian(tau=tau), sigma=sigma, trend="linear", solver=solver)
        posterior = gp.condition(x, y, weights=w, covariates=z)
        return jax.numpy.hstack(
            [posterior.predict(new, component="smooth").variance, posterior.log_marginal_likelihood]
        )

    good = {"x": X, "y": Y, "w": np.ones(6), "tau": 1.0, "sigma": 1.0, "new": np.ones(1), "z": X**2}
    assert np.isfinite(values(**good)).all()
    spoil = lambda a, v: np.where(X == 3, v, a)  # noqa: E731
    for bad in (
        {"x": spoil(X, np.nan)},
        {"x": spoil(X, np.inf)},
        {"y": spoil(Y, np.inf)},
        {"y": Y * np.nan},
        {"w": spoil(1.0, -50)},
        {"tau": -1.0},
        {"sigma": -1.0},
        {"z": 2 * X},
    ):
        assert np.isnan(values(**{**good, **bad})).all(), bad
    assert np.isnan(values(**{**good, "new": np.full(1, np.nan)})[0])


BAD_DATA = [
    ({"x": [], "y": []}, "not be empty"),
    ({"y": Y[:5]}, "lengths 6 and 5"),
    ({"x": np.append(X[:5], np.nan)}, "must be finite, but is nan at position 5"),
    ({"x": np.append(X[:5], np.inf)}, "must be finite"),
    ({"y": np.append(Y[:5], -np.inf)}, "y must not be infinite"),
    ({"y": Y * np.nan}, "n = 0"),
    ({"x": list("abcdef")}, "text"),
    ({"y": pd.Series(list("123456"))}, "text"),
    ({"y": Y + 1j}, "complex"),
    ({"y": np.c_[Y, Y]}, "one column"),
    ({"x": np.ones((6, 1, 1))}, "shape"),
    ({"x": [[1], [2, 3]]}, "rectangular"),
    ({"x": np.ones(6)}, "collinear"),
    ({"x": X[:2], "y": Y[:2]}, "n = 2 and p = 2"),
    ({"weights": -Y}, "weights must be finite and not negative"),
    ({"weights": Y[:2]}, "length 6"),
    ({"x": pd.Series(X), "y": pd.Series(Y)[::-1]}, "indexes of . and y disagree"),
    ({"x": [dt.date(2020, 1, 1), *X[1:]]}, "mixes dates"),
    ({"x": pd.to_datetime(["2020-01-01"] * 5 + [None])}, "finite"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_DATA)
def test_bad_data_in_every_entry_point(changes, message):
    arguments = {"x": X, "y": Y, **changes}
    x, y, gp = arguments.pop("x"), arguments.pop("y"), gpjx.GP()
    for method in (
        gp.log_marginal_likelihood,
        gp.condition,
        gp.fit,
        gp.marginalize,
        gpjx.linear_regression,
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            method(x, y, **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpjx.GP(sigma=-1), "sigma must be finite and not negative"),
        (lambda: gpjx.GP(sigma=Y), "yerr="),
        (lambda: gpjx.GP(gk.RBF), "kernel must be"),
        (lambda: gpjx.GP(trend="cubic"), "trend must be one of"),
        (lambda: gpjx.GP(gk.Constant() + gk.Brownian()), "trend=None"),
        (lambda: gpjx.GP(gk.Linear() + gk.IntegratedBrownian()), "trend=None"),
        (lambda: gpjx.GP(gk.RBF(), sigma=1.0, solver="statespace").condition(X, Y), "O.n. form"),
        (lambda: gpjx.GP(sigma=1.0, trend=None).condition(X - 1, Y), "must not be negative"),
        (
            lambda: gpjx.GP(sigma=1.0, trend=None).condition(X, Y).predict(-1),
            "must not be negative",
        ),
        (lambda: gpjx.GP().condition(X, Y, yerr=-1), "yerr must be"),
        (lambda: gpjx.GP().fit(X, 1e-80 * GAPPY), "between 1e-60 and 1e60, but is 6e-80"),
        (lambda: gpjx.GP().fit(X, -1e80 * Y), "between 1e-60 and 1e60"),
        (lambda: gpjx.GP().marginalize(X % 2, Y), "more distinct x"),
        (
            lambda: gpjx.GP().fit_many(pd.Series({"a": X, "b": -X}), pd.Series({"b": Y, "a": -Y})),
            "indexes of xs and ys disagree",
        ),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y, covariates=3 * X + 1), r"'x', 'covariates'\]"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y, covariates=GAPPY), "must be finite"),
        (lambda: gpjx.GP(sigma=0).condition(X // 2, Y), "must not repeat with different y"),
        (lambda: gpjx.GP(gk.RBF(lengthscale=1e4), sigma=0).condition(X, Y), "singular"),
        (lambda: gpjx.GP(gk.Linear(), sigma=0).condition(X + 0.3, Y), "singular"),
        (lambda: gpjx.GP(sigma=1.0, mean=lambda x: x[:2]).condition(X, Y), "one value for each"),
        (lambda: gpjx.GP(gk.RBF()).fit(np.arange(3e5), np.ones(300_000)), "GB of memory.*Matérn"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict(1, derivative=2), "has 1 derivative"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict([np.nan]), "finite"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict(np.ones((2, 2))), "1 column"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict(1, component=1), "component must be"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict(1, yerr=1), "noise=True"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict().interval(95), "such as 0.95"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).predict().log_prob(Y[:2]), "broadcast"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).sample(X, KEY), "JAX key"),
        (lambda: gpjx.GP(sigma=1.0).condition(X, Y).covariance(np.arange(3e5)), "GB"),
    ],
)
def test_invalid(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_leave_one_out_of_bad_values_under_a_trace_is_nan(solver, x64):
    @jax.jit
    def loo(x, yerr):
        left_out = gpjx.GP(sigma=0.3, solver=solver).condition(x, GAPPY, yerr=yerr).loo()
        return left_out.mean, left_out.std

    assert np.isfinite(loo(X, np.ones(6))).all()
    assert np.isnan([loo(X, -np.ones(6)), loo(X + 0 * GAPPY, np.ones(6))]).all()
