import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


def at(posterior, x):
    prediction = posterior.predict(x)
    return np.hstack([prediction.mean, prediction.variance])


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
    posterior, plain = gpjx.GP(sigma=1.0).condition(x, Y), gpjx.GP(sigma=1.0).condition(X, Y)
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
    posterior = gpjx.GP(gk.ReLU(knots=zoned[[2, 3]]), sigma=1.0).condition(zoned, Y)
    assert_allclose(
        at(posterior, zoned.tz_convert("UTC")),
        at(gpjx.GP(gk.ReLU(knots=[2, 3]), sigma=1.0).condition(X, Y), X),
    )
    with pytest.raises(TypeError, match="with a time zone"):
        posterior.predict(DAYS)
    query = pd.Series(zoned[:2], index=["b", "a"])
    frame = posterior.predict(query).to_frame(0.9)
    assert list(frame.index) == ["b", "a"] and list(frame) == ["x", "mean", "std", "lower", "upper"]
    assert (frame.x == query).all()
    assert_allclose(frame.upper, posterior.predict(query).interval(0.9)[1])


@pytest.mark.parametrize(
    "zone", [dt.timezone(dt.timedelta(hours=-7), "PDT"), "dateutil/Europe/Paris", "Asia/Kolkata"]
)
def test_frames_of_predictions_keep_the_local_time(zone):
    when = pd.date_range("2020-07-01", periods=6, freq="h", tz=zone)
    for x in (when, list(when.to_pydatetime())):
        shown = gpjx.GP(sigma=1.0).condition(x, Y).predict().to_frame().x
        assert list(shown) == list(when) and list(shown.dt.hour) == list(range(6))
