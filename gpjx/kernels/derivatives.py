"""Covariances of a process's derivatives, by automatic differentiation of its kernel."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp

from gpjx.core.types import Array
from gpjx.kernels.base import Kernel

Covariance: TypeAlias = Callable[[Array, Array], Array]
"""A function of two sets of points, with shapes (d, ...) that broadcast."""


def differentiate(function: Callable[[Array], Array], x: Array, column: int) -> Array:
    """The derivative in one column of a function that treats each point of x on its own."""
    direction = jnp.zeros_like(x).at[column].set(1.0)
    _, slope = jax.jvp(function, (x,), (direction,))
    return slope


def each_column(orders: Sequence[int]) -> list[int]:
    """The columns to differentiate in, one at a time: orders (2, 1) give [0, 0, 1]."""
    return [column for column, order in enumerate(orders) for _ in range(order)]


def _in_first(k: Covariance, column: int) -> Covariance:
    return lambda s, t: differentiate(lambda point: k(point, t), s, column)


def _in_second(k: Covariance, column: int) -> Covariance:
    return lambda s, t: differentiate(lambda point: k(s, point), t, column)


def covariance_of(
    terms: Sequence[Kernel], first: Sequence[int] = (), second: Sequence[int] = ()
) -> Covariance:
    """The sum of some terms, differentiated to those orders in its first and second points."""

    def total(s: Array, t: Array) -> Array:
        zero: Array = jnp.zeros(jnp.broadcast_shapes(s.shape[1:], t.shape[1:]))
        return sum((term.covariance(s, t) for term in terms), zero)

    k: Covariance = total
    for column in each_column(first):
        k = _in_first(k, column)
    for column in each_column(second):
        k = _in_second(k, column)
    return k
