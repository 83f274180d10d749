"""The Cholesky factor U of a dense matrix V = UᵀU, held as strips of rows.

Strips turn nearly all the work into matrix products, which use every core of a CPU. From JAX
0.12, factorisations and triangular solves use one, and copy their matrix first.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from gpjx.core.devices import on_cpu
from gpjx.core.sizes import ceiling_division, round_up
from gpjx.core.types import Array

LARGEST_WHOLE = 1000
"""Up to this many rows, one call of LAPACK factorises faster than strips do."""
LEAST_HEIGHT = 120
"""Products of thinner strips run well below the machine's speed."""
MOST_STRIPS = 8
"""Each strip compiles on its own, and more would save little work."""
VECTOR = 8
"""Heights are multiples of the floats in a vector register."""


class Strip(NamedTuple):
    """Some rows of U: a triangle on the diagonal, and the rectangle to its right."""

    corner: jax.Array
    beside: jax.Array


def _cuts(n: int) -> list[slice]:
    count = min(max(n // LEAST_HEIGHT, 1), MOST_STRIPS)
    height = round_up(ceiling_division(n, count), VECTOR)
    return [slice(start, min(start + height, n)) for start in range(0, n, height)]


def _solve(corner: Array, B: Array, transpose: bool = False, right: bool = False) -> jax.Array:
    """corner⁻¹B, or B corner⁻¹ if `right`. LAPACK reads by columns, hence the transposes."""
    return jax.lax.linalg.triangular_solve(
        corner.T, B.T, left_side=right, lower=True, transpose_a=transpose
    ).T


class Factor(NamedTuple):
    """U, from its first rows to its last."""

    strips: list[Strip]

    @classmethod
    def of(cls, rows: Callable[[slice], jax.Array], n: int) -> Self:
        """Factorise V. `rows(here)` gives those rows, from their first diagonal entry onwards."""
        cuts = _cuts(n) if on_cpu() and n > LARGEST_WHOLE else [slice(0, n)]
        strips: list[Strip] = []
        for here in cuts:
            V = rows(here)
            height = here.stop - here.start
            if strips:
                above = jnp.vstack([strip.beside[:, here.start - n :] for strip in strips])
                # A product that has the transpose folded into it runs a third slower.
                V -= jax.lax.optimization_barrier(above[:, :height].T) @ above
            corner = jax.lax.linalg.cholesky(V[:, :height].T, symmetrize_input=False).T
            strips.append(Strip(corner, _solve(corner, V[:, height:], transpose=True)))
        return cls(strips)

    def diagonal(self) -> jax.Array:
        return jnp.hstack([jnp.diagonal(strip.corner) for strip in self.strips])

    def forward(self, B: Array) -> jax.Array:
        """B U⁻¹."""
        parts = []
        for corner, beside in self.strips:
            height = len(corner)
            parts.append(_solve(corner, B[:, :height], right=True))
            B = B[:, height:] - parts[-1] @ beside
        return jnp.hstack(parts)

    def backward(self, B: Array) -> jax.Array:
        """B U⁻ᵀ."""
        solved = jnp.zeros((len(B), 0))
        for corner, beside in reversed(self.strips):
            height = len(corner)
            last = B[:, -height:] - solved @ beside.T
            solved = jnp.hstack([_solve(corner, last, transpose=True, right=True), solved])
            B = B[:, :-height]
        return solved

    def inverse(self) -> jax.Array:
        """V⁻¹, strip by strip from the last, in the ⅔ n³ operations of LAPACK's potri.

        Reference: Takahashi, Fagan and Chen (1973).
        """
        strips = self.strips
        if len(strips) == 1:  # Here strips save operations, on any device.
            U = strips[0].corner
            strips = [Strip(U[here, here], U[here, here.stop :]) for here in _cuts(len(U))]
        n = sum(len(strip.corner) for strip in strips)
        inverse = jnp.zeros((n, n))
        stop = n
        for corner, beside in reversed(strips):
            start = stop - len(corner)
            root = _solve(corner, jnp.eye(len(corner)))
            slopes = _solve(corner, beside)
            off_diagonal = -slopes @ inverse[stop:, stop:]
            on_diagonal = root @ root.T - off_diagonal @ slopes.T
            inverse = inverse.at[start:stop, start:].set(jnp.hstack([on_diagonal, off_diagonal]))
            inverse = inverse.at[stop:, start:stop].set(off_diagonal.T)
            stop = start
        return inverse
