"""Refuse a known period that evenly spaced data cannot show, as when its unit is mistaken."""

from collections.abc import Iterable

import numpy as np

from gpjx.core.arrays import is_traced
from gpjx.core.types import Array
from gpjx.parameters.extent import select
from gpjx.parameters.parameter import Role
from gpjx.parameters.parametric import Slot
from gpjx.tables.column import Kind
from gpjx.tables.schema import Schema

FEWEST_GAPS = 8
"""Fewer may look even by chance."""
EVEN = 0.85
"""x is even if nine in ten gaps are at least this share of the median. Months differ by a tenth."""


def check_periods(held: Iterable[Slot], x: Array, schema: Schema) -> None:
    """A cycle needs two points. Uneven x can show a shorter one, so it is left alone."""
    for slot in held:
        if slot.role is not Role.PERIOD or is_traced(x, slot.value):
            continue
        column = select(np.arange(len(x)), slot.owner.input_columns)[0]
        steps = np.diff(x[0] if len(x) == 1 else np.sort(x[column]))  # One column comes sorted.
        gaps = steps[steps > 0]
        if len(gaps) < FEWEST_GAPS:
            continue
        short, typical = np.quantile(gaps, [0.1, 0.5])
        if short < EVEN * typical or slot.value >= 2 * EVEN * typical:
            continue
        is_time = schema.fields[column].kind is not Kind.NUMBER
        unit = " days" if is_time else ""
        remedy = 'Dates count in days: for a year, pass "1Y".' if is_time else "It is in x's units."
        raise ValueError(
            f"{slot.name} is {float(slot.value):g}{unit}, but {schema.names[column]} has a value "
            f"only every {typical:g}{unit}, which cannot show such a cycle. {remedy}"
        )
