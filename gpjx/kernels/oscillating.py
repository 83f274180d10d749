"""Kernels with a period, on one input column."""

import math
from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, is_traced
from gpjx.kernels.base import Extent, Simple
from gpjx.kernels.markov import Block
from gpjx.pytree import static
from gpjx.small import Unrolled


def _lag(s: Array, t: Array) -> Array:
    """|s − t|, differentiated from one side at zero."""
    return jnp.where(s[0] < t[0], t[0] - s[0], s[0] - t[0])


class Oscillating(Simple):
    _one_column = True

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {**super()._plausible(extent), "period": (3 * extent.spacing[0], extent.span[0])}


class Periodic(Oscillating):
    """τ² exp(−2 sin²(πr/period)/lengthscale²). The lengthscale has no units."""

    _: KW_ONLY
    period: Array = 1.0
    lengthscale: Array = 1.0

    _tunable = ("tau", "period", "lengthscale")

    def _unit(self, s: Array, t: Array) -> Array:
        # The sine of a difference, expanded: n + m sines in place of n × m.
        a, b = (jnp.pi / self.period * jnp.fmod(x[0], self.period) for x in (s, t))
        sine = jnp.sin(a) * jnp.cos(b) - jnp.cos(a) * jnp.sin(b)
        return jnp.exp(-2 / self.lengthscale**2 * sine**2)

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {**super()._plausible(extent), "lengthscale": (0.5, 3.0)}


class Seasonal(Oscillating):
    """τ² exp(−r/lengthscale) times the mean of cos(2πjr/period) over j = 1, …, harmonics.

    The seasonal shape drifts over `lengthscale`, which defaults to 100 periods; `math.inf`
    gives a fixed shape. `fit` holds the period.
    """

    _: KW_ONLY
    period: Array
    lengthscale: Array = None
    harmonics: int = static(default=3)

    _tunable = ("tau", "period", "lengthscale")

    def __post_init__(self) -> None:
        if self.lengthscale is None:
            self._set(lengthscale=100 * inputs.number(self.period, "period"))
        self._set(harmonics=inputs.whole_number(self.harmonics, "harmonics", 1))
        super().__post_init__()

    @property
    def _smoothness(self) -> float:
        return math.inf if not is_traced(self.lengthscale) and self.lengthscale == math.inf else 0

    @property
    def _states(self) -> float:
        return 2 * self.harmonics

    def _rotations(self, lag: Array) -> list[tuple[Array, Array]]:
        """The damped cosine and sine of each harmonic."""
        angle, decay = 2 * jnp.pi / self.period * lag, jnp.exp(-lag / self.lengthscale)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        rotations = [(decay * cos, decay * sin)]
        for _ in range(1, self.harmonics):
            c, s = rotations[-1]
            rotations.append((c * cos - s * sin, s * cos + c * sin))
        return rotations

    def _unit(self, s: Array, t: Array) -> Array:
        return sum(cos for cos, _ in self._rotations(_lag(s, t))) / self.harmonics

    def _stationary_blocks(self) -> list[Block]:
        variance, rate = Unrolled.eye(2) * (self.tau**2 / self.harmonics), 1 / self.lengthscale

        def harmonic(j: int) -> Block:
            def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
                cos, sin = self._rotations(t - s)[j - 1]
                return Unrolled([[cos, sin], [-sin, cos]]), variance * -jnp.expm1(
                    2 * rate * (s - t)
                )

            omega = 2 * jnp.pi * j / self.period
            drift = Unrolled([[-rate, omega], [-omega, -rate]])
            return Block(lambda t: variance, step, drift, rate + omega)

        return [harmonic(j + 1) for j in range(self.harmonics)]

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        longest = 30 * max(extent.span[0], self.period)
        return {**super()._plausible(extent), "lengthscale": (3 * self.period, longest)}


def _near_critical(u: Array, zeta: Array) -> tuple[Array, Array]:
    """`_oscillation` as a series in (ζ² − 1) u², which must be below 0.1."""
    z, even, odd = (zeta**2 - 1) * u**2, 0.0, 0.0
    for k in reversed(range(7)):
        even, odd = even * z + 1 / math.factorial(2 * k), odd * z + 1 / math.factorial(2 * k + 1)
    decay = jnp.exp(-zeta * u)
    return decay * even, decay * u * odd


def _oscillation(u: Array, zeta: Array) -> tuple[Array, Array]:
    """e^(−ζu) cos(κu) and e^(−ζu) sin(κu)/κ, with κ² = 1 − ζ² of either sign."""
    near = jnp.abs(zeta**2 - 1) * u**2 < 0.1
    kappa = jnp.sqrt(jnp.where(zeta == 1, 1.0, jnp.abs(zeta**2 - 1)))
    decay = jnp.exp(-zeta * u)
    slow, fast = jnp.exp(-u / (zeta + kappa)), jnp.exp(-u * (zeta + kappa))
    cos = jnp.where(zeta < 1, decay * jnp.cos(kappa * u), (slow + fast) / 2)
    sin = jnp.where(zeta < 1, decay * jnp.sin(kappa * u), (slow - fast) / 2) / kappa
    series = _near_critical(jnp.where(near, u, 0.0), zeta)
    return jnp.where(near, series[0], cos), jnp.where(near, series[1], sin)


class SHO(Oscillating):
    """A damped harmonic oscillator driven by white noise, with variance τ².

    `period` is that of the undamped oscillator. It rings for `quality` above ½, is critically
    damped at ½ and overdamped below (Foreman-Mackey and others, 2017).
    """

    _: KW_ONLY
    period: Array = 1.0
    quality: Array = 1.0

    _tunable = ("tau", "period", "quality")
    _smoothness = 1
    _states = 2

    def _unit(self, s: Array, t: Array) -> Array:
        zeta = 0.5 / self.quality
        cos, sin = _oscillation(2 * jnp.pi / self.period * _lag(s, t), zeta)
        return cos + zeta * sin

    def _stationary_blocks(self) -> list[Block]:
        omega, zeta = 2 * jnp.pi / self.period, 0.5 / self.quality
        nodes, weights = np.polynomial.legendre.leggauss(5)

        def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
            u = omega * (t - s)
            cos, sin = _oscillation(u, zeta)
            # The state is (f, f′/ω). On a short step 1 − |A₀|² cancels, so integrate 4ζ sin².
            short = u * (1 + 2 * zeta) < 0.3
            inner = _near_critical(jnp.where(short, u, 0.0) * (nodes[:, None] + 1) / 2, zeta)[1]
            integral = 2 * zeta * u * sum(w * sine**2 for w, sine in zip(weights, inner))
            level = jnp.where(short, integral, 1 - (cos + zeta * sin) ** 2 - sin**2)
            cross = 2 * zeta * sin**2
            Q = Unrolled([[level, cross], [cross, level + 4 * zeta * sin * cos]])
            return Unrolled([[cos + zeta * sin, sin], [-sin, cos - zeta * sin]]), Q * self.tau**2

        drift = Unrolled([[0.0, omega], [-omega, -2 * zeta * omega]])
        return [Block(lambda t: Unrolled.eye(2) * self.tau**2, step, drift, omega * (1 + 2 * zeta))]

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {**super()._plausible(extent), "quality": (0.5, 20.0)}
