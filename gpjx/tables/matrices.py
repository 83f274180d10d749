"""Read inputs and regressors as matrices of shape (columns, rows), under a schema."""

import jax
import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import is_traced, stack_columns
from gpjx.core.checks import require_each
from gpjx.core.types import Array
from gpjx.tables.column import Kind, title
from gpjx.tables.read import read_columns
from gpjx.tables.schema import Schema


def read_points(
    data: object, schema: Schema | None = None, may_shift: bool = False
) -> tuple[Array, Schema]:
    """Read x, under `schema` or else under one that is learnt from it."""
    columns = read_columns(data, "x")
    if schema is None:
        if text := [column.name for column in columns if column.kind is Kind.CATEGORY]:
            raise TypeError(
                f"{title(text[0], 'x')} must hold numbers or dates, but holds text or categories. "
                "Convert it, or pass it in covariates=."
            )
        limits.INPUTS.check(len(columns), "x")
        schema = Schema.learn(columns, "x", may_shift=may_shift)
    x = stack_columns(schema.encode(columns), 0)
    if not isinstance(x, jax.Array):  # Traced x is checked where its use can give NaN.
        remedy = "Drop such rows; only y may be missing."
        require_each(np.isfinite(x), x, "x must be finite", remedy)
    return x, schema


def read_regressors(
    data: object,
    what: str,
    length: int | None = None,
    schema: Schema | None = None,
    used: Array | None = None,
) -> tuple[Array, Schema]:
    """Read columns with flat coefficients. Categories become indicators against the first level.

    Rows that are not `used` may hold anything.
    """
    columns = read_columns(data, what)
    rows = len(columns[0].values)
    if length is not None and rows != length:
        raise ValueError(f"{what} must have {length} rows, but has {rows}.")
    if is_traced(used):
        used = None
    schema = schema or Schema.learn(columns, what, used)
    matrix = stack_columns(schema.encode(columns, used), rows)
    if not isinstance(matrix, jax.Array):
        is_ignored = False if used is None else ~used
        for name, values in zip(schema.names, matrix):
            rule = f"Column {name!r} of {what} must be finite"
            require_each(np.isfinite(values) | is_ignored, values, rule, "Drop or fill such rows.")
    return matrix, schema
