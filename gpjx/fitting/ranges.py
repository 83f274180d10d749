"""Where each parameter is plausible, and how far it may go. Every range comes from the data.

Each step is a pure function that returns ranges, and `search.prepare` chains them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpjx.core.types import Numbers
from gpjx.fitting.plan import Plan
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.parameter import AMPLITUDE_RANGE, Role
from gpjx.parameters.parametric import Slot
from gpjx.solvers.system import Rows, System

EXACT = 2e-15
"""Residuals under this share of the largest |y| are rounding error."""
LEAST_SPREAD = 1e-16
"""As a share of the largest |y|. It gives y that lies exactly on the trend a scale all the same."""
LEAST_NOISE = 1e-3
"""As a share of the spread: the smallest first guess at the noise."""


class Scatter(NamedTuple):
    """The sizes of y."""

    spread: float
    """The root mean square of its residuals from the trend."""
    is_exact: bool
    """Whether that is rounding error."""
    root_weight: float
    """σ over the noise of a row of average weight."""

    @classmethod
    def of(cls, system: System) -> "Scatter":
        rows = system.rows
        weight = 1.0 if rows.weights is None else float(rows.weights.mean())
        squares = system.ordinary_triangle()[-1, -1] ** 2 + system.ties.squares / weight
        spread = math.sqrt(squares / system.length)
        size = np.abs(rows.y).max() or 1.0
        return cls(max(spread, LEAST_SPREAD * size), spread <= EXACT * size, math.sqrt(weight))


class Limits(NamedTuple):
    """In θ: the plausible range from `near` to `far`, inside the box from `low` to `high`."""

    low: np.ndarray
    near: np.ndarray
    far: np.ndarray
    high: np.ndarray


def kernel_ranges(slots: Sequence[Slot], extent: Extent, plan: Plan) -> dict[str, Range]:
    """Each kernel parameter's own range. Those of amplitudes are in units of the noise."""
    values = {slot.name: slot.value for slot in slots}
    ranges = {slot.name: slot.plausible(extent) for slot in slots if slot.role is not Role.NOISE}
    for name, leaders in plan.spare.items():
        # A factor's spare amplitude only makes that factor of order 1…
        typical = ranges[name].centre / AMPLITUDE_RANGE.centre
        ranges[name] = Range(typical, typical)
        if (
            name not in plan.free and values[name]
        ):  # …or, if it is held, the leaders make up for it.
            ranges |= {leader: ranges[leader].times(typical / values[name]) for leader in leaders}
    return ranges


def noise_at_pivot(pivot: Slot, ranges: Mapping[str, Range], scatter: Scatter) -> Numbers:
    """The noise of a typical row, in the arbitrary unit that the pivot's value sets."""
    is_noise = pivot.role is Role.NOISE
    return pivot.value / (scatter.root_weight if is_noise else ranges[pivot.name].centre)


def noise_in_data(rows: Rows, scatter: Scatter) -> float:
    """A first guess at the noise of a typical row: from neighbours if x is one column."""
    guess = scatter.spread / 3
    if len(rows.x) == 1 and len(rows.y) > 1:
        guess = np.sqrt(np.mean(np.diff(rows.y) ** 2) / 2)
    return min(max(guess, LEAST_NOISE * scatter.spread), scatter.spread)


def plausible_range(
    slot: Slot, ranges: Mapping[str, Range], noise: Numbers, scatter: Scatter, plan: Plan
) -> Range:
    """A parameter's range in its own units, given the noise of a typical row."""
    if slot.name == SIGMA:
        return Range(noise / 3, scatter.spread).times(scatter.root_weight)
    carries_noise = slot.role is Role.AMPLITUDE and slot.name not in plan.spare
    return ranges[slot.name].times(noise) if carries_noise else ranges[slot.name]


def in_strides(slot: Slot, values: Range, stride: Numbers) -> Range:
    """A range of values as one of θ, lowest first."""
    coordinate = slot.kind.transform.coordinate
    base = coordinate(slot.value)
    one = (coordinate(values.low) - base) / stride
    other = (coordinate(values.high) - base) / stride
    return Range(np.minimum(one, other), np.maximum(one, other))


def reach_of(slot: Slot, system: System, plan: Plan) -> Range:
    """How far θ may go beyond each end of its plausible range."""
    low, high = slot.kind.reach
    if slot.role is Role.AMPLITUDE and plan.can_profile:
        high = min(float(high), system.solver.signal_limit(system.length))
    return Range(math.log(low), math.log(high))


def widened(box: Range, theta: Numbers) -> Range:
    """The smallest box that also holds θ."""
    return Range(np.minimum(box.low, theta), np.maximum(box.high, theta))


def bounded(box: Range, bounds: Range, reach: Range) -> Range:
    """The user's bounds. On a side that they leave open, the box keeps its reach from the other."""
    low = np.where(bounds.low == -np.inf, np.minimum(box.low, bounds.high + reach.low), bounds.low)
    high = np.maximum(box.high, bounds.low + reach.high)
    return Range(low, np.where(bounds.high == np.inf, high, bounds.high))
