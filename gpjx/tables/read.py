"""Read any argument as columns, as one vector or as a parameter's value.

Each function takes `what`, the argument's name, for its messages.
"""

import numbers

import jax
import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.checks import quoted
from gpjx.core.types import Array
from gpjx.tables.column import Column, Kind, check_unit
from gpjx.tables.frames import is_labelled, read_labelled
from gpjx.tables.plain import read_plain
from gpjx.tables.times import days_in_text


def read_columns(data: object, what: str) -> list[Column]:
    """Split an array of shape (n,) or (n, d), a series or a frame into columns."""
    if isinstance(data, Column):
        return [data]
    if is_labelled(data) and (columns := read_labelled(data, what)):
        return columns
    whole = read_plain(data, what)
    shape = whole.values.shape
    if len(shape) < 2:
        return [whole._replace(values=whole.values.reshape(-1))]
    if len(shape) > 2 or shape[1] == 0:
        raise ValueError(f"{what} must have shape (n,) or (n, d) with d ≥ 1, but has {shape}.")
    return [whole._replace(values=whole.values[:, j]) for j in range(shape[1])]


def read_vector(data: object, what: str, length: int | None = None) -> Array:
    """One column of plain numbers. If `length` is given, a single number is repeated to it."""
    values, unit = read_measured(data, what, length)
    check_unit(what, unit, None, of="the model")
    return values


def read_measured(data: object, what: str, length: int | None = None) -> tuple[Array, str | None]:
    """`read_vector` for numbers that may have a unit, which it gives too."""
    column, *others = read_columns(data, what)
    if others:
        raise ValueError(f"{what} must be one column, but has {1 + len(others)}. Pass shape (n,).")
    if column.kind is not Kind.NUMBER:
        raise TypeError(f"{what} must hold numbers, but holds {column.kind}. Convert it.")
    values = column.as_float()
    if length is None or len(values) == length:
        return values, column.unit
    if isinstance(data, numbers.Number) or getattr(data, "ndim", None) == 0:
        return namespace(values).full(length, values[0]), column.unit
    raise ValueError(f"{what} must have length {length}, but has length {len(values)}.")


def read_numbers(value: object, what: str) -> Array:
    """A number or an array, as a read-only copy. Durations, such as "7D", count in days."""
    if isinstance(value, str) and (days := days_in_text(value)) is not None:
        value = days
    column = read_plain(value.to_numpy() if hasattr(value, "to_numpy") else value, what)
    if column.kind not in (Kind.NUMBER, Kind.DURATION):
        raise TypeError(f"{what} must be a number or a duration, but is {quoted(value)}.")
    check_unit(what, column.unit, None, of="the model")
    if isinstance(column.values, jax.Array):
        return column.values
    values = np.array(column.as_float())
    values.flags.writeable = False
    return values[()]


def read_scalar(value: object, what: str, remedy: str = "") -> Array:
    """A single number or duration."""
    number = read_numbers(value, what)
    if number.ndim:
        message = f"{what} must be a single number, but has shape {number.shape}. {remedy}"
        raise ValueError(message.strip())
    return number
