"""One of the user's columns, as it came."""

import enum
from typing import NamedTuple

import numpy as np

from gpjx.core.types import Array
from gpjx.tables.times import in_days


class Kind(enum.StrEnum):
    """What a column holds, in the words that messages use."""

    NUMBER = "numbers"
    DATE = "dates without a time zone"
    INSTANT = "dates with a time zone"
    DURATION = "durations"
    CATEGORY = "categories"

    @property
    def is_dated(self) -> bool:
        return self in (Kind.DATE, Kind.INSTANT)


class Column(NamedTuple):
    """A column's values, with what its container knew about them."""

    values: Array
    """Numbers, datetime64 in UTC, timedelta64, or codes into `levels` with −1 for missing."""
    kind: Kind = Kind.NUMBER
    name: str | None = None
    levels: tuple[str, ...] = ()
    zone: str = "UTC"
    is_from_frame: bool = False
    unit: str | None = None
    """That of an astropy or pint quantity."""

    def as_float(self, offset: int = 0) -> Array:
        """The values less `offset`, with times in days. It goes before the cast, to keep digits."""
        values = self.values
        if self.kind.is_dated or self.kind is Kind.DURATION:
            return in_days(np.asarray(values), since=offset)
        if offset and np.issubdtype(values.dtype, np.integer):
            differences = values - values.dtype.type(offset)
            return differences.astype(np.int64).astype(np.float64)
        # The view is a new object: JAX may hold a rounded copy of the caller's own array.
        values = values.astype(np.float64, copy=False)[...]
        return values - offset if offset else values


def title(name: str | None, what: str) -> str:
    """How a message refers to the column `name` of the argument `what`."""
    return f"Column {name!r} of {what}" if name else what


def check_unit(what: str, unit: str | None, expected: str | None, of: str) -> None:
    """Refuse a unit other than that of `of`. Plain numbers are taken to be in the right one."""
    if unit is None or unit == expected:
        return
    if expected is None:
        raise ValueError(
            f"{what} is in the unit {unit!r}, but {of} has none to compare it with. Pass plain "
            "numbers in the unit that you mean."
        )
    raise ValueError(f"{what} is in the unit {unit!r}, but {of} is in {expected!r}. Convert it.")
