"""What pandas knows about rows beside their values: an index, and time zones."""

import datetime as dt
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpjx.optional import need


def zone_name(zone: dt.tzinfo) -> str:
    """A name that pandas and matplotlib both read. It is UTC for a zone that has none."""
    if (offset := zone.utcoffset(None)) is not None:
        return str(dt.timezone(offset))
    name = re.sub(r"^tzfile\('(.*zoneinfo/)?|'\)$", "", str(zone))  # dateutil gives its file.
    try:
        return zoneinfo.ZoneInfo(name).key
    except (LookupError, ValueError):
        return "UTC"


def check_indexes(**arguments: Any) -> None:
    """Rows are paired by position, so pandas objects must agree on what each position is."""
    found = [(k, v.index) for k, v in arguments.items() if hasattr(v, "iloc")]
    for name, index in found[1:]:
        if len(index) == len(found[0][1]) and not index.equals(found[0][1]):
            raise ValueError(
                f"The indexes of {found[0][0]} and {name} disagree, so their rows may not "
                "match. Align them, or pass .to_numpy() to pair them by position."
            )


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float | None) else str(label)


def _record(level: Any) -> dict[str, Any]:
    """One level of an index, as plain data."""
    record, kind = {"name": _plain(level.name)}, level.inferred_type
    if kind == "categorical":
        categories = _record(level.categories)
        return {**record, "values": level.codes, "categories": categories, "ordered": level.ordered}
    if kind == "interval":
        ends = [_record(level.left), _record(level.right)]
        return {**record, "values": ends, "closed": level.closed}
    if hasattr(level.dtype, "freq"):
        return {**record, "values": level.asi8, "period": level.freqstr}
    if zone := getattr(level, "tz", None):
        return {**record, "values": np.asarray(level.tz_convert(None)), "zone": zone_name(zone)}
    values: Any = np.asarray(level)
    if kind == "date" and not level.hasnans and not any(hasattr(v, "hour") for v in values):
        return {**record, "values": values.astype("datetime64[D]"), "dates": True}
    if values.dtype == object:
        values = [None if gap else _plain(v) for v, gap in zip(values, level.isna())]
    return {**record, "values": values}


def _level(record: dict[str, Any]) -> Any:
    pd, values = need("pandas", "pandas"), record["values"]
    if "categories" in record:
        values = pd.Categorical.from_codes(values, _level(record["categories"]), record["ordered"])
    elif "closed" in record:
        values = pd.IntervalIndex.from_arrays(*map(_level, values), record["closed"])
    elif "period" in record:
        values = pd.PeriodIndex.from_ordinals(values, freq=record["period"])
    elif "zone" in record:
        values = pd.DatetimeIndex(values, tz="UTC").tz_convert(record["zone"])
    elif "dates" in record:
        values = values.astype(object)
    return pd.Index(values, name=record["name"], tupleize_cols=False)


class Index:
    """The row labels of a pandas object, if any, in a form that a pytree's structure can hold.

    Once loaded from a file, it holds the records of its levels, and needs no pandas until used.
    """

    def __init__(self, data: Any = None) -> None:
        is_index = hasattr(data, "get_indexer")
        self._labels = data if is_index else data.index if hasattr(data, "iloc") else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._labels is other._labels

    def __hash__(self) -> int:
        return id(self._labels)

    @classmethod
    def from_records(cls, records: Sequence[dict[str, Any]] | None) -> Self:
        index = cls()
        index._labels = records and tuple(records)
        return index

    def records(self) -> Sequence[dict[str, Any]] | None:
        if (labels := self._labels) is None or isinstance(labels, tuple):
            return labels
        return [_record(labels.get_level_values(i)) for i in range(labels.nlevels)]

    def to_pandas(self) -> Any:
        if not isinstance(self._labels, tuple):
            return self._labels
        levels = list(map(_level, self._labels))
        return need("pandas", "pandas").MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
