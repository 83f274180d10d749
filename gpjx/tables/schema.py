"""How a model's columns map to numbers, so that later input is read as the first was.

`used` marks the rows that count, which are those whose y is not missing. None means all.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from gpjx.core import limits
from gpjx.core.checks import quoted
from gpjx.core.memory import require_memory
from gpjx.core.types import Array
from gpjx.tables.column import Column, Kind, check_unit, title

LARGEST_EXACT_INTEGER = 2**53
"""Beyond this, float64 cannot tell neighbouring integers apart."""
MICROSECONDS_PER_DAY = 86_400e6
MISSING = -1
UNSEEN = -2


@dataclasses.dataclass(frozen=True, slots=True)
class Field:
    """How one of the user's columns maps to numbers."""

    name: str | None = None
    kind: Kind = Kind.NUMBER
    offset: int = 0
    """What is taken off the values: for dates, the days from 1970 to the first."""
    levels: tuple[str | None, ...] = ()
    """The first level gets no indicator. It is None if every true level has one."""
    zone: str = "UTC"
    unit: str | None = None

    @classmethod
    def learn(cls, column: Column, used: Array | None, may_shift: bool) -> Self:
        """`may_shift` allows an offset for integers that float64 would round."""
        offset = 0
        levels = column.levels
        if column.kind is Kind.CATEGORY:
            codes = np.unique(_used(column.values, used))
            levels = tuple(column.levels[code] for code in codes if code != MISSING)
        elif column.kind.is_dated:
            offset = _first_day(np.asarray(column.values))
        elif may_shift:
            offset = _integer_offset(column.values)
        return cls(column.name, column.kind, offset, levels, column.zone, column.unit)

    def encode(self, column: Column, what: str, used: Array | None = None) -> list[Array]:
        """One float64 column or, for a category, its indicators."""
        if column.kind is not self.kind:
            raise TypeError(
                f"{what} must hold {self.kind}, as when the model was fitted, but holds "
                f"{column.kind}. Convert it."
            )
        check_unit(title(self.name, what), column.unit, self.unit, of=f"the fitted {what}")
        if self.kind is Kind.CATEGORY:
            return self._indicators(column, what, used)
        return [column.as_float(self.offset)]

    def _indicators(self, column: Column, what: str, used: Array | None) -> list[Array]:
        limits.LEVELS.check(len(self.levels), title(self.name, what))
        floats = 2 * len(self.levels) * len(column.values)
        require_memory(floats, title(self.name, what), "Merge its rare levels.")
        code_of = {level: code for code, level in enumerate(self.levels)}
        # A whole number is the same level as an integer and as a float.
        respelt = {_other_spelling(level): code for level, code in code_of.items() if level}
        code_of = respelt | code_of
        # The last entry is the one that a missing value's code picks.
        translation = [*(code_of.get(level, UNSEEN) for level in column.levels), MISSING]
        codes = np.array(translation)[column.values]
        unseen = _used(column.values, used)[_used(codes, used) == UNSEEN]
        if len(unseen):
            known = [level for level in self.levels if level is not None]
            raise ValueError(
                f"{title(self.name, what)} has the level {column.levels[unseen[0]]!r}, which the "
                f"model has not seen. Its levels are {quoted(known)}."
            )
        return [np.where(codes < 0, np.nan, codes == code) for code in range(1, len(self.levels))]

    def decode(self, values: Array) -> np.ndarray:
        """Numbers back to the user's kind. Dates with a time zone come back in UTC."""
        if self.kind is Kind.NUMBER:
            return np.asarray(values) + self.offset
        elapsed = np.round(values * MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        return elapsed if self.kind is Kind.DURATION else np.datetime64(self.offset, "D") + elapsed


def _other_spelling(level: str) -> str | None:
    if re.fullmatch(r"-?\d+(\.0)?", level):
        return level.removesuffix(".0") if "." in level else f"{level}.0"
    return level


def _used(values: Array, used: Array | None) -> Array:
    return values if used is None else values[used]


def _first_day(dates: np.ndarray) -> int:
    known = dates[~np.isnat(dates)]
    return int(known.min().astype("datetime64[D]").view(np.int64)) if known.size else 0


def _integer_offset(values: Array) -> int:
    """The least of integers that are too large for float64, such as nanosecond clocks; else 0."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iu" or not values.size:
        return 0
    low = int(values.min())
    high = int(values.max())
    is_too_large = max(-low, high) > LARGEST_EXACT_INTEGER
    return low if is_too_large and high - low <= np.iinfo(np.int64).max else 0


@dataclasses.dataclass(frozen=True, slots=True)
class Schema:
    """The columns of one argument, which messages call `what`."""

    what: str
    fields: tuple[Field, ...]

    @classmethod
    def learn(
        cls,
        columns: Sequence[Column],
        what: str,
        used: Array | None = None,
        may_shift: bool = False,
    ) -> Self:
        return cls(what, tuple(Field.learn(column, used, may_shift) for column in columns))

    @property
    def names(self) -> list[str]:
        """A name for each encoded column."""
        names = []
        for j, field in enumerate(self.fields):
            by_position = f"{self.what}[{j}]" if len(self.fields) > 1 else self.what
            name = field.name or by_position
            if field.kind is Kind.CATEGORY:
                names += [f"{name}[{level}]" for level in field.levels[1:]]
            else:
                names.append(name)
        return names

    def position(self, column: int | str) -> int:
        """Where a column is, given its name or a position that may count from the end."""
        names = [field.name for field in self.fields]
        if isinstance(column, str) and column in names:
            return names.index(column)
        if isinstance(column, int) and -len(names) <= column < len(names):
            return column % len(names)
        raise ValueError(f"{self.what} has no column {column!r}. Its columns are {self.names}.")

    def spanning_a_constant(self, columns: Sequence[Column], used: Array) -> Self:
        """With an indicator for every level of the first category, unless a column is constant."""
        kinds = [field.kind for field in self.fields]
        numbers = (column.values[used] for column in columns if column.kind is Kind.NUMBER)
        if Kind.CATEGORY not in kinds or any((values == values[:1]).all() for values in numbers):
            return self
        fields = list(self.fields)
        first = kinds.index(Kind.CATEGORY)
        fields[first] = dataclasses.replace(fields[first], levels=(None, *fields[first].levels))
        return dataclasses.replace(self, fields=tuple(fields))

    def encode(self, columns: Sequence[Column], used: Array | None = None) -> list[Array]:
        """The float64 columns, in the order of `names`."""
        encoded = []
        for field, column in zip(self.fields, self._matched(columns)):
            encoded += field.encode(column, self.what, used)
        return encoded

    def _matched(self, columns: Sequence[Column]) -> Sequence[Column]:
        """A column for each field: a frame's by name, and any others by position."""
        names = [field.name for field in self.fields]
        by_name = {column.name: column for column in columns}
        all_are_named = None not in names and None not in by_name
        if all_are_named and (len(names) > 1 or columns[0].is_from_frame):
            if missing := [name for name in names if name not in by_name]:
                raise ValueError(f"{self.what} lacks the fitted columns {missing}. Add them.")
            return [by_name[name] for name in names]
        if len(columns) != len(names):
            raise ValueError(
                f"{self.what} must have {len(names)} column(s), as when the model was fitted, "
                f"but has {len(columns)}. Pass shape (m, {len(names)})."
            )
        return columns
