"""Data as users hold it gives the answer for clean data, or a short message with the cause."""

import datetime

import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import gpjx
from gpjx import GP
from gpjx import kernels as K

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 10, 30)
Y = np.sin(X) + 0.1 * RANDOM.normal(size=30)
GROUPS = np.arange(30) % 3
MODEL = GP(K.Matern32(tau=1.0, lengthscale=2.0), sigma=0.1)
LONGEST_MESSAGE = 400


def effects(covariates):
    return MODEL.condition(X, Y + GROUPS, covariates=covariates).predict().mean


@pytest.mark.parametrize("unit", ["Y", "s", "us", "ns"])
def test_dates_three_centuries_apart_agree_in_every_resolution(unit):
    years = np.arange("1700", "2021", 10, dtype="datetime64[Y]")
    days = [(datetime.date(year, 1, 1).toordinal()) for year in range(1700, 2021, 10)]
    y = np.sin(np.arange(len(years)) / 3)
    model = GP(K.Matern32(tau=1.0, lengthscale=2e4), sigma=0.1)
    dates = years.astype(f"datetime64[{unit}]")
    expected = model.condition(np.array(days, float), y).predict().mean
    assert_allclose(model.condition(dates, y).predict(dates).mean, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("period", "days"),
    [("1Y", 365.2425), (np.timedelta64(1, "Y"), 365.2425), ("7D", 7), ("12.42h", 12.42 / 24)],
)
def test_a_period_may_be_a_duration(period, days):
    assert_allclose(K.Seasonal(period=period).period, days)


@pytest.mark.parametrize("call", ["fit", "condition", "marginalize"])
def test_a_period_that_the_spacing_cannot_show_is_refused_with_its_unit(call):
    months = pd.date_range("2000-01-01", periods=30, freq="MS")
    with pytest.raises(ValueError, match=r'period is 12 days.*"1Y"'):
        getattr(GP(K.Seasonal(period=12), sigma=0.1), call)(months, Y)


def test_uneven_x_may_show_a_short_period():
    x = np.sort(np.random.default_rng(1).uniform(0, 10, 30))
    y = np.sin(2 * np.pi * x / 0.2)
    model = GP(K.Seasonal(period=0.2, harmonics=1, tau=1.0, lengthscale=np.inf), sigma=0.01)
    assert_allclose(model.condition(x, y).predict([0.05]).mean, [1.0], atol=0.01)


def test_quantities_in_the_fitted_unit_are_plain_numbers():
    posterior = MODEL.condition(X * u.day, Y * u.Jy, yerr=0.1 * u.Jy)
    expected = MODEL.condition(X, Y, yerr=0.1).predict([2.0]).mean
    assert_allclose(posterior.predict([2.0] * u.day).mean, expected)


def test_quantities_in_another_unit_are_refused_by_name(tmp_path):
    gpjx.save(MODEL.condition(X * u.day, Y * u.Jy), tmp_path / "fit.npz")
    posterior = gpjx.load(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"'h'.*'d'"):
        posterior.predict([48.0] * u.hour)
    with pytest.raises(ValueError, match=r"'mJy'.*'Jy'"):
        posterior.predict([2.0], noise=True, yerr=100 * u.mJy)
    with pytest.raises(ValueError, match=r"'mJy'.*'Jy'"):
        MODEL.condition(X, Y * u.Jy, yerr=100 * u.mJy)
    with pytest.raises(ValueError, match="period is in the unit 'h'"):
        K.Periodic(period=12 * u.hour)


def test_xarrays_must_agree_on_their_coordinates():
    x = xr.DataArray(X, coords={"station": np.arange(30)})
    y = xr.DataArray(Y, coords={"station": np.arange(30)})
    assert_allclose(MODEL.condition(x, y).predict().mean, MODEL.condition(X, Y).predict().mean)
    with pytest.raises(ValueError, match="index"):
        MODEL.condition(x, y[::-1])


def test_a_column_with_an_empty_name_is_matched_by_it():
    frame = pd.DataFrame({"": X, "b": np.cos(X)})
    posterior = GP(K.RBF(tau=1.0, lengthscale=[1.0, 5.0]), sigma=0.1).condition(frame, Y)
    assert_allclose(posterior.predict(frame[["b", ""]]).mean, posterior.predict(frame).mean)


@pytest.mark.parametrize(
    "categories",
    [
        pd.Categorical(GROUPS),
        pd.Series(pd.Categorical([[1, "b", 2.5][group] for group in GROUPS])),
        pd.Series([[1, "b", "c"][group] for group in GROUPS]),
        pa.array([["a", "b", "c"][group] for group in GROUPS]),
    ],
    ids=["bare", "mixed category", "mixed objects", "arrow"],
)
def test_categories_however_held_become_indicators(categories):
    assert_allclose(effects(categories), effects(np.eye(3)[GROUPS, 1:]), atol=1e-9)


@pytest.mark.parametrize("spelling", ["{:.1e}", "${:,.2f}", "{:.0f} %", "−{:.1f}"])
def test_numbers_held_as_text_are_not_categories(spelling):
    with pytest.raises(TypeError, match="numbers as text"):
        effects(pd.DataFrame({"dose": [spelling.format(1000.0 * group) for group in GROUPS]}))


def test_a_whole_level_is_the_same_as_an_integer_and_as_a_float():
    posterior = MODEL.condition(X, Y + GROUPS, covariates=pd.Categorical(GROUPS))
    as_floats = pd.Categorical(GROUPS.astype(float))
    assert_allclose(posterior.predict(X, covariates=as_floats).mean, posterior.predict().mean)


def test_a_category_with_one_level_is_the_fit_without_it():
    one_level = pd.DataFrame({"site": ["north"] * 30})
    expected = GP().fit(X, Y).predict([2.0]).mean
    (in_a_batch,) = GP().fit_many([X], [Y], covariates=[one_level])
    for posterior in (GP().fit(X, Y, covariates=one_level), in_a_batch):
        assert_allclose(posterior.predict([2.0], covariates=one_level[:1]).mean, expected, 1e-6)


def test_the_values_of_a_nullable_column_may_be_missing():
    with_gap = np.where(np.arange(30) == 4, np.nan, Y)
    nullable = pd.Series(with_gap).astype("Float64").values
    expected = MODEL.condition(X, with_gap).predict().mean
    assert_allclose(MODEL.condition(X, nullable).predict().mean, expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (pl.LazyFrame({"x": X}), "collect"),
        ({"x": list(range(100_000))}, "dict"),
        ([{"x": list(range(100_000))}] * 30, "real numbers"),
    ],
    ids=["lazy", "dict", "records"],
)
def test_what_is_not_a_table_gets_a_short_message(x, cause):
    with pytest.raises(TypeError, match=cause) as caught:
        MODEL.condition(x, Y)
    assert len(str(caught.value)) < LONGEST_MESSAGE
