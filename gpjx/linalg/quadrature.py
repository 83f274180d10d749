"""Integrals by Gauss–Legendre panels that avoid a function's kinks, refined until they settle."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.checks import require
from gpjx.core.types import Array, Scalar

NODES = 8
"""In each panel. The rule is then exact for the polynomial kernels, whose degree is under 16."""
FEWEST_PANELS = 32
MOST_PANELS = 2048
"""A double integral costs the square of the panels, so more would take many seconds."""
REFINEMENT = 4
"""The growth in panels from one estimate to the next. Each number of panels compiles anew."""
TOLERANCE = 1e-8
"""The change between estimates, relative to an integral's natural size, that counts as settled."""

UNSETTLED = (
    "The integral did not settle: the range spans thousands of lengthscales, or the function "
    "has jumps. Integrate over shorter ranges, or use a kernel with an O(n) form."
)


class Panels(NamedTuple):
    """Where each panel starts, and its nodes and weights along a last axis."""

    start: Array
    nodes: Array
    weights: Array

    @classmethod
    def between(cls, low: Array, high: Array) -> "Panels":
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        half = (high - low)[..., None] / 2
        return cls(low, low[..., None] + half * (nodes + 1), half * weights)


def kernel_integrals(
    k: Callable[[Array, Array], Array],
    a: Scalar,
    b: Scalar,
    x: Array,
    panels: int,
    kinks: Sequence[Array],
) -> tuple[jax.Array, jax.Array]:
    """∫ k(u, x) du at each x, and ∫∫ k(u, v) du dv, over [a, b].

    k may have a kink on its diagonal, and wherever either point is one of `kinks`.
    """

    def cut_at(*points: Array) -> Panels:
        edges = jnp.concatenate([jnp.linspace(a, b, panels + 1), *points])
        edges = jnp.sort(jnp.clip(edges, a, b))
        return Panels.between(edges[:-1], edges[1:])

    whole = cut_at(*kinks)

    def add_single(total: jax.Array, panel: Panels) -> tuple[jax.Array, None]:
        return total + panel.weights @ k(panel.nodes[:, None], x[None]), None

    def add_double(total: jax.Array, panel: Panels) -> tuple[jax.Array, None]:
        # Twice the triangle v < u: all earlier panels, and this one up to each u.
        u = panel.nodes[:, None]
        earlier_weights = jnp.where(whole.nodes < panel.start, whole.weights, 0.0).ravel()
        earlier = k(u, whole.nodes.reshape(1, -1)) @ earlier_weights
        own = Panels.between(panel.start, panel.nodes)
        within = (k(u, own.nodes) * own.weights).sum(1)
        return total + 2 * panel.weights @ (earlier + within), None

    single, _ = jax.lax.scan(jax.checkpoint(add_single), jnp.zeros_like(x), cut_at(*kinks, x))
    double, _ = jax.lax.scan(jax.checkpoint(add_double), jnp.zeros(()), whole)
    return single, double


class Estimate(NamedTuple):
    """A result from some number of panels, the integrals behind it, and their natural sizes."""

    result: Array
    integrals: Array
    sizes: Array


def refine(estimate: Callable[[int], Estimate]) -> Array:
    """The result of `estimate(panels)`, with as many panels as its integrals need to settle."""

    def improve(coarse: Estimate, panels: int) -> Array:
        fine = host(estimate(panels))
        change = namespace(fine, coarse).abs(fine.integrals - coarse.integrals)
        is_settled = (change <= TOLERANCE * fine.sizes).all()
        if panels == MOST_PANELS:
            return fine.result * require(is_settled, UNSETTLED)

        def go_on() -> Array:
            return improve(fine, REFINEMENT * panels)

        if is_traced(is_settled):
            return jax.lax.cond(is_settled, lambda: fine.result, go_on)
        return fine.result if is_settled else go_on()

    return improve(host(estimate(FEWEST_PANELS)), REFINEMENT * FEWEST_PANELS)
