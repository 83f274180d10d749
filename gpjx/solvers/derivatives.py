"""Covariances of a process's derivatives, by automatic differentiation of its kernel."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, require
from gpjx.kernels import Custom, Kernel


def _differentiate(function: Callable[..., Array], side: int, column: int) -> Callable[..., Array]:
    def derivative(*points: Array) -> Array:
        def along(point: Array) -> Array:
            return function(*points[:side], point, *points[side + 1 :])

        direction = jnp.zeros_like(points[side]).at[column].set(1.0)
        return jax.jvp(along, (points[side],), (direction,))[1]

    return derivative


def covariance(
    kernels: Sequence[Kernel], *derivatives: Sequence[int]
) -> Callable[[Array, Array], Array]:
    """The sum of some kernels, differentiated in its first and second points."""

    def total(s: Array, t: Array) -> Array:
        zero = jnp.zeros(jnp.broadcast_shapes(s.shape[1:], t.shape[1:]))
        return sum((kernel._k(s, t) for kernel in kernels), zero)

    function: Callable[..., Array] = total
    for side, orders in enumerate(derivatives):
        for column in np.repeat(range(len(orders)), orders):
            function = _differentiate(function, side, column)
    return function


@functools.partial(jax.jit, static_argnums=2)
def _is_smooth(kernel: Kernel, x: Array, orders: tuple[int, ...]) -> Array:
    """Whether each derivative's variance is that of a difference quotient, at one typical point."""
    ok, reached, low, span = jnp.asarray(True), [0] * len(x), x.min(1), jnp.ptp(x, 1)
    for j in np.repeat(range(len(orders)), orders):
        below = covariance([kernel], reached, reached)
        reached[j] += 1
        s = x[:, :1].at[j].set(low[j] + 0.382 * span[j])
        steps = jnp.where(span[j] > 0, span[j], 1.0) * 2.0 ** np.arange(-45, 16)
        t = s + steps * (np.arange(len(x)) == j)[:, None]
        steps, variance = t[j] - s[j], covariance([kernel], reached, reached)(s, s)[0]
        own = below(s, s) + below(t, t)
        change = own - 2 * below(s, t)
        clear = change > 1e-7 * own  # The shortest step that rounding error leaves readable.
        quotient = (change / steps**2)[jnp.argmax(clear)]
        ok &= jnp.where(clear.any(), abs(variance - quotient) < 0.02 * quotient, variance >= 0)
    return ok


def check(kernels: Sequence[Kernel], x: Array, orders: tuple[int, ...]) -> Array:
    """Refuse a derivative that a `Custom` function lacks; JAX would differentiate a kink too."""
    valid = 1.0
    for _, leaf in (pair for kernel in kernels for pair in kernel._leaves()):
        if isinstance(leaf, Custom) and leaf._own(np.array(orders)).sum() > 0:
            rule = (
                f"{leaf!r} lacks this derivative where s = t, or JAX cannot compute it there, as "
                "with the square root of a squared distance. Use a smoother or a built-in kernel."
            )
            valid *= require(_is_smooth(*jax.lax.stop_gradient((leaf, x)), orders), rule.__str__)
    return valid
