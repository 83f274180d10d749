"""The damped harmonic oscillator that white noise drives.

Below, u is the distance in radians of the undamped oscillation, and ζ = 1/(2 · quality) is the
damping ratio. Reference: Foreman-Mackey, Agol, Ambikasaran and Angus, AJ 154 (2017).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array, Numbers
from gpjx.kernels.markov import Block, Transition
from gpjx.kernels.periodic import lag
from gpjx.kernels.simple import Simple
from gpjx.linalg.unrolled import Unrolled
from gpjx.parameters.parameter import Parameter, Period
from gpjx.parameters.parametric import Tunable, tunable

NEAR_CRITICAL = 0.1
SERIES_TERMS = 7
"""While |ζ² − 1| u² is below `NEAR_CRITICAL`, this many terms are exact to rounding."""
SHORT_STEP = 0.3
QUADRATURE_NODES = 5
"""On a step of under `SHORT_STEP` time constants, this many integrate the noise to rounding."""


def _near_critical(u: Array, zeta: Array) -> tuple[jax.Array, jax.Array]:
    """`_oscillation` as a series in (ζ² − 1) u², which is smooth through ζ = 1."""
    z = (zeta**2 - 1) * u**2
    even: Numbers = 0.0
    odd: Numbers = 0.0
    for k in reversed(range(SERIES_TERMS)):
        even = even * z + 1 / math.factorial(2 * k)
        odd = odd * z + 1 / math.factorial(2 * k + 1)
    decay = jnp.exp(-zeta * u)
    return decay * even, decay * u * odd


def _oscillation(u: Array, zeta: Array) -> tuple[jax.Array, jax.Array]:
    """e^(−ζu) cos(κu) and e^(−ζu) sin(κu)/κ, with κ² = 1 − ζ² of either sign."""
    kappa = jnp.sqrt(jnp.where(zeta == 1, 1.0, jnp.abs(zeta**2 - 1)))
    decay = jnp.exp(-zeta * u)
    # Overdamped, there are two decays. The slow rate ζ − κ is 1/(ζ + κ), which does not cancel.
    slow = jnp.exp(-u / (zeta + kappa))
    fast = jnp.exp(-u * (zeta + kappa))
    cos = jnp.where(zeta < 1, decay * jnp.cos(kappa * u), (slow + fast) / 2)
    sin = jnp.where(zeta < 1, decay * jnp.sin(kappa * u), (slow - fast) / 2) / kappa

    is_near = jnp.abs(zeta**2 - 1) * u**2 < NEAR_CRITICAL
    near_cos, near_sin = _near_critical(jnp.where(is_near, u, 0.0), zeta)
    return jnp.where(is_near, near_cos, cos), jnp.where(is_near, near_sin, sin)


def _short_step_variance(u: Array, zeta: Array) -> Array:
    """The variance that f gains over a short step, as the integral of 4ζ sin²."""
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
    _, sines = _near_critical(u * (nodes[:, None] + 1) / 2, zeta)
    return 2 * zeta * u * sum(weight * sine**2 for weight, sine in zip(weights, sines))


class SHO(Simple):
    """A damped harmonic oscillator driven by white noise. It is O(n), with two states.

    Args:
        tau: The standard deviation of the curve.
        period: That of the undamped oscillator, as a number or a duration.
        quality: It rings above ½, is critically damped at ½, and is overdamped below.
        columns: The one input that it reads, by name or position.

    Example:
        SHO(period=4.2, quality=10.0)  # A star's rotation, with spots that last a few turns.
    """

    period: Tunable = tunable(Period())
    quality: Tunable = tunable(Parameter(plausible=(0.5, 20.0)))

    reads_one_column = True
    is_stationary = True

    @property
    def smoothness(self) -> float:
        return 1

    @property
    def states(self) -> float:
        return 2

    def unit_covariance(self, s: Array, t: Array) -> Array:
        zeta = 0.5 / self.quality
        cos, sin = _oscillation(2 * jnp.pi / self.period * lag(s, t), zeta)
        return cos + zeta * sin

    def stationary_blocks(self) -> list[Block]:
        # The state is (f, f′/ω), whose stationary covariance is τ² I.
        omega = 2 * jnp.pi / self.period
        zeta = 0.5 / self.quality

        def step(s: Array, t: Array) -> Transition:
            u = omega * (t - s)
            cos, sin = _oscillation(u, zeta)
            A = Unrolled([[cos + zeta * sin, sin], [-sin, cos - zeta * sin]])

            # Q is I − A Aᵀ, but its first entry cancels on a short step.
            is_short = u * (1 + 2 * zeta) < SHORT_STEP
            integrated = _short_step_variance(jnp.where(is_short, u, 0.0), zeta)
            first = jnp.where(is_short, integrated, 1 - (cos + zeta * sin) ** 2 - sin**2)
            cross = 2 * zeta * sin**2
            Q = Unrolled([[first, cross], [cross, first + 4 * zeta * sin * cos]])
            return Transition(A, Q * self.tau**2)

        block = Block(
            initial=lambda t: Unrolled.eye(2) * self.tau**2,
            step=step,
            drift=Unrolled([[0.0, omega], [-omega, -2 * zeta * omega]]),
            rate=omega * (1 + 2 * zeta),
        )
        return [block]
