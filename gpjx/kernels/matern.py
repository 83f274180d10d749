"""The Matérn kernels of half-integer smoothness ν, which are O(n) on one column.

Reference: Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), section 4.2.
"""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp

from gpjx.core.types import Array, Numbers, Scalar
from gpjx.kernels.markov import (
    Block,
    Transition,
    chain_depths,
    chain_drift,
    chain_shift,
    taylor_term,
)
from gpjx.kernels.radial import Radial
from gpjx.linalg.unrolled import Unrolled

FAR = 750.0
"""exp(−FAR) is zero in float64. Distances stop near it, so that no ∞ × 0 arises."""
SERIES_BELOW = 0.5
SERIES_TERMS = 13
"""Below `SERIES_BELOW`, this many terms give the incomplete gamma function to rounding error."""
BESSEL_AT_ZERO = (1, 1, 3)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bessel(order: int, z2: Array) -> Array:
    """z^ν K_ν(z) up to a constant, for ν = order + ½, as a function of z².

    Its derivative in z² is −½ times the order below, so derivatives are right at z = 0 too.
    """
    # JAX 0.10 drops the rule below from a gradient inside a loop, so the root must be safe too.
    z = jnp.sqrt(jnp.where(z2 == 0, 1.0, jnp.minimum(z2, FAR**2)))
    if order < 0:  # Only ever multiplied by zero at z = 0.
        return jnp.where(z2 == 0, 0.0, jnp.exp(-z) / z)
    z = jnp.where(z2 == 0, 0.0, z)
    polynomials = (1.0, 1 + z, 3 + z * (3 + z))
    return polynomials[order] * jnp.exp(-z)


@_bessel.defjvp
def _bessel_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z2,) = primals
    value = _bessel(order, z2)
    if order >= 0:
        return value, -0.5 * _bessel(order - 1, z2) * tangents[0]
    safe = jnp.where(z2 > 0, z2, 1.0)
    return value, -0.5 * value * (1 + jnp.sqrt(safe)) / safe * tangents[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _incomplete_gamma(a: int, z: Array, decay: Array) -> Array:
    """P(a, z) = 1 − decay · Σ_{k<a} z^k/k!, given decay = e^−z; by its series where z is small."""
    series: Numbers = 0.0
    for k in reversed(range(SERIES_TERMS)):
        series = series * z + 1 / math.factorial(a + k)
    head = sum(taylor_term(z, k) for k in range(a))
    return jnp.where(z < SERIES_BELOW, decay * z**a * series, 1 - decay * head)


@_incomplete_gamma.defjvp
def _incomplete_gamma_jvp(
    a: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    z, decay = primals
    return _incomplete_gamma(a, z, decay), decay * taylor_term(z, a - 1) * tangents[0]


class Matern(Radial):
    """The Matérn kernel with ν = `order` + ½."""

    order: ClassVar[int]

    @property
    def smoothness(self) -> float:
        return self.order

    @property
    def states(self) -> float:
        return self.order + 1

    def profile(self, r2: Array) -> Array:
        return _bessel(self.order, (2 * self.order + 1) * r2) / BESSEL_AT_ZERO[self.order]

    def stationary_blocks(self) -> list[Block]:
        # White noise through equal first-order filters: a damped integrated Brownian motion.
        # In this basis each entry of Q is one incomplete gamma function, accurate at any step.
        depths = chain_depths(self.order)
        highest = 2 * self.order + 1
        rate = math.sqrt(highest) / self.lengthscale.reshape(())

        def initial(t: Scalar) -> Unrolled:
            return self._state_covariance([1.0] * highest)

        def step(s: Array, t: Array) -> Transition:
            u = jnp.minimum(rate * (t - s), FAR)
            decay = jnp.exp(-u)
            # P(a, 2u) for a = 1, …, highest. Downwards, the recurrence adds only positive terms.
            shares = [jax.lax.optimization_barrier(_incomplete_gamma(highest, 2 * u, decay**2))]
            for a in range(highest - 1, 0, -1):
                shares.insert(0, shares[0] + decay**2 * taylor_term(2 * u, a))
            return Transition(chain_shift(depths, u) * decay, self._state_covariance(shares))

        drift = (chain_drift(depths) - Unrolled.eye(len(depths))) * rate
        return [Block(initial, step, drift, rate, holds_curvature=self.order == 2)]

    def _state_covariance(self, shares: Sequence[Numbers]) -> Unrolled:
        """The stationary covariance, of which states of depths a and b have `shares[a + b]`."""
        order = self.order
        depths = chain_depths(order)

        def entry(i: int, j: int) -> Numbers:
            total = depths[i] + depths[j]
            weight = math.comb(total, depths[i]) * 2.0 ** (2 * order - total)
            return self.tau**2 * (weight / math.comb(2 * order, order)) * shares[total]

        return Unrolled.of_symmetric(order + 1, entry)


class Matern12(Matern):
    """τ² exp(−r): the Ornstein–Uhlenbeck process, or AR(1) noise in continuous time.

    Args:
        tau: The standard deviation of the curve.
        lengthscale: One number, or one for each column. A pandas series is matched by name.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        IntegratedBrownian() + Matern12()  # A smooth trend, and correlated noise.
    """

    order = 0
    absorbs_correlated_noise = True


class Matern32(Matern):
    """τ² (1 + √3 r) exp(−√3 r): a curve with one derivative.

    Args:
        tau: The standard deviation of the curve.
        lengthscale: One number, or one for each column. A pandas series is matched by name.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        Matern32(tau=2.0, lengthscale=0.5)
    """

    order = 1


class Matern52(Matern):
    """τ² (1 + √5 r + 5r²/3) exp(−√5 r): a curve with two derivatives.

    Args:
        tau: The standard deviation of the curve.
        lengthscale: One number, or one for each column. A pandas series is matched by name.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        Matern52(lengthscale=[2.0, 30.0], columns=["wind", "temperature"])
    """

    order = 2
