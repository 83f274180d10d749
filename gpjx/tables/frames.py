"""Read the series and frames of pandas, Polars and Arrow, through narwhals.

narwhals is imported late, so that a program with only arrays does not wait for it.
"""

import importlib
import math
import re
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gpjx.core.checks import quoted
from gpjx.core.optional import need
from gpjx.tables.column import Column, Kind, title
from gpjx.tables.labels import is_pandas, is_pandas_index
from gpjx.tables.plain import read_plain
from gpjx.tables.zones import zone_name

if TYPE_CHECKING:
    import narwhals
    from narwhals.typing import IntoSeries

Series: TypeAlias = "narwhals.Series[IntoSeries]"


def is_labelled(data: object) -> bool:
    """Whether `data` may be a series or a frame."""
    return hasattr(data, "to_numpy") or hasattr(data, "column_names")


def read_labelled(data: object, what: str) -> list[Column]:
    """The columns of a series or a frame. There are none if narwhals does not know its type."""
    import narwhals as nw

    if is_pandas_index(data):
        data = data.to_frame() if data.nlevels > 1 else data.to_series()
    elif hasattr(data, "isna") and not is_pandas(data):  # A pandas array, such as a Categorical.
        data = need("pandas", "pandas").Series(data)
    elif hasattr(data, "buffers"):  # An Arrow array. narwhals knows only chunked ones.
        data = importlib.import_module("pyarrow").chunked_array([data])
    table = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        column = _read_series(table, what)
        return [column._replace(name=column.name or None)]  # Polars names every series, if only "".
    if isinstance(table, nw.DataFrame):
        columns = [_read_series(series, what) for series in table.iter_columns()]
        return [column._replace(is_from_frame=True) for column in columns]
    return []


def _read_series(series: Series, what: str) -> Column:
    import narwhals as nw

    dtype = series.dtype
    if isinstance(dtype, nw.Datetime):
        column = _read_zoned(series) if dtype.time_zone else Column(series.to_numpy(), Kind.DATE)
    elif dtype in (nw.String, nw.Categorical, nw.Enum) or _is_mixed_text(series):
        column = _read_categories(series, what)
    elif dtype.is_numeric() and series.null_count():
        column = read_plain(series.cast(nw.Float64).to_numpy(), what)
    else:
        column = read_plain(series.to_numpy(), what)
    return column._replace(name=None if series.name is None else str(series.name))


def _read_zoned(series: Series) -> Column:
    in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    known = series.drop_nulls()
    zone = zone_name(known.item(0).tzinfo) if len(known) else "UTC"
    return Column(in_utc.to_numpy(), Kind.INSTANT, zone=zone)


def _is_mixed_text(series: Series) -> bool:
    import narwhals as nw

    return series.dtype == nw.Object and any(isinstance(value, str) for value in series.to_list())


def _read_categories(series: Series, what: str) -> Column:
    """Levels are told apart by their text, so 1 and "1" are one."""
    levels = tuple(dict.fromkeys(map(str, _levels(series, what))))
    code_of = {level: code for code, level in enumerate(levels)}
    codes = np.full(len(series), -1)
    is_present = ~series.is_null().to_numpy()
    codes[is_present] = [code_of[str(value)] for value in series.drop_nulls().to_list()]
    return Column(codes, Kind.CATEGORY, levels=levels)


def _levels(series: Series, what: str) -> list[object]:
    """The levels that occur: in their declared order if they have one, and otherwise sorted."""
    import narwhals as nw

    observed = sorted(series.drop_nulls().unique().to_list(), key=str)
    native_type = getattr(series.to_native(), "dtype", None)
    is_declared = hasattr(native_type, "ordered") or series.dtype == nw.Enum
    if is_declared and (declared := getattr(native_type, "categories", None)) is not None:
        occurring = set(observed)
        return [level for level in declared if level in occurring]
    is_text = series.dtype in (nw.String, nw.Object)
    if is_text and sum(map(_looks_numeric, observed)) > len(observed) / 2:
        raise TypeError(
            f"{title(series.name, what)} must not hold numbers as text, but has "
            f"{quoted(_example(observed))}. Convert it to numbers, or to a categorical type if "
            "it is one."
        )
    return observed


def _example(values: list[object]) -> object:
    """The value that most likely made a column of numbers into text."""
    texts = [value for value in values if isinstance(value, str)]
    return min(texts, key=_looks_numeric, default=values[0])


def _looks_numeric(value: object) -> bool:
    """As a spreadsheet might write it: 4.0e+00, $1,200.50, 1.200,50 or 12%."""
    digits = re.sub(r"[\s$€£%.,]", "", str(value).replace("−", "-"))
    try:
        return math.isfinite(float(digits)) and "_" not in digits
    except ValueError:
        return False
