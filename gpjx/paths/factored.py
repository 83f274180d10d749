"""Paths of any kernel, as L z with L the Cholesky factor of its Gram matrix."""

import functools

import jax
import jax.numpy as jnp

from gpjx.core.arrays import host
from gpjx.core.checks import require
from gpjx.core.memory import require_memory, require_room_for_draws
from gpjx.core.sizes import pad, size_class
from gpjx.core.types import Array
from gpjx.kernels.base import Kernel

MATRICES = 4
"""A bound on the n × n matrices alive at once."""


@functools.partial(jax.jit, static_argnames="count")
def _draw(key: Array, kernel: Kernel, x: Array, count: int) -> jax.Array:
    n = x.shape[1]
    K = kernel.covariance(x[:, :, None], x[:, None])
    variances = jnp.diagonal(K)
    # A smooth kernel is singular in floating point, and a path at t = 0 is certain. The lift is
    # of the size of the factorisation's own rounding error.
    rounding = 4 * (n + 8) * jnp.finfo(K.dtype).eps
    lift = jnp.where(variances > 0, rounding * variances, 1.0)
    L = jax.lax.linalg.cholesky((jnp.diag(lift) + K).T, symmetrize_input=False)
    paths = jax.random.normal(key, (count, n), L.dtype) @ L.T
    return (variances != 0) * paths * kernel.validity()


def draw(key: Array, kernel: Kernel, x: Array, count: int) -> Array:
    """Paths of a bound kernel at points of shape (d, n), with shape (count, n)."""
    n = x.shape[1]
    remedy = "Use fewer, or GP.sample with an O(n) kernel."
    require_memory(MATRICES * n**2, f"Cholesky sampling at {n:,} points", remedy)
    length = size_class(n, fine=True)
    require_room_for_draws(count * length)
    paths = host(_draw(key, kernel, pad(x, length), count))[:, :n]
    is_number = paths == paths
    return paths * require(
        is_number, lambda: f"{kernel!r} must be positive semi-definite, but is not."
    )
