"""One series, ready to be fitted: its frame, and the box that θ may move in."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from gpjx.core.types import Numbers
from gpjx.fitting import ranges
from gpjx.fitting.coordinates import Frame
from gpjx.fitting.periods import period_starts
from gpjx.fitting.plan import Plan
from gpjx.fitting.ranges import Limits, Scatter
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.parametric import Slot
from gpjx.solvers.system import System


@dataclasses.dataclass(frozen=True, slots=True)
class Search:
    """All that a fit knows of a series before it evaluates anything."""

    plan: Plan
    frame: Frame
    limits: Limits
    """They are all zero for a parameter that does not move."""
    pivot: str | None
    """When the scale is profiled out, the free parameter that stays put to set the others' unit."""
    periods: Mapping[str, list[float]]
    """Starts for each free period, the likeliest first."""
    extent: Extent
    spread: float
    is_degenerate: bool
    """Whether y lies exactly on the trend, so that the likelihood has no maximum."""

    @property
    def system(self) -> System:
        return self.frame.base

    @property
    def slots(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.system.slots()}

    @property
    def entries(self) -> Mapping[str, slice]:
        return self.plan.entries

    @property
    def moving(self) -> list[str]:
        """The parameters that θ changes."""
        return [name for name in self.plan.free if name != self.pivot]


def prepare(system: System, plan: Plan) -> Search:
    """Find the ranges of a concrete system's free parameters."""
    if plan.restarts:
        system = system.with_values(plan.restarts)
    listed = system.slots()
    slots = {slot.name: slot for slot in listed}
    extent = Extent.of(system.rows.x)
    scatter = Scatter.of(system)
    noise_may_vanish = SIGMA in plan.free or system.likelihood.sigma == 0
    is_degenerate = bool(scatter.is_exact and system.rows.variances is None and noise_may_vanish)
    periods = period_starts(listed, system.rows, extent, plan)

    own_ranges = ranges.kernel_ranges(listed, extent, plan)
    pivot = plan.scaled[-1] if plan.can_profile and not is_degenerate else None
    if pivot is None:
        noise: Numbers = ranges.noise_in_data(system.rows, scatter)
    else:
        noise = ranges.noise_at_pivot(slots[pivot], own_ranges, scatter)

    strides = np.ones(plan.entries[listed[-1].name].stop)
    limits = np.zeros((4, len(strides)))
    for slot in (slots[name] for name in plan.free if name != pivot):
        plausible = ranges.plausible_range(slot, own_ranges, noise, scatter, plan)
        stride = slot.kind.transform.stride(plausible)
        # The user's own start is tried too, with any placeholders that it has.
        is_tried = slot.name in plan.given or (bool(plan.given) and slot.name != SIGMA)
        own = _limits(
            slot, plausible, stride, system, plan, periods, is_tried and not is_degenerate
        )
        for row, values in zip((*limits, strides), (*own, stride)):
            row[plan.entries[slot.name]] = np.asarray(values).flat
    return Search(
        plan=plan,
        frame=Frame(system, strides),
        limits=Limits(*limits),
        pivot=pivot,
        periods=periods,
        extent=extent,
        spread=scatter.spread,
        is_degenerate=is_degenerate,
    )


def _limits(
    slot: Slot,
    plausible: Range,
    stride: Numbers,
    system: System,
    plan: Plan,
    periods: Mapping[str, list[float]],
    holds_own_value: bool,
) -> Limits:
    """One parameter's limits: its reach beyond where it may start, and then the user's wishes."""
    near, far = ranges.in_strides(slot, plausible, stride)
    lowest_start = near
    if found := periods.get(slot.name):
        peaks = ranges.in_strides(slot, Range(min(found), max(found)), stride)
        lowest_start = np.minimum(near, peaks.low)
    reach = ranges.reach_of(slot, system, plan)
    box = Range(lowest_start + reach.low, far + reach.high)
    if holds_own_value:
        box = ranges.widened(box, 0.0)
    if slot.name in plan.bounds:
        box = ranges.bounded(box, ranges.in_strides(slot, plan.bounds[slot.name], stride), reach)
    return Limits(
        low=np.asarray(box.low),
        near=np.minimum(np.maximum(near, box.low), box.high),
        far=np.minimum(np.maximum(far, box.low), box.high),
        high=np.asarray(box.high),
    )
