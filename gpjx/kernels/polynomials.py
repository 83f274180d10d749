"""A constant and a line, with normal priors in place of the trend's flat one."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array, Numbers, Scalar
from gpjx.kernels.markov import Block, Transition, chain_depths, chain_drift, chain_shift
from gpjx.kernels.simple import Simple
from gpjx.linalg.unrolled import Unrolled
from gpjx.parameters.extent import Extent, Range
from gpjx.trend.monomials import Monomial


def _rigid(degree: int, integral: bool, state: Callable[[Scalar], list[Numbers]]) -> Block:
    """A polynomial whose state at t is one standard normal times `state(t)`."""
    depths = chain_depths(degree, integral)
    no_noise = Unrolled.of_symmetric(len(depths), lambda i, j: 0.0)

    def initial(t: Scalar) -> Unrolled:
        row = Unrolled([[*state(t), 0.0] if integral else state(t)])
        return row.T @ row

    def step(s: Array, t: Array) -> Transition:
        return Transition(chain_shift(depths, t - s), no_noise)

    return Block(initial, step, chain_drift(depths))


class Constant(Simple):
    """τ²: a constant with an N(0, τ²) prior. As a term of a sum, it needs `trend=None`.

    Args:
        tau: The standard deviation of the constant.
        columns: It has no effect.

    Example:
        gpjx.GP(Constant(tau=10.0) + Matern32(), trend=None)
    """

    is_stationary = True

    @property
    def states(self) -> float:
        return 1

    def unit_covariance(self, s: Array, t: Array) -> Array:
        return jnp.ones(jnp.broadcast_shapes(s.shape[1:], t.shape[1:]))

    def polynomial_span(self, columns: int) -> list[Monomial]:
        return [()]

    def stationary_blocks(self) -> list[Block]:
        return self.blocks()

    def blocks(self, integral: bool = False) -> list[Block]:
        return [_rigid(0, integral, lambda t: [self.tau])]


class Linear(Simple):
    """τ² s·t: a line through the origin, with an N(0, τ²) prior on each slope.

    Args:
        tau: The standard deviation of each slope.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        Linear(columns="dose") + Matern52(columns="age")
    """

    @property
    def states(self) -> float:
        return 2

    def plausible(self, key: str, extent: Extent) -> Range:
        return super().plausible(key, extent).times(1 / np.linalg.norm(extent.magnitude))

    def unit_covariance(self, s: Array, t: Array) -> Array:
        products = [a * b for a, b in zip(s, t)]
        return sum(products[1:], products[0])

    def polynomial_span(self, columns: int) -> list[Monomial]:
        return [(int(column),) for column in self.input_columns or range(columns)]

    def blocks(self, integral: bool = False) -> list[Block]:
        return [_rigid(1, integral, lambda t: [self.tau * t, self.tau])]
