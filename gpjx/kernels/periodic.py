"""Kernels whose curves repeat, on one input column."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gpjx.core import limits
from gpjx.core.arrays import is_traced
from gpjx.core.checks import whole_number
from gpjx.core.pytree import set_fields, static
from gpjx.core.types import Array
from gpjx.kernels.markov import Block, Transition
from gpjx.kernels.simple import Simple
from gpjx.linalg.unrolled import Unrolled
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.parameter import Length, Period
from gpjx.parameters.parametric import Tunable, tunable

DEFAULT_DRIFT = 100
"""In periods: a seasonal shape is all but fixed, unless the user or a fit says otherwise."""


def lag(s: Array, t: Array) -> jax.Array:
    """|s − t| on one column, differentiated from one side at zero."""
    return jnp.where(s[0] < t[0], t[0] - s[0], s[0] - t[0])


class ExactPeriod(Period):
    """The period of a curve that keeps its phase for ever, so that every cycle must line up."""

    is_sharp = True

    def typical_step(self, value: Array, extent: Extent) -> float:
        """The change that shifts the last cycle by a tenth of a period."""
        return min(0.1 * float(value) / extent.span[0], 1.0)


class Periodic(Simple):
    """τ² exp(−2 sin²(πd/period)/lengthscale²) at a distance d: any repeating shape. It is O(n³).

    Args:
        tau: The standard deviation of the curve.
        period: A number or a duration. `fit` looks for it in the data.
        lengthscale: It has no units. The smaller it is, the more detail each cycle has.
        columns: The one input that it reads, by name or position.

    Example:
        RBF(lengthscale=50.0) * Periodic(period=7.0)  # A weekly shape that changes slowly.
    """

    period: Tunable = tunable(ExactPeriod())
    lengthscale: Tunable = tunable(Length(plausible=(0.5, 3.0)))

    reads_one_column = True
    is_stationary = True

    def unit_covariance(self, s: Array, t: Array) -> Array:
        # The sine of a difference, expanded: n + m sines in place of n × m.
        a = self._half_angle(s[0])
        b = self._half_angle(t[0])
        sine = jnp.sin(a) * jnp.cos(b) - jnp.cos(a) * jnp.sin(b)
        return jnp.exp(-2 / self.lengthscale**2 * sine**2)

    def _half_angle(self, x: Array) -> Array:
        return jnp.pi / self.period * jnp.fmod(x, self.period)


class _Rotation(NamedTuple):
    """The damped cosine and sine of an angle."""

    cos: jax.Array
    sin: jax.Array


class Seasonal(Simple):
    """Seasons of a known period, whose shape drifts. It is O(n), with two states a harmonic.

    At a distance d it is τ² exp(−d/lengthscale) times the mean of cos(2πjd/period) over
    j = 1, …, harmonics.

    Args:
        period: A number or a duration. Dates count in days. `fit` holds it.
        tau: The standard deviation of the seasonal curve.
        harmonics: The more there are, the more detail each cycle has.
        lengthscale: The distance over which the shape drifts. By default it is 100 periods, and
            `math.inf` gives a fixed shape.
        columns: The one input that it reads, by name or position.

    Example:
        IntegratedBrownian() + Seasonal(period=365.25, harmonics=4)
    """

    period: Tunable = tunable(Period(default=None, held=True))
    lengthscale: Tunable = tunable(Length())
    _: KW_ONLY
    harmonics: int = static(default=3)

    reads_one_column = True
    is_stationary = True

    def __post_init__(self) -> None:
        if self.lengthscale is None:
            set_fields(self, lengthscale=self.kind_of("lengthscale"))  # As if it were left out.
        set_fields(self, harmonics=whole_number(self.harmonics, "harmonics", 1))
        limits.HARMONICS.check(self.harmonics)
        super().__post_init__()

    def default(self, key: str) -> float | Array | None:
        return DEFAULT_DRIFT * self.period if key == "lengthscale" else super().default(key)

    def plausible(self, key: str, extent: Extent) -> Range:
        if key == "lengthscale":  # From a few cycles to no drift that the data could show.
            return Range(3 * self.period, 30 * max(extent.span[0], self.period))
        return super().plausible(key, extent)

    @property
    def smoothness(self) -> float:
        is_fixed = not is_traced(self.lengthscale) and self.lengthscale == math.inf
        return math.inf if is_fixed else 0

    @property
    def states(self) -> float:
        return 2 * self.harmonics

    def _rotations(self, distance: Array) -> list[_Rotation]:
        """One for each harmonic, by the angle-sum formulas from a single sine and cosine."""
        angle = 2 * jnp.pi / self.period * distance
        decay = jnp.exp(-distance / self.lengthscale)
        cos = jnp.cos(angle)
        sin = jnp.sin(angle)
        rotations = [_Rotation(decay * cos, decay * sin)]
        for _ in range(1, self.harmonics):
            last = rotations[-1]
            turned = _Rotation(last.cos * cos - last.sin * sin, last.sin * cos + last.cos * sin)
            rotations.append(turned)
        return rotations

    def unit_covariance(self, s: Array, t: Array) -> Array:
        cosines = [rotation.cos for rotation in self._rotations(lag(s, t))]
        return sum(cosines[1:], cosines[0]) / self.harmonics

    def stationary_blocks(self) -> list[Block]:
        return [self._harmonic(j) for j in range(1, self.harmonics + 1)]

    def _harmonic(self, j: int) -> Block:
        variance = Unrolled.eye(2) * (self.tau**2 / self.harmonics)
        rate = 1 / self.lengthscale
        omega = 2 * jnp.pi * j / self.period

        def step(s: Array, t: Array) -> Transition:
            cos, sin = self._rotations(t - s)[j - 1]
            forgotten = -jnp.expm1(2 * rate * (s - t))
            return Transition(Unrolled([[cos, sin], [-sin, cos]]), variance * forgotten)

        drift = Unrolled([[-rate, omega], [-omega, -rate]])
        return Block(initial=lambda t: variance, step=step, drift=drift, rate=rate + omega)

    def saved_fields(self) -> dict[str, object]:
        return {**super().saved_fields(), "harmonics": self.harmonics}
