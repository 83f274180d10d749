"""Integrals of kernels and mean functions by Gauss–Legendre panels that avoid their kinks."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, host, is_traced, require

UNSETTLED = (
    "The integral did not settle: the range spans thousands of lengthscales, or the function "
    "has jumps. Integrate over shorter ranges, or use a kernel with an O(n) form."
)


def rule(low: Array, high: Array) -> tuple[Array, Array]:
    """Nodes and weights for each panel, along a new last axis."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = (high - low)[..., None] / 2
    return low[..., None] + half * (nodes + 1), half * weights


def covariances(
    k: Callable[[Array, Array], Array],
    a: Array,
    b: Array,
    panels: int,
    breaks: Sequence[Array],
    x: Array,
) -> tuple[Array, Array]:
    """∫ k(u, x) du and ∫∫ k(u, v) du dv over [a, b]."""

    def panel_rule(*kinks: Array) -> tuple[Array, Array, Array]:
        edges = jnp.sort(jnp.clip(jnp.concatenate([jnp.linspace(a, b, panels + 1), *kinks]), a, b))
        return edges[:-1], *rule(edges[:-1], edges[1:])

    def add_single(total: Array, panel: Array) -> tuple[Array, None]:
        _, u, weights = panel
        return total + weights @ k(u[:, None], x[None]), None

    _, nodes, all_weights = coarse = panel_rule(*breaks)

    def add_double(total: Array, panel: Array) -> tuple[Array, None]:
        # Twice the triangle v < u: all earlier panels, and this one up to each u.
        start, u, weights = panel
        earlier = jnp.where(nodes < start, all_weights, 0.0).ravel()
        v, partial = rule(start, u)
        inner = k(u[:, None], nodes.reshape(1, -1)) @ earlier + (k(u[:, None], v) * partial).sum(1)
        return total + 2 * weights @ inner, None

    single = jax.lax.scan(jax.checkpoint(add_single), jnp.zeros_like(x), panel_rule(*breaks, x))[0]
    return single, jax.lax.scan(jax.checkpoint(add_double), jnp.zeros(()), coarse)[0]


def refine(estimate: Callable[[int], tuple[Array, Array, Array]]) -> Array:
    """Raise the number of panels until the integrals settle.

    `estimate(panels)` gives a result, the integrals behind it and their natural size.
    """

    def beyond(coarse: Array, panels: int) -> Array:
        result, fine, size = host(estimate(panels))
        settled = (abs(fine - coarse) <= 1e-8 * size).all()
        if panels == 2048:
            return result * require(settled, lambda: UNSETTLED)
        if is_traced(settled):
            return jax.lax.cond(settled, lambda: result, lambda: beyond(fine, 4 * panels))
        return result if settled else beyond(fine, 4 * panels)

    return beyond(host(estimate(32))[1], 128)
