"""The Brownian kernels as jit-compiled pure functions, which broadcast over s and t."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from gpjx.kernels.wiener import wiener_covariance


def _as_float(values: ArrayLike) -> jax.Array:
    return 1.0 * jnp.asarray(values)


def from_zero(s: ArrayLike, t: ArrayLike, order: int) -> jax.Array:
    """The covariance of a process that starts at time 0, and so is NaN before it."""
    first = _as_float(s)
    second = _as_float(t)
    has_started = (first >= 0) & (second >= 0)
    return jnp.where(has_started, wiener_covariance(first, second, order), jnp.nan)


@jax.jit
def brownian(s: ArrayLike, t: ArrayLike) -> jax.Array:
    """min(s, t), the covariance of Brownian motion. It is NaN for negative times.

    Example:
        K = brownian(t[:, None], t[None, :])
    """
    return from_zero(s, t, order=0)


@jax.jit
def brownian_plus_constant(s: ArrayLike, t: ArrayLike, tau: ArrayLike, C: ArrayLike) -> jax.Array:
    """C + τ² min(s, t): Brownian motion of amplitude `tau`, from a start of variance `C`."""
    return C + tau**2 * brownian(s, t)


@jax.jit
def integrated_brownian(s: ArrayLike, t: ArrayLike) -> jax.Array:
    """a²b/2 − a³/6, the covariance of the integral of Brownian motion.

    Here a = min(s, t) and b = max(s, t). It is NaN for negative times.
    """
    return from_zero(s, t, order=1)


@jax.jit
def integrated_brownian_plus_linear(
    s: ArrayLike, t: ArrayLike, tau: ArrayLike, C: ArrayLike
) -> jax.Array:
    """C (1 + st) + τ² `integrated_brownian`: about a line whose coefficients have variance `C`."""
    return C * (1.0 + _as_float(s) * t) + tau**2 * integrated_brownian(s, t)
