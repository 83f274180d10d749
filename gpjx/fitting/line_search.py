"""A search along one direction for a step that meets Wolfe's conditions.

optax's line searches call the objective from inside their own compiled loop, which would compile
it again. This one only proposes steps, so a failed evaluation simply shortens the next.

Reference: Nocedal and Wright, Numerical Optimization (2006), chapter 3.
"""

import dataclasses
import math
import operator
from typing import NamedTuple

from gpjx.fitting.runs import Details, Point, Vector, dot

SUFFICIENT_DECREASE = 1e-4
"""The share of the decrease that the slope promised, which a step must deliver."""
STILL_STEEP = 0.9
"""A step that leaves more than this share of the slope was too short."""
OVERSHOOT = 0.8
"""When losses are equal to rounding, a step is too long if it reverses this share of the slope."""
ROUNDING = 1e-12
"""The relative error of a loss that is summed over many rows."""
GROWTH = 4.0
SHRINKAGE = (0.1, 0.5)
"""The least and the most of a failed step that the next keeps."""
BLIND_SHRINKAGE = 0.25
"""The share that it keeps when the loss could not be evaluated."""
MOST_TRIALS = 10


class Trial(NamedTuple):
    """What a step did. The slopes are along the whole step."""

    rise: float
    slope_before: float
    slope_after: float
    rounding: float

    @classmethod
    def between(cls, old: Point[Details], new: Point[Details]) -> "Trial":
        move = tuple(map(operator.sub, new.x, old.x))
        return cls(
            rise=new.loss - old.loss,
            slope_before=dot(old.gradient, move),
            slope_after=dot(new.gradient, move),
            rounding=ROUNDING * (1 + abs(old.loss)),
        )

    @property
    def is_better(self) -> bool:
        if not (self.slope_before < 0 and math.isfinite(self.rise + self.slope_after)):
            return False
        if abs(self.rise) > self.rounding:
            return self.rise < SUFFICIENT_DECREASE * self.slope_before
        return self.slope_after < -OVERSHOOT * self.slope_before

    @property
    def best_share(self) -> float:
        """The share of the step at which a parabola through what is known is lowest."""
        curvature = self.rise - self.slope_before
        share = -0.5 * self.slope_before / curvature if curvature else math.nan
        least, most = SHRINKAGE
        return BLIND_SHRINKAGE if math.isnan(share) else min(max(share, least), most)


@dataclasses.dataclass(slots=True)
class LineSearch:
    """The state of a search. The next trial is at x − step · uphill."""

    uphill: Vector
    step: float
    longest: float
    too_short: float = 0.0
    """The longest step that is known to be too short."""
    has_overshot: bool = False
    trials: int = 0

    def accepts(self, trial: Trial) -> bool:
        """Whether the step is good. If it is not, `step` becomes the next to try."""
        self.trials += 1
        if not trial.is_better:
            self.has_overshot = True
            self.step = self.too_short + (self.step - self.too_short) * trial.best_share
            return False
        is_still_steep = trial.slope_after < STILL_STEEP * trial.slope_before
        if is_still_steep and self.step < self.longest and not self.has_overshot:
            self.too_short = self.step
            self.step = min(GROWTH * self.step, self.longest)
            return False
        return True

    @property
    def is_exhausted(self) -> bool:
        return self.trials >= MOST_TRIALS
