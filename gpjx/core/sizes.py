"""Size classes: arrays are padded so that nearby lengths share one compilation."""

import functools

import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array

UNIT = 65
"""Every class is a multiple of this. Strides that are powers of two share one set of the cache."""
SMALL = 8
"""Up to this many units, padding costs less than compiling, and each class is a doubling."""
LARGE = 512
"""Above this many units the work outweighs the compilation, so the classes are fine."""


@functools.lru_cache(maxsize=4096)
def size_class(n: int, fine: bool = False) -> int:
    """The padded length for n rows. `fine` is for work that grows faster than n."""
    units = max(ceiling_division(n, UNIT), 1)
    if fine or units > LARGE:
        classes_per_doubling = 16
    elif units > SMALL:
        classes_per_doubling = 4
    else:
        classes_per_doubling = 1
    power_of_two_below = 1 << (max(units - 1, 1).bit_length() - 1)
    step = max(power_of_two_below // classes_per_doubling, 1)
    return UNIT * round_up(units, step)


def pad(array: Array, length: int, fill: float | None = None) -> Array:
    """Extend the last axis to `length`, with `fill` or else with copies of the last entry."""
    missing = length - array.shape[-1]
    if not missing:
        return array
    value = array[..., -1:] if fill is None else fill
    if isinstance(array, np.ndarray):
        padded = np.empty((*array.shape[:-1], length), array.dtype)
        padded[..., :-missing] = array
        padded[..., -missing:] = value
        return padded
    tail = jnp.full((*array.shape[:-1], missing), value, array.dtype)
    return jnp.concatenate([array, tail], axis=-1)


def ceiling_division(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, unit: int) -> int:
    """The least multiple of `unit` that is at least n."""
    return unit * ceiling_division(n, unit)


def largest_divisor(n: int, limit: int) -> int:
    """The largest divisor of n that is at most `limit`."""
    return next(divisor for divisor in range(min(n, limit), 0, -1) if n % divisor == 0)
