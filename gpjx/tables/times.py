"""Dates and durations as days, without overflow."""

import re

import numpy as np

DAYS_IN = {"Y": 365.2425, "M": 365.2425 / 12, "W": 7.0, "D": 1.0}
"""NumPy's coarse units. Its year is the Gregorian calendar's mean, and its month a twelfth."""
TICKS_PER_DAY = {
    "h": 24,
    "m": 1440,
    "s": 86_400,
    "ms": 86_400 * 10**3,
    "us": 86_400 * 10**6,
    "ns": 86_400 * 10**9,
}
SPELLINGS = {"y": "Y", "w": "W", "d": "D", "H": "h", "min": "m"}
DURATION = re.compile(r"(\d+\.?\d*) ?(Y|M|W|D|h|s|ms|us|ns|y|w|d|H|min)")
"""A bare "m" is left out, for it could be minutes or months."""


def in_days(times: np.ndarray, since: int = 0) -> np.ndarray:
    """Durations in days, or dates in days after day number `since` of 1970. NaT becomes NaN.

    Whole days are split off first: in nanoseconds, a difference of 293 years would overflow.
    """
    code = times.dtype.kind
    unit, _ = np.datetime_data(times.dtype)
    if unit in DAYS_IN and code == "M":
        unit = "D"  # A calendar month has a first day, though not a length.
    elif unit not in DAYS_IN and unit not in TICKS_PER_DAY:
        unit = "ns"
    ticks = times.astype(f"{code}8[{unit}]", copy=False).view(np.int64)
    if unit in DAYS_IN:
        days = ticks * DAYS_IN[unit] - since
    else:
        whole = ticks // TICKS_PER_DAY[unit]
        days = (whole - since) + (ticks - whole * TICKS_PER_DAY[unit]) / TICKS_PER_DAY[unit]
    return np.where(np.isnat(times), np.nan, days)


def days_in_text(text: str) -> float | None:
    """The days in text such as "1Y", "7D" or "12.42h"; None if it is not a duration."""
    match = DURATION.fullmatch(text.strip())
    if match is None:
        return None
    count = float(match[1])
    unit = SPELLINGS.get(match[2], match[2])
    return count * DAYS_IN[unit] if unit in DAYS_IN else count / TICKS_PER_DAY[unit]
