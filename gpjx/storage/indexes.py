"""A pandas index as plain records, and back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from gpjx.core.optional import need
from gpjx.storage.records import Label, LevelRecord
from gpjx.tables.labels import RowLabels
from gpjx.tables.zones import zone_name

if TYPE_CHECKING:
    import pandas as pd


class _SavedIndex:
    """An index that is still its records. pandas is needed only when it is called."""

    def __init__(self, levels: Sequence[LevelRecord]) -> None:
        self.levels = levels

    def __call__(self) -> "pd.Index":
        levels = [_read_level(level) for level in self.levels]
        if len(levels) == 1:
            return levels[0]
        return need("pandas", "pandas").MultiIndex.from_arrays(levels)


def read_labels(levels: Sequence[LevelRecord] | None) -> RowLabels:
    return RowLabels(_SavedIndex(levels) if levels else None)


def labels_record(labels: RowLabels) -> Sequence[LevelRecord] | None:
    if isinstance(labels.source, _SavedIndex):
        return labels.source.levels
    index = labels.to_pandas()
    if index is None:
        return None
    return [_level_record(index.get_level_values(i)) for i in range(index.nlevels)]


def _plain(label: object) -> Label:
    value = label.item() if isinstance(label, np.generic) else label
    return value if isinstance(value, str | int | float | None) else str(value)


def _without_arrow(level: "pd.Index") -> "pd.Index":
    """The same labels, in the type that pandas has for them without Arrow."""
    pandas = need("pandas", "pandas")
    labels = level.array.__arrow_array__()
    if level.dtype.kind in "iu":  # With a gap, pandas would convert them by way of floats.
        nullable = "UInt64" if level.dtype.kind == "u" else "Int64"
        return pandas.Index(pandas.array(labels.to_pylist(), dtype=nullable))
    return pandas.Index(labels.to_pandas())


def _level_record(level: "pd.Index") -> LevelRecord:
    name = _plain(level.name)
    if getattr(level.dtype, "pyarrow_dtype", None) is not None:
        level = _without_arrow(level)
    kind = level.inferred_type
    if kind == "categorical":
        categories = _level_record(level.categories)
        return LevelRecord(
            name=name, values=level.codes, categories=categories, ordered=level.ordered
        )
    if kind == "interval":
        ends = [_level_record(level.left), _level_record(level.right)]
        return LevelRecord(name=name, values=ends, closed=level.closed)
    if hasattr(level.dtype, "freq"):
        return LevelRecord(name=name, values=level.asi8, period=level.freqstr)
    if zone := getattr(level, "tz", None):
        in_utc = np.asarray(level.tz_convert(None))
        return LevelRecord(name=name, values=in_utc, zone=zone_name(zone))
    if hasattr(level.dtype, "numpy_dtype") and level.hasnans:  # As floats they would be rounded.
        labels = [None if is_gap else _plain(label) for label, is_gap in zip(level, level.isna())]
        return LevelRecord(name=name, values=labels, nullable=str(level.dtype))
    values = np.asarray(level)
    if kind == "date" and not level.hasnans and not any(hasattr(day, "hour") for day in values):
        return LevelRecord(name=name, values=values.astype("datetime64[D]"), dates=True)
    if values.dtype == object:
        labels = [None if is_gap else _plain(label) for label, is_gap in zip(values, level.isna())]
        return LevelRecord(name=name, values=labels)
    return LevelRecord(name=name, values=values)


def _read_level(record: LevelRecord) -> "pd.Index":
    pandas = need("pandas", "pandas")
    values = record["values"]
    if "categories" in record:
        categories = _read_level(record["categories"])
        values = pandas.Categorical.from_codes(values, categories, record["ordered"])
    elif "closed" in record:
        left, right = map(_read_level, cast(Sequence[LevelRecord], values))
        values = pandas.IntervalIndex.from_arrays(left, right, record["closed"])
    elif "period" in record:
        values = pandas.PeriodIndex.from_ordinals(values, freq=record["period"])
    elif "zone" in record:
        values = pandas.DatetimeIndex(values, tz="UTC").tz_convert(record["zone"])
    elif "nullable" in record:
        values = pandas.array(list(values), dtype=record["nullable"])
    elif "dates" in record:
        values = np.asarray(values).astype(object)
    return pandas.Index(values, name=record["name"], tupleize_cols=False)
