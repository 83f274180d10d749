"""Random deviates, made without a compilation for every shape."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from gpjx.core.arrays import host
from gpjx.core.checks import random_key, whole_number
from gpjx.core.memory import require_room_for_draws
from gpjx.core.sizes import size_class
from gpjx.core.types import Array

Shape = tuple[int, ...]

FEWEST = 4096
"""Smaller requests all draw this many, which takes microseconds, and share one compilation."""
SINE_TERMS = 11
"""With this many terms, the sine's series is exact to rounding within ±π/2."""


def _padded(draw: Callable[[Shape], jax.Array], shape: Shape) -> Array:
    size = math.prod(shape)
    require_room_for_draws(size)
    padded = size_class(size) if size > FEWEST else FEWEST
    return host(draw((padded,)))[:size].reshape(shape)


def normal(key: Array, shape: Shape) -> Array:
    return _padded(lambda padded: jax.random.normal(key, padded), shape)


def uniform(key: Array, shape: Shape) -> Array:
    return _padded(lambda padded: jax.random.uniform(key, padded), shape)


def inverse_chi(key: Array, df: float, shape: Shape) -> Array:
    """Draws of √(ν/W), with W ~ χ²(ν). Times a normal draw, each gives a t draw."""
    return (df / _padded(lambda padded: jax.random.chisquare(key, df, padded), shape)) ** 0.5


def standard(key: Array, n: int, shape: Shape, df: float = math.inf, joint: bool = False) -> Array:
    """n standard t draws of some shape, or normal ones if `df` is infinite.

    In a `joint` draw, the entries along the last axis share one χ² draw.
    """
    normal_key, chi_key = jax.random.split(random_key(key))
    shape = (whole_number(n, "n", 1), *shape)
    draws = normal(normal_key, shape)
    if df == math.inf:
        return draws
    return draws * inverse_chi(chi_key, df, (*shape[:-1], 1) if joint else shape)


def choices(key: Array, weights: Array, n: int) -> np.ndarray:
    """For n draws, which component each comes from. `weights` has shape (components, ...)."""
    shape = (whole_number(n, "n", 1), *weights.shape[1:])
    levels = uniform(random_key(key), shape)
    chosen = np.zeros(shape, int)
    for edge in np.cumsum(weights, axis=0)[:-1]:
        chosen = chosen + (levels > edge)
    return chosen


def fast_normal(key: Array, length: int, dtype: npt.DTypeLike = np.float64) -> jax.Array:
    """An even number of standard normal draws, for the inside of a compiled loop.

    In float64 this is Box–Muller, from 52 bits a deviate. With the sine as its series it takes
    half the time of the inverse error function in `jax.random.normal`.
    """
    if dtype == np.float32:
        return jax.random.normal(key, (length,), np.float32)
    u, v = jax.random.uniform(key, (2, length // 2), np.float64)
    radius = jnp.sqrt(-2 * jnp.log(1 - u))
    # The cosine and sine of v turns, each as the sine of an angle within ±π/2.
    turns = v - np.array([[0.0], [0.25]])
    angle = 2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns)))
    sine_over_angle = jnp.zeros(())
    for k in reversed(range(SINE_TERMS)):
        sine_over_angle = sine_over_angle * -(angle**2) + 1 / math.factorial(2 * k + 1)
    return (radius * angle * sine_over_angle).reshape(-1)
