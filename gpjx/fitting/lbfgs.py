"""The default optimiser: L-BFGS in a box, from several starts side by side.

`Climb` is one run. Its directions are optax's (`memory.py`), and its steps come from
`line_search.py`. `minimise` drives many climbs from the host, so that they share each call of
one compiled objective. That compiles in a fraction of the time of a jitted loop.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias

from gpjx.fitting.line_search import LineSearch, Trial
from gpjx.fitting.memory import Memory, Position
from gpjx.fitting.runs import (
    TOLERANCE,
    Coordinates,
    Details,
    Point,
    Run,
    Start,
    Vector,
    dot,
    largest,
    over,
    times,
    without,
)

Evaluate: TypeAlias = Callable[[Sequence[int], Sequence[Vector]], Sequence[Point[Details]]]
"""Evaluates the loss of each of some runs, given in rising order, at an x of its own."""

MOST_STEPS = 500
LONGEST_MOVE = 3.0
"""The most that one step may change a coordinate."""
LONGEST_BLIND_MOVE = 1.0
LONGEST_BLIND_STEP = 3.0
"""With no curvature known, the first trial's most in any coordinate, and in that one's units."""
FLAT_GRADIENT = 1e-3
CALM_STEPS = 3
"""A run that expects no gain has converged if its gradient is flat, or after this many steps."""
PRESSING = 1e-2
"""A blocked gradient above this presses on the box. A change in which do so spoils the memory."""
LOST_GAIN = 1e-3
"""A run that can find no better point has converged if it hoped for less than this…"""
LOST_IN_NOISE = 100
"""…plus this many times the loss's jitter at its last, tiny, trial step."""
PATIENCE = 8
STALL_STEPS = 5
"""After `PATIENCE` steps, a run that is behind must make headway over each this many…"""
HEADWAY_SHARE = 0.02
HEADWAY = 0.01
"""…of this share of its gap to the leader, plus this much."""


class Climb(Generic[Details]):
    """One run. While it is active, it alternates between `turn` and one or more `consider`."""

    def __init__(self, start: Start, point: Point[Details]) -> None:
        self.start = start
        self.point = point
        self.history: list[float] = []
        self.is_active = all(map(math.isfinite, [point.loss, *point.gradient]))
        self.is_converged = False
        self.line: LineSearch | None = None
        """The search under way. With none, the climb needs a direction."""
        self.forgets = True
        self.is_retrying = False
        self.expected_gain = 0.0
        self.calm_steps = 0
        self.blocked: Coordinates = ()
        """The coordinates in which the box stops it from going downhill."""
        self.scaled_gradient = point.gradient
        self.pressing: Coordinates = ()

    def position(self) -> Position:
        """Where the climb now is, for the memory. The gradient leaves out what the box blocks."""
        x, _, gradient, _ = self.point
        self.blocked = self.start.blocked(x, gradient)
        pressing = tuple(j for j in self.blocked if abs(gradient[j]) > PRESSING)
        self.forgets = self.forgets or pressing != self.pressing
        self.pressing = pressing
        self.scaled_gradient = without(self.blocked, times(gradient, self.start.units))
        return Position(over(x, self.start.units), self.scaled_gradient, self.forgets)

    def turn(self, newton_step: Vector) -> None:
        """Begin a line search along the memory's step, or else the gradient; or stop."""
        steepness = largest(self.scaled_gradient)
        step = None if self.forgets else self._usable(newton_step)
        uphill = times(step or self.scaled_gradient, self.start.units)
        self.forgets = step is None and not self.forgets  # A memory that points uphill is spoilt.

        self.history.append(self.point.loss)
        self.is_converged = self._has_converged(uphill, steepness)
        if self.is_converged or len(self.history) > MOST_STEPS:
            self.is_active = False
            return
        move = largest(uphill)
        longest = LONGEST_MOVE / move
        if step is None:
            first = min(1.0, LONGEST_BLIND_MOVE / move, LONGEST_BLIND_STEP / steepness)
        else:
            first = min(1.0, longest)
        self.line = LineSearch(uphill, step=first, longest=longest)

    def _usable(self, newton_step: Vector) -> Vector | None:
        """The part of the step that stays in the box, if it leads downhill."""
        step = without(self.blocked + self.start.blocked(self.point.x, newton_step), newton_step)
        return step if dot(step, self.scaled_gradient) > 0 else None

    def _has_converged(self, uphill: Vector, steepness: float) -> bool:
        if not self.is_retrying:
            self.expected_gain = 0.5 * dot(uphill, self.point.gradient)
        if not self.expected_gain < TOLERANCE:
            self.calm_steps = 0
            return False
        self.calm_steps += 1
        return steepness < FLAT_GRADIENT or self.calm_steps >= CALM_STEPS

    def proposal(self) -> Vector:
        """The x to evaluate next."""
        assert self.line is not None
        step = self.line.step
        return self.start.clip([x - step * up for x, up in zip(self.point.x, self.line.uphill)])

    def consider(self, new: Point[Details]) -> None:
        """Move to the proposal if it is good, and otherwise let the line search go on."""
        assert self.line is not None
        trial = Trial.between(self.point, new)
        if self.line.accepts(trial):
            self.point = new
            self.line = None
            self.is_retrying = False
            # The memory assumes that the loss curves upwards.
            self.forgets = self.forgets or trial.slope_after <= trial.slope_before
        elif self.line.is_exhausted:
            self._get_unstuck(jitter=0.0 if math.isnan(trial.rise) else abs(trial.rise))

    def _get_unstuck(self, jitter: float) -> None:
        """Try once more along the gradient. The second time, stop."""
        self.line = None
        if self.is_retrying:
            self.is_active = False
            # Rounding error may have spoilt the memory. The slope bounds a typical step's gain.
            hope = min(self.expected_gain, largest(self.scaled_gradient))
            self.is_converged = hope < LOST_GAIN + LOST_IN_NOISE * jitter
        self.is_retrying = True
        self.forgets = True

    def stop_if_stalled(self, rivals: Sequence["Climb[Details]"]) -> None:
        """Give up if, at this pace, the best of the rivals is out of reach."""
        if self.start.is_protected or len(self.history) < PATIENCE:
            return
        gap = self.point.loss - min(rival.point.loss for rival in rivals if rival.history)
        progress = self.history[-1 - STALL_STEPS] - self.history[-1]
        if gap > 0 and progress < HEADWAY_SHARE * gap + HEADWAY:
            self.is_active = False


def minimise(
    evaluate: Evaluate[Details],
    starts: Sequence[Start],
    groups: Sequence[int],
    report: Callable[[float], None],
) -> list[Run[Details]]:
    """Run from each start. Those of one group are rivals. `report` gets the best loss so far."""
    points = evaluate(range(len(starts)), [start.x for start in starts])
    climbs = [Climb(start, point) for start, point in zip(starts, points)]
    rivals = collections.defaultdict(list)
    for group, climb in zip(groups, climbs):
        rivals[group].append(climb)
    memory = Memory(len(starts), len(starts[0].x))

    active = {i: climb for i, climb in enumerate(climbs) if climb.is_active}
    while active:
        turning = {i: climb for i, climb in active.items() if climb.line is None}
        if turning:
            steps = memory.newton_steps({i: climb.position() for i, climb in turning.items()})
            for (i, climb), step in zip(turning.items(), steps):
                climb.turn(step)
                climb.stop_if_stalled(rivals[groups[i]])
            report(min(climb.point.loss for climb in climbs if climb.history))

        searching = {i: climb for i, climb in active.items() if climb.is_active}
        if searching:
            points = evaluate(list(searching), [climb.proposal() for climb in searching.values()])
            for climb, point in zip(searching.values(), points):
                climb.consider(point)
        active = {i: climb for i, climb in searching.items() if climb.is_active}
    return [Run(climb.point, climb.history, climb.is_converged) for climb in climbs]
