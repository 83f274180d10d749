"""Read what has no labels: numbers, dates, lists, and NumPy and JAX arrays."""

import datetime as dt
import decimal
import numbers
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import is_traced
from gpjx.core.checks import quoted
from gpjx.core.types import Array
from gpjx.tables.column import Column, Kind
from gpjx.tables.zones import zone_name

LONGEST_TRACED_LIST = 4096
"""A longer list is not searched for tracers, which would take longer than reading it."""
MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
"""The types of None, pandas' NA and NaT, and `np.ma.masked`. By name, as pandas is optional."""
NOT_NUMBERS = {"U": "text", "S": "text", "T": "text", "c": "complex numbers", "V": "records"}
KIND_OF_CODE = {"M": Kind.DATE, "m": Kind.DURATION}
DTYPE_OF_KIND = {
    Kind.NUMBER: "float64",
    Kind.DATE: "datetime64",
    Kind.INSTANT: "datetime64",
    Kind.DURATION: "timedelta64",
}


def read_plain(data: object, what: str) -> Column:
    """The values, in whatever shape they have. `what` names the argument in messages."""
    values = _as_array(data, what)
    code = values.dtype.kind
    if code in NOT_NUMBERS:
        held = NOT_NUMBERS[code]
        raise TypeError(
            f"{what} must hold real numbers, but holds {held}. "
            "Convert it to numbers or, if it is a time, to dates."
        )
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        missing = values.dtype.type("NaT") if code in KIND_OF_CODE else np.nan
        values = np.where(data.mask, missing, values)
    if code == "O":
        return _read_objects(np.asarray(values), what)
    return Column(values, KIND_OF_CODE.get(code, Kind.NUMBER), unit=_unit(data))


def _unit(data: object) -> str | None:
    """The unit of an astropy or pint quantity, unless it is a pure number."""
    if isinstance(data, np.ndarray):
        unit = getattr(data, "unit", None)
    else:
        unit = getattr(data, "units", None) if hasattr(data, "magnitude") else None
    return None if unit is None or str(unit) in ("", "dimensionless") else str(unit)


def _as_array(data: object, what: str) -> Array:
    """A NumPy array, unless the values are traced or spread over devices."""
    if isinstance(data, jax.Array) and (is_traced(data) or not data.is_fully_replicated):
        return data
    if isinstance(data, list | tuple) and len(data) < LONGEST_TRACED_LIST and is_traced(data):
        return jnp.asarray(data)
    if hasattr(data, "toarray"):
        raise TypeError(f"{what} must be dense, but is a sparse matrix. Call .toarray().")
    if hasattr(data, "collect"):
        raise TypeError(f"{what} must hold its values, but is a lazy frame. Call .collect().")
    if isinstance(data, Mapping):
        raise TypeError(f"{what} must be an array or a frame, but is a dict. Make a frame of it.")
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError(f"{what} must be rectangular, but its rows differ in size.") from None


class _Entry(NamedTuple):
    """A Python object in a form that NumPy can store. A missing one has no kind."""

    value: object
    kind: Kind | None
    zone: dt.tzinfo | None = None


def _read_entry(value: object, what: str) -> _Entry:
    if type(value).__name__ in MISSING_TYPES:
        return _Entry(None, None)
    if hasattr(value, "to_timestamp"):  # A pandas period counts as its start.
        value = value.to_timestamp()
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        in_utc = value.astimezone(dt.UTC).replace(tzinfo=None)
        return _Entry(np.datetime64(getattr(in_utc, "asm8", in_utc)), Kind.INSTANT, value.tzinfo)
    # A pandas time keeps its nanoseconds only in `asm8`.
    if isinstance(value, dt.date | np.datetime64):
        return _Entry(np.datetime64(getattr(value, "asm8", value)), Kind.DATE)
    if isinstance(value, dt.timedelta | np.timedelta64):
        return _Entry(np.timedelta64(getattr(value, "asm8", value)), Kind.DURATION)
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        return _Entry(value, Kind.NUMBER)
    raise TypeError(f"{what} must hold real numbers, but holds {quoted(value)}. Convert it.")


def _read_objects(values: np.ndarray, what: str) -> Column:
    """Read Python objects, such as dates, decimals, None and pandas' NA."""
    entries = [_read_entry(value, what) for value in values.flat]
    kinds = {entry.kind for entry in entries if entry.kind is not None}
    if len(kinds) > 1:
        raise TypeError(f"{what} mixes {' and '.join(sorted(kinds))}. Use one kind throughout.")
    kind = kinds.pop() if kinds else Kind.NUMBER
    zones = {str(entry.zone): entry.zone for entry in entries if entry.zone is not None}
    zone = zone_name(*zones.values()) if len(zones) == 1 else "UTC"
    plain = [entry.value for entry in entries]
    if kind.is_dated and _outside_nanoseconds(plain):
        stored = np.array(plain, "datetime64[us]")
    else:
        stored = np.array(plain, DTYPE_OF_KIND[kind])
    return Column(stored.reshape(values.shape), kind, zone=zone)


def _outside_nanoseconds(dates: list[object]) -> bool:
    """Whether NumPy would wrap a date round to match another's nanoseconds."""
    years = np.array(dates, "datetime64[Y]")
    return bool(((years <= np.datetime64("1677")) | (years >= np.datetime64("2262"))).any())
