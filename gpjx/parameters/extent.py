"""The reach of the data, from which every parameter takes its plausible range."""

import math
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from gpjx.core.types import Array, Numbers

Columns: TypeAlias = tuple[int | str, ...] | None
"""Some input columns, or None for all. Names become positions when a kernel meets the data."""

Values = TypeVar("Values", bound=Array)

SAMPLED_GAPS = 4096
"""The median of this many gaps is precise enough, and costs nothing at a million rows."""


def select(values: Values, columns: Columns) -> Values:
    """The entries along the first axis that belong to some columns."""
    return values if columns is None else values[np.array(columns)]  # type: ignore[return-value]


class Range(NamedTuple):
    """An interval or, for an array of values, one for each entry."""

    low: Numbers
    high: Numbers

    def times(self, factor: Numbers) -> "Range":
        return Range(self.low * factor, self.high * factor)

    @property
    def centre(self) -> Numbers:
        """The geometric mean of the ends."""
        return np.sqrt(self.low * self.high)


class Extent(NamedTuple):
    """Where x lies, and its sizes, none of which is zero. Arrays have an entry for each column."""

    least: np.ndarray
    span: np.ndarray
    spacing: np.ndarray
    """The median gap between distinct values."""
    deviation: np.ndarray
    """The standard deviation; with one column, where nothing needs it, the span."""
    magnitude: np.ndarray
    """The largest absolute value."""
    rows: int

    @classmethod
    def of(cls, x: Array) -> Self:
        """For points of shape (d, n). A single column must be sorted."""
        columns, rows = x.shape
        ordered = np.asarray(x) if columns == 1 else np.sort(x)
        least = ordered[:, 0]
        greatest = ordered[:, -1]
        span = _or_one(greatest - least)
        stride = rows // SAMPLED_GAPS + 1
        gaps = ordered[:, 1::stride] - ordered[:, :-1:stride]
        return cls(
            least=least,
            span=span,
            spacing=np.array([_median_gap(own, width / rows) for own, width in zip(gaps, span)]),
            deviation=span if columns == 1 else _or_one(np.std(x, axis=1)),
            magnitude=_or_one(np.maximum(-least, greatest)),
            rows=rows,
        )

    def of_columns(self, columns: Columns) -> "Extent":
        if columns is None:
            return self
        return Extent(
            least=select(self.least, columns),
            span=select(self.span, columns),
            spacing=select(self.spacing, columns),
            deviation=select(self.deviation, columns),
            magnitude=select(self.magnitude, columns),
            rows=self.rows,
        )

    def lengths(self, count: int) -> Range:
        """The plausible range of one length that all columns share, or of one for each."""
        columns = len(self.span)
        if columns == 1:  # From barely resolved to the whole span.
            low = 1.5 * self.spacing
            high = self.span
        else:  # About the typical distance between points, which grows as √d.
            typical = math.sqrt(columns) * self.deviation
            low = 0.3 * typical
            high = 5 * typical
        return Range(low.min(), high.max()) if count == 1 else Range(low, high)


def _or_one(sizes: np.ndarray) -> np.ndarray:
    return sizes + (sizes == 0)


def _median_gap(gaps: np.ndarray, otherwise: float) -> float:
    distinct = gaps[gaps > 0]
    if not len(distinct):
        return otherwise
    middle = len(distinct) // 2
    distinct.partition(middle)
    return distinct[middle]
