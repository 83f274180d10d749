"""Kernels of the Euclidean distance r, measured in lengthscales.

Reference: Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), section 4.2.
"""

import functools
import math
from dataclasses import KW_ONLY
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array
from gpjx.kernels.base import Extent, Simple
from gpjx.kernels.markov import Block, integrators, monomial, shift
from gpjx.kernels.splines import chain
from gpjx.pytree import static
from gpjx.small import Unrolled


class Radial(Simple):
    """A function of r². `lengthscale` is one number, or one for each column."""

    _: KW_ONLY
    lengthscale: Array = 1.0

    _names: tuple[str, ...] = static(default=(), init=False)

    _tunable: ClassVar[tuple[str, ...]] = ("tau", "lengthscale")

    def __post_init__(self) -> None:
        if hasattr(self.lengthscale, "iloc") and self.lengthscale.index.inferred_type == "string":
            self._set(_names=tuple(self.lengthscale.index))
        super().__post_init__()

    def _bound(self, schema: inputs.Schema) -> Self:
        """Lengthscales that came with the names of columns go to those columns."""
        bound, names = super()._bound(schema), [field.name for field in schema.fields]
        own = [names[j] for j in bound.columns or range(len(names))]
        if len(self._names) < 2 or None in own:
            return bound
        if set(own) != set(self._names):
            raise ValueError(f"lengthscale is for {list(self._names)}, but the columns are {own}.")
        return bound._replace(columns=tuple(map(names.index, self._names)))

    def _profile(self, r2: Array) -> Array:
        raise NotImplementedError

    def _unit(self, s: Array, t: Array) -> Array:
        # Column by column, so that no n × n × d array exists.
        weights = jnp.broadcast_to(self.lengthscale**-2.0, (len(s),))
        return self._profile(sum(w * (a - b) ** 2 for a, b, w in zip(s, t, weights)))

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {
            **super()._plausible(extent),
            "lengthscale": extent.lengths(np.size(self.lengthscale)),
        }


class RBF(Radial):
    """The squared exponential: τ² exp(−r²/2)."""

    def _profile(self, r2: Array) -> Array:
        return jnp.exp(-0.5 * r2)


class RationalQuadratic(Radial):
    """A mixture of RBFs over lengthscales: τ² (1 + r²/2α)^−α."""

    _: KW_ONLY
    alpha: Array = 1.0

    _tunable = ("tau", "lengthscale", "alpha")

    def _profile(self, r2: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(r2 * (0.5 / self.alpha)))

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {**super()._plausible(extent), "alpha": (0.5, 5.0)}


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bessel(order: int, z2: Array) -> Array:
    """z^ν K_ν(z) up to a constant, for ν = order + ½, as a function of z².

    Its derivative in z² is −½ times the order below, so derivatives are right at z = 0 too.
    """
    # JAX 0.10 drops the rule below from a gradient inside a loop, so the root must be safe too.
    z = jnp.sqrt(jnp.where(z2 == 0, 1.0, jnp.minimum(z2, 1e6)))
    if order < 0:  # Only ever multiplied by zero at z = 0.
        return jnp.where(z2 == 0, 0.0, jnp.exp(-z) / z)
    z = jnp.where(z2 == 0, 0.0, z)
    return (1.0, 1 + z, 3 + z * (3 + z))[order] * jnp.exp(-z)


@_bessel.defjvp
def _bessel_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z2,), value = primals, _bessel(order, *primals)
    if order >= 0:
        return value, -0.5 * _bessel(order - 1, z2) * tangents[0]
    safe = jnp.where(z2 > 0, z2, 1.0)
    return value, -0.5 * value * (1 + jnp.sqrt(safe)) / safe * tangents[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _incomplete_gamma(a: int, z: Array, decay: Array) -> Array:
    """P(a, z) = 1 − decay·Σ_{k<a} z^k/k!, given decay = e^−z; by its series where z is small."""
    series = 0.0
    for k in reversed(range(13)):
        series = series * z + 1 / math.factorial(a + k)
    return jnp.where(
        z < 0.5, decay * z**a * series, 1 - decay * sum(monomial(z, k) for k in range(a))
    )


@_incomplete_gamma.defjvp
def _incomplete_gamma_jvp(a: int, primals: Array, tangents: Array) -> tuple[Array, Array]:
    z, decay = primals
    return _incomplete_gamma(a, z, decay), decay * monomial(z, a - 1) * tangents[0]


class Matern(Radial):
    """The Matérn kernel with ν = `_order` + ½."""

    _order: ClassVar[int]

    @property
    def _smoothness(self) -> float:
        return self._order

    @property
    def _states(self) -> float:
        return self._order + 1

    def _profile(self, r2: Array) -> Array:
        return _bessel(self._order, (2 * self._order + 1) * r2) / (1, 1, 3)[self._order]

    def _stationary_blocks(self) -> list[Block]:
        # White noise through equal first-order filters: a damped integrated Brownian motion.
        # In this basis each entry of Q is one incomplete gamma function, accurate at any step.
        order, powers = self._order, chain(self._order)
        rate = math.sqrt(2 * order + 1) / self.lengthscale.reshape(())

        def covariance(fractions: list[Array]) -> Unrolled:
            def entry(i: int, j: int) -> Array:
                a, b = powers[i], powers[j]
                weight = (
                    math.comb(a + b, a) * 2.0 ** (2 * order - a - b) / math.comb(2 * order, order)
                )
                return self.tau**2 * weight * fractions[a + b]

            return Unrolled.of_symmetric(order + 1, entry)

        def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
            u = jnp.minimum(rate * (t - s), 750.0)
            decay = jnp.exp(-u)
            fractions = [
                jax.lax.optimization_barrier(_incomplete_gamma(2 * order + 1, 2 * u, decay**2))
            ]
            for a in range(2 * order, 0, -1):
                fractions.insert(0, fractions[0] + decay**2 * monomial(2 * u, a))
            return shift(powers, u) * decay, covariance(fractions)

        drift = (integrators(powers) - Unrolled.eye(order + 1)) * rate
        return [Block(lambda t: covariance([1.0] * (2 * order + 1)), step, drift, rate)]


class Matern12(Matern):
    """τ² exp(−r): the Ornstein–Uhlenbeck process, or AR(1) noise in continuous time."""

    _order = 0


class Matern32(Matern):
    """τ² (1 + √3 r) exp(−√3 r): once differentiable."""

    _order = 1


class Matern52(Matern):
    """τ² (1 + √5 r + 5r²/3) exp(−√5 r): twice differentiable."""

    _order = 2
