"""Turn data as users hold it into float64 arrays, or say what is wrong with it."""

import dataclasses
import datetime as dt
import decimal
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, is_traced, namespace, require
from gpjx.labels import zone_name

DAY = np.timedelta64(1, "D")
NUMBER, DATE, INSTANT, DURATION, CATEGORY = (
    "numbers",
    "dates without a time zone",
    "dates with a time zone",
    "durations",
    "categories",
)


class Column(NamedTuple):
    """One column as it came: numbers, datetime64, timedelta64, or codes into `levels`."""

    values: Array
    kind: str = NUMBER
    name: str | None = None
    levels: tuple[str, ...] = ()
    zone: str = "UTC"
    framed: bool = False


def _title(name: str | None, what: str) -> str:
    return what if name in (None, "") else f"Column {name!r} of {what}"


def _is_labelled(data: Any) -> bool:
    return hasattr(data, "to_numpy") or hasattr(data, "column_names")


def _from_series(series: Any, what: str) -> Column:
    import narwhals as nw

    dtype = series.dtype
    name = None if series.name in (None, "") else str(series.name)
    if isinstance(dtype, nw.Datetime):
        if dtype.time_zone is None:
            return Column(series.to_numpy(), DATE, name)
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        zone = zone_name(known.item(0).tzinfo) if len(known := series.drop_nulls()) else "UTC"
        return Column(utc.to_numpy(), INSTANT, name, zone=zone)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _categories(series, what)._replace(name=name)
    if dtype.is_numeric() and series.null_count():
        series = series.cast(nw.Float64)
    return _from_array(series.to_numpy(), what)._replace(name=name)


def _categories(series: Any, what: str) -> Column:
    import narwhals as nw

    present = ~series.is_null().to_numpy()
    observed = series.drop_nulls()
    levels = sorted(observed.unique().to_list())
    native = series.to_native().dtype if hasattr(series.to_native(), "dtype") else None
    if hasattr(native, "categories") and (hasattr(native, "ordered") or series.dtype == nw.Enum):
        levels = [level for level in native.categories if level in set(levels)]  # type: ignore[union-attr]
    elif series.dtype == nw.String and 2 * sum(map(_looks_numeric, levels)) > len(levels):
        raise TypeError(
            f"{_title(series.name, what)} must not hold numbers as text, but has "
            f"{levels[0]!r}. Convert it to numbers, or to a categorical type if it is one."
        )
    code = {level: i for i, level in enumerate(levels)}
    codes = np.full(len(series), -1)
    codes[present] = [code[value] for value in observed.to_list()]
    return Column(codes, CATEGORY, levels=tuple(map(str, levels)))


def _looks_numeric(text: str) -> bool:
    return text.strip(" +-$%").replace(".", "").replace(",", "").isdigit()


def _from_objects(values: np.ndarray, what: str) -> Column:
    """Read Python objects, such as dates, decimals, None and pandas' NA."""
    kinds, zones, parsed = set(), {}, []
    for value in values.flat:
        if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
            value = None
        elif isinstance(value, dt.date | np.datetime64) or hasattr(value, "to_timestamp"):
            value = value.to_timestamp() if hasattr(value, "to_timestamp") else value
            aware = getattr(value, "tzinfo", None) is not None
            kinds.add(INSTANT if aware else DATE)
            if aware:
                zones[str(value.tzinfo)] = value.tzinfo
                value = value.astimezone(dt.UTC).replace(tzinfo=None)
            value = np.datetime64(getattr(value, "asm8", value))
        elif isinstance(value, dt.timedelta | np.timedelta64):
            kinds.add(DURATION)
            value = np.timedelta64(getattr(value, "asm8", value))
        elif isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
            kinds.add(NUMBER)
        else:
            raise TypeError(f"{what} must hold real numbers, but holds {value!r}. Convert it.")
        parsed.append(value)
    if len(kinds) > 1:
        raise TypeError(f"{what} mixes {' and '.join(sorted(kinds))}. Use one kind throughout.")
    kind = kinds.pop() if kinds else NUMBER
    dtype = {NUMBER: "float64", DURATION: "timedelta64"}.get(kind, "datetime64")
    zone = zone_name(*zones.values()) if len(zones) == 1 else "UTC"
    return Column(np.array(parsed, dtype).reshape(values.shape), kind, zone=zone)


def _from_array(data: Any, what: str) -> Column:
    if isinstance(data, jax.Array) and (is_traced(data) or not data.is_fully_replicated):
        values: Array = data
    elif isinstance(data, list | tuple) and len(data) < 4096 and is_traced(data):
        values = jnp.asarray(data)
    elif hasattr(data, "toarray"):
        raise TypeError(f"{what} must be dense, but is a sparse matrix. Call .toarray().")
    else:
        try:
            values = np.asarray(data)
        except ValueError:
            raise ValueError(f"{what} must be rectangular, but its rows differ in size.") from None
    code = values.dtype.kind
    if code in "USc":
        held = "complex numbers" if code == "c" else "text"
        remedy = "Convert it to numbers or, if it is a time, to dates."
        raise TypeError(f"{what} must hold real numbers, but holds {held}. {remedy}")
    if np.ma.is_masked(data):
        values = np.where(data.mask, values.dtype.type("NaT") if code in "mM" else np.nan, values)
    if code == "O":
        return _from_objects(values, what)
    return Column(values, {"M": DATE, "m": DURATION}.get(code, NUMBER))


def read(data: Any, what: str) -> list[Column]:
    """Split an array of shape (n,) or (n, d), a series or a frame into columns."""
    if isinstance(data, Column):
        return [data]
    if _is_labelled(data):
        import narwhals as nw

        if hasattr(data, "to_series") and hasattr(data, "get_indexer"):  # A pandas index.
            data = data.to_frame() if data.nlevels > 1 else data.to_series()
        table = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
        if isinstance(table, nw.Series):
            return [_from_series(table, what)]
        if isinstance(table, nw.DataFrame) and table.columns:
            return [_from_series(each, what)._replace(framed=True) for each in table.iter_columns()]
    whole = _from_array(data, what)
    shape = whole.values.shape
    if len(shape) > 2 or shape[1:] == (0,):
        raise ValueError(f"{what} must have shape (n,) or (n, d) with d ≥ 1, but has {shape}.")
    if len(shape) < 2:
        return [whole._replace(values=whole.values.reshape(-1))]
    return [whole._replace(values=whole.values[:, j]) for j in range(shape[1])]


def _to_float(column: Column, offset: int = 0) -> Array:
    """Times become days. The offset is removed before the cast, so no digit is lost."""
    values = column.values
    if column.kind in (DATE, INSTANT):
        return (values - np.datetime64(offset, "D")) / DAY
    if column.kind == DURATION:
        return values / DAY
    if offset and values.dtype.kind in "iu":
        values = values - values.dtype.type(offset)
        return values.astype(np.int64).astype(np.float64)
    # The view is a new object: JAX may hold a rounded copy of the caller's own array.
    values = values.astype(np.float64, copy=False)[...]
    return values - offset if offset else values


def vector(data: Any, what: str, length: int | None = None) -> Array:
    """One column of numbers. If `length` is given, a single number is repeated to it."""
    columns = read(data, what)
    if len(columns) != 1:
        raise ValueError(f"{what} must be one column, but has {len(columns)}. Pass shape (n,).")
    if columns[0].kind != NUMBER:
        raise TypeError(f"{what} must hold numbers, but holds {columns[0].kind}. Convert it.")
    values = _to_float(columns[0])
    if length is not None and values.shape != (length,):
        if getattr(data, "ndim", 1) and not isinstance(data, numbers.Number):
            raise ValueError(f"{what} must have length {length}, but has length {len(values)}.")
        values = namespace(values).full(length, values[0])
    return values


def number(value: Any, what: str) -> Array:
    """A parameter: a number, an array of numbers, or durations, which count in days."""
    column = _from_array(value.to_numpy() if _is_labelled(value) else value, what)
    if column.kind not in (NUMBER, DURATION):
        raise TypeError(f"{what} must be a number or a duration, but is {value!r}.")
    if isinstance(column.values, jax.Array):
        return column.values
    values = np.array(_to_float(column))
    values.flags.writeable = False
    return values[()]


def whole_number(value: Any, what: str, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{what} must be an integer of at least {least}, but is {value!r}.")
    return int(value)


def random_key(key: Any) -> Array:
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    raw = isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32
    if not (typed and key.ndim == 0) and not (raw and key.ndim == 1):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), but is {key!r}.")
    return key


def check(ok: Array, values: Array, rule: str, remedy: str) -> Array:
    """`require`, naming the first entry that breaks the rule."""

    def message() -> str:
        at = tuple(np.argwhere(~np.asarray(ok))[0]) if np.ndim(ok) else ()
        where = f" at position {at[-1]}" if at else ""
        return f"{rule}, but is {np.asarray(values)[at]}{where}. {remedy}".strip()

    return require(ok, message)


@dataclasses.dataclass(frozen=True)
class Field:
    """How one of the user's columns maps to numbers.

    The first of the `levels` gets no indicator. It is None if every true level has one.
    """

    name: str | None = None
    kind: str = NUMBER
    offset: int = 0
    levels: tuple[str | None, ...] = ()
    zone: str = "UTC"

    @classmethod
    def learn(cls, column: Column, used: Array, shift: bool) -> Self:
        offset, levels = 0, column.levels
        values = column.values
        if column.kind == CATEGORY:
            levels = tuple(levels[i] for i in np.unique(values[used]) if i >= 0)
        elif column.kind in (DATE, INSTANT) and (known := values[~np.isnat(values)]).size:
            offset = int(known.min().astype("datetime64[D]").astype(np.int64))
        elif shift and isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.size:
            low, high = int(values.min()), int(values.max())
            offset = low if max(-low, high) > 2**53 and high - low < 2**63 else 0
        return cls(column.name, column.kind, offset, levels, column.zone)

    def encode(self, column: Column, what: str, used: Array) -> list[Array]:
        if column.kind != self.kind:
            raise TypeError(
                f"{what} must hold {self.kind}, as when the model was fitted, but holds "
                f"{column.kind}. Convert it."
            )
        if self.kind != CATEGORY:
            return [_to_float(column, self.offset)]
        # The last entry serves code -1, a missing value.
        known = [self.levels.index(k) if k in self.levels else -2 for k in column.levels]
        codes = np.array([*known, -1])[column.values]
        if unseen := [column.levels[i] for i in column.values[used][codes[used] == -2][:1]]:
            raise ValueError(
                f"{_title(self.name, what)} has the level {unseen[0]!r}, which the model has not "
                f"seen. Its levels are {[level for level in self.levels if level is not None]}."
            )
        return [np.where(codes < 0, np.nan, codes == j) for j in range(1, len(self.levels))]

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Numbers back to the user's kind. Dates with a time zone come back in UTC."""
        if self.kind == NUMBER:
            return values + self.offset
        elapsed = np.round(values * 86400e6).astype("timedelta64[us]")
        return elapsed if self.kind == DURATION else np.datetime64(self.offset, "D") + elapsed


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a model was given, so that later input is read the same way."""

    what: str
    fields: tuple[Field, ...]

    @classmethod
    def learn(
        cls, columns: Sequence[Column], what: str, used: Array = ..., shift: bool = False
    ) -> Self:
        """Categories are those of the `used` rows. `shift` allows an offset for huge integers."""
        return cls(what, tuple(Field.learn(column, used, shift) for column in columns))

    @property
    def names(self) -> list[str]:
        """A name for each encoded column."""
        names = []
        for j, field in enumerate(self.fields):
            name = field.name or (f"{self.what}[{j}]" if len(self.fields) > 1 else self.what)
            indicators = [f"{name}[{level}]" for level in field.levels[1:]]
            names += indicators if field.kind == CATEGORY else [name]
        return names

    def spanning_a_constant(self, columns: Sequence[Column], used: Array) -> Self:
        """With an indicator for every level of the first category, unless a column is constant."""
        fields, kinds = list(self.fields), [field.kind for field in self.fields]
        plain = (column.values[used] for column in columns if column.kind == NUMBER)
        if CATEGORY in kinds and not any((values == values[:1]).all() for values in plain):
            first = fields[j := kinds.index(CATEGORY)]
            fields[j] = dataclasses.replace(first, levels=(None, *first.levels))
        return dataclasses.replace(self, fields=tuple(fields))

    def position(self, column: int | str) -> int:
        names = [field.name for field in self.fields]
        if isinstance(column, str) and column in names:
            return names.index(column)
        if isinstance(column, int) and -len(names) <= column < len(names):
            return column % len(names)
        raise ValueError(f"{self.what} has no column {column!r}. Its columns are {self.names}.")

    def encode(self, columns: Sequence[Column], used: Array = ...) -> list[Array]:
        """The float64 columns. Those of a frame are matched by name, others by position."""
        names = [field.name for field in self.fields]
        given = {column.name: column for column in columns}
        if None not in names and None not in given and (len(names) > 1 or columns[0].framed):
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"{self.what} lacks the fitted columns {missing}. Add them.")
            columns = [given[name] for name in names]
        if len(columns) != len(names):
            raise ValueError(
                f"{self.what} must have {len(names)} column(s), as when the model was fitted, "
                f"but has {len(columns)}. Pass shape (m, {len(names)})."
            )
        return [a for f, c in zip(self.fields, columns) for a in f.encode(c, self.what, used)]


def stack(columns: Sequence[Array], length: int) -> Array:
    """Columns as the rows of one array, the layout used throughout: shape (d, n)."""
    if not columns:
        return np.zeros((0, length))
    return namespace(columns).stack(columns)


def points(data: Any, schema: Schema | None = None, shift: bool = False) -> tuple[Array, Schema]:
    """Read x as an array of shape (d, n), under `schema` or one learnt from it."""
    columns = read(data, "x")
    if schema is None:
        if text := [column.name for column in columns if column.kind == CATEGORY]:
            raise TypeError(
                f"{_title(text[0], 'x')} must hold numbers or dates, but holds text or categories. "
                "Convert it, or pass it in covariates=."
            )
        schema = Schema.learn(columns, "x", shift=shift)
    x = stack(schema.encode(columns), 0)
    if not isinstance(x, jax.Array):  # Traced x is checked where its use can give NaN.
        check(np.isfinite(x), x, "x must be finite", "Drop such rows; only y may be missing.")
    return x, schema
