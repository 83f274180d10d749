"""Data as users hold it gives the answers of clean data, or an error that names the cause."""

import datetime as dt
import decimal
import subprocess
import sys

import jax
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpjx
from gpjx import kernels as gk

KEY = jax.random.key(0)
X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])
GAPPY = np.where(X == 2, np.nan, Y)


def at(posterior, x):
    prediction = posterior.predict(x)
    return np.hstack([prediction.mean, prediction.variance])


def test_ties(solver):
    posterior = gpjx.GP(solver=solver).condition([0, 1, 1, 2, 3, 3, 4], [0, 1, 3, 2, 5, 3, 4])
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
    posterior = gpjx.GP(solver=solver).condition(X, y)
    assert_allclose(at(posterior, 2), [3.679296346, 0.609325665], atol=1e-9)
    assert len(posterior.predict().mean) == 6 and "5 (1 missing" in posterior.summary()


def test_types_and_the_callers_arrays(solver):
    gp, frozen = gpjx.GP(solver=solver), np.repeat(X, 2)[::2]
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


def test_offsets_in_both_modes(solver):
    wanted = at(gpjx.GP().condition(X, Y), [9, -2, 2.5])
    gp = gpjx.GP(gk.IntegratedBrownian(tau=1000**-1.5), solver=solver)
    for offset in (1.7e12, 1_700_000_000_000_000_001):
        for mode in (False, True):
            with jax.enable_x64(mode):
                posterior = gp.condition(offset + 1000 * np.arange(6), Y)
                assert_allclose(
                    at(posterior, offset + np.array([9000, -2000, 2500])), wanted, rtol=1e-10
                )
                assert isinstance(posterior.predict().mean, jax.Array if mode else np.ndarray)
                assert isinstance(posterior.log_marginal_likelihood, jax.Array if mode else float)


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


def test_nearby_sizes_share_compilations(compilations):
    for n in range(500, 530):
        x, y = oracle.sine(n)
        before = len(compilations)
        posterior = gpjx.GP().fit(x, y)
        posterior.predict().interval(0.95)
        assert n in (500, 521) or len(compilations) == before
    truth = oracle.Exact.of(
        lambda s, t: posterior.kernel.tau**2 * oracle.ibm(s, t), 1, x, y, posterior.sigma**2
    )
    assert_allclose(posterior.log_marginal_likelihood, truth.log_likelihood, rtol=1e-9)


def test_tracing_without_64_bit_mode():
    gp, x = gpjx.GP(), 1.7e9 + X
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(gp.log_marginal_likelihood)(x, Y)
    inside = jax.jit(lambda c: (c * x).sum() * 0 + gp.log_marginal_likelihood(x, Y))(1.0)
    assert_allclose(
        [inside, gp.log_marginal_likelihood(x, Y)], gp.log_marginal_likelihood(X, Y), rtol=1e-6
    )
    assert not jax.config.jax_enable_x64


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
        (lambda: gpjx.GP(gk.RBF(), solver="statespace").condition(X, Y), "O.n. form"),
        (lambda: gpjx.GP(trend=None).condition(X - 1, Y), "must not be negative"),
        (lambda: gpjx.GP(trend=None).condition(X, Y).predict(-1), "must not be negative"),
        (lambda: gpjx.GP().condition(X, Y, yerr=-1), "yerr must be"),
        (lambda: gpjx.GP().fit(X, 1e-80 * GAPPY), "between 1e-60 and 1e60, but is 6e-80"),
        (lambda: gpjx.GP().fit(X, -1e80 * Y), "between 1e-60 and 1e60"),
        (lambda: gpjx.GP().marginalize(X % 2, Y), "more distinct x"),
        (
            lambda: gpjx.GP().fit_many(pd.Series({"a": X, "b": -X}), pd.Series({"b": Y, "a": -Y})),
            "indexes of xs and ys disagree",
        ),
        (lambda: gpjx.GP().condition(X, Y, covariates=3 * X + 1), r"'x', 'covariates'\]"),
        (lambda: gpjx.GP().condition(X, Y, covariates=GAPPY), "must be finite"),
        (lambda: gpjx.GP(sigma=0).condition(X // 2, Y), "must not repeat with different y"),
        (lambda: gpjx.GP(gk.RBF(lengthscale=1e4), sigma=0).condition(X, Y), "singular"),
        (lambda: gpjx.GP(gk.Linear(), sigma=0).condition(X + 0.3, Y), "singular"),
        (lambda: gpjx.GP(mean=lambda x: x[:2]).condition(X, Y), "one value for each"),
        (lambda: gpjx.GP(gk.RBF()).fit(np.arange(3e5), np.ones(300_000)), "GB of memory.*Matérn"),
        (lambda: gpjx.GP().condition(X, Y).predict(1, derivative=2), "has 1 derivative"),
        (lambda: gpjx.GP().condition(X, Y).predict([np.nan]), "finite"),
        (lambda: gpjx.GP().condition(X, Y).predict(np.ones((2, 2))), "1 column"),
        (lambda: gpjx.GP().condition(X, Y).predict(1, component=1), "component must be"),
        (lambda: gpjx.GP().condition(X, Y).predict(1, yerr=1), "noise=True"),
        (lambda: gpjx.GP().condition(X, Y).predict().interval(95), "such as 0.95"),
        (lambda: gpjx.GP().condition(X, Y).predict().log_prob(Y[:2]), "broadcast"),
        (lambda: gpjx.GP().condition(X, Y).sample(X, KEY), "JAX key"),
        (lambda: gpjx.GP().condition(X, Y).covariance(np.arange(3e5)), "GB"),
    ],
)
def test_invalid(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


DAYS = pd.date_range("2021-03-25", periods=6, freq="D")  # Across a change of the clocks.
DATES = {
    "seconds": DAYS.as_unit("s"),
    "nanoseconds": pd.Series(DAYS.as_unit("ns") + pd.Timedelta(1)),
    "zoned": DAYS.tz_localize("UTC").tz_convert("Europe/Berlin"),
    "zoned objects": list(DAYS.tz_localize("UTC").tz_convert("Europe/Berlin").to_pydatetime()),
    "periods": DAYS.to_period("D"),
    "numpy": DAYS.to_numpy("datetime64[D]"),
    "date": list(DAYS.date),
    "polars": pl.Series(list(DAYS.date)),
    "polars zoned": pl.Series(DAYS.to_numpy()).dt.replace_time_zone("Asia/Tokyo"),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("x", DATES.values(), ids=DATES)
def test_dates_count_in_days(x):
    posterior, plain = gpjx.GP().condition(x, Y), gpjx.GP().condition(X, Y)
    assert_allclose(at(posterior, x[2:4]), at(plain, [2, 3]), rtol=1e-10)
    assert_allclose(
        posterior.predict(x[2], derivative=1).mean, plain.predict(2, derivative=1).mean, rtol=1e-10
    )
    assert_allclose(posterior.integral(x[1], x[4]).mean, plain.integral(1, 4).mean, rtol=1e-10)
    with pytest.raises(TypeError, match="as when the model was fitted"):
        posterior.predict([1.0])
    with pytest.raises(TypeError, match="as when the model was fitted"):
        plain.predict(x)


def test_knots_as_dates_and_frames_of_predictions():
    zoned = DATES["zoned"]
    posterior = gpjx.GP(gk.ReLU(knots=zoned[[2, 3]])).condition(zoned, Y)
    assert_allclose(
        at(posterior, zoned.tz_convert("UTC")),
        at(gpjx.GP(gk.ReLU(knots=[2, 3])).condition(X, Y), X),
    )
    with pytest.raises(TypeError, match="with a time zone"):
        posterior.predict(DAYS)
    query = pd.Series(zoned[:2], index=["b", "a"])
    frame = posterior.predict(query).to_frame(0.9)
    assert list(frame.index) == ["b", "a"] and list(frame) == ["x", "mean", "std", "lower", "upper"]
    assert (frame.x == query).all()
    assert_allclose(frame.upper, posterior.predict(query).interval(0.9)[1])


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_match_by_name_and_categories_become_indicators(library):
    rng = np.random.default_rng(0)
    a, b, y, group = *rng.normal(size=(3, 12)), np.array(["west", "east", "north"] * 4)
    frame = library.DataFrame({"a": a, "b": b, "group": group, "y\x1b[2J": y})
    indicators = np.c_[group == "north", group == "west"]

    posterior = gpjx.GP(gk.RBF(columns="b")).condition(
        frame[["a", "b"]], frame["y\x1b[2J"], covariates=frame[["group"]]
    )
    plain = gpjx.GP(gk.RBF(columns=1)).condition(np.c_[a, b], y, covariates=indicators)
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


def test_memory_is_linear_in_observations_and_points():
    script = """
import resource, jax, numpy as np, gpjx
x, new = np.random.default_rng(0).uniform(0, 100, (2, 10**5))
posterior = gpjx.GP().condition(x, np.sin(x))
draws, prediction = posterior.sample(jax.random.key(0), new, 100), posterior.predict(new)
assert abs(((draws - prediction.mean) ** 2 / prediction.variance).mean() - 1) < 0.05
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    peak = int(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    )
    assert peak < 2e9 / (1 if sys.platform == "darwin" else 1024)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_one_column_is_matched_by_name_too(library):
    frame = library.DataFrame({"mean": X, "income": 100 * X})
    for posterior in (gpjx.linear_regression(frame[["mean"]], Y), gpjx.GP().fit(frame["mean"], Y)):
        with pytest.raises(ValueError, match=r"lacks the fitted columns \['mean'\]"):
            posterior.predict(frame[["income"]])
        assert_allclose(posterior.predict(frame).mean, posterior.predict(X).mean)
    assert list(posterior.predict().to_frame())[:2] == ["mean (x)", "mean"]


@pytest.mark.parametrize(
    "zone", [dt.timezone(dt.timedelta(hours=-7), "PDT"), "dateutil/Europe/Paris", "Asia/Kolkata"]
)
def test_frames_of_predictions_keep_the_local_time(zone):
    when = pd.date_range("2020-07-01", periods=6, freq="h", tz=zone)
    for x in (when, list(when.to_pydatetime())):
        shown = gpjx.GP().condition(x, Y).predict().to_frame().x
        assert list(shown) == list(when) and list(shown.dt.hour) == list(range(6))
