"""Where a fit starts each period."""

import collections
import math

import numpy as np

from gpjx.fitting.periodograms import likely_periods
from gpjx.fitting.plan import Plan
from gpjx.parameters.extent import Columns, Extent, Range, select
from gpjx.parameters.parameter import Role
from gpjx.parameters.parametric import Slot
from gpjx.solvers.system import Rows

UNBOUNDED = Range(0.0, math.inf)


def period_starts(
    slots: list[Slot], rows: Rows, extent: Extent, plan: Plan
) -> dict[str, list[float]]:
    """Starts for each free period, in what the periods before it leave unexplained."""

    def precedence(slot: Slot) -> tuple[bool, bool, bool]:
        """Held periods come first, then those that the user gave, then those with bounds."""
        return slot.name in plan.free, slot.name not in plan.given, slot.name not in plan.bounds

    starts = {}
    known: dict[Columns, list[float]] = collections.defaultdict(list)
    for slot in sorted((slot for slot in slots if slot.role is Role.PERIOD), key=precedence):
        columns = slot.owner.input_columns
        value = float(slot.value)
        found = []
        if slot.name in plan.free:
            is_given = slot.name in plan.given
            bounds = plan.bounds.get(slot.name, UNBOUNDED)
            found = likely_periods(
                t=np.asarray(select(rows.x, columns)[0]),
                y=np.asarray(rows.y),
                spacing=select(extent.spacing, columns)[0],
                known=known[columns],
                bounds=(float(bounds.low), float(bounds.high)),
                given=value if is_given else None,
            )
            starts[slot.name] = [*found, value] if is_given or not found else found
        known[columns].append(found[0] if found else value)
    return starts
