"""The Cholesky factor U of a dense matrix V = UᵀU, held as strips of rows.

Strips turn nearly all the work into matrix products, which use every core of a CPU. From JAX
0.12, factorisations and triangular solves use one, and copy their matrix first.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from gpjx.arrays import Array, on_cpu


def _cuts(n: int) -> list[slice]:
    height = 8 * -(-n // (8 * min(max(n // 120, 1), 8)))
    return [slice(start, min(start + height, n)) for start in range(0, n, height)]


def _solve(corner: Array, B: Array, transpose: bool = False, right: bool = False) -> Array:
    """corner⁻¹B, or B corner⁻¹ if `right`. LAPACK reads by columns, hence the transposes."""
    return jax.lax.linalg.triangular_solve(
        corner.T, B.T, left_side=right, lower=True, transpose_a=transpose
    ).T


class Factor(NamedTuple):
    """Each strip is a triangular corner on the diagonal, and the rectangle beside it."""

    strips: list[tuple[Array, Array]]

    @classmethod
    def of(cls, rows: Callable[[slice], Array], n: int) -> Self:
        """`rows(here)` gives those rows of V, from their first diagonal entry to the right."""
        strips: list[tuple[Array, Array]] = []
        for here in _cuts(n) if on_cpu() and n > 1000 else [slice(0, n)]:
            V, height = rows(here), here.stop - here.start
            if strips:
                above = jnp.vstack([beside[:, here.start - n :] for _, beside in strips])
                # A product that has the transpose folded into it runs a third slower.
                V -= jax.lax.optimization_barrier(above[:, :height].T) @ above
            corner = jax.lax.linalg.cholesky(V[:, :height].T, symmetrize_input=False).T
            strips.append((corner, _solve(corner, V[:, height:], transpose=True)))
        return cls(strips)

    def diagonal(self) -> Array:
        return jnp.hstack([jnp.diagonal(corner) for corner, _ in self.strips])

    def forward(self, B: Array) -> Array:
        """B U⁻¹."""
        parts = []
        for corner, beside in self.strips:
            parts.append(_solve(corner, B[:, : len(corner)], right=True))
            B = B[:, len(corner) :] - parts[-1] @ beside
        return jnp.hstack(parts)

    def backward(self, B: Array) -> Array:
        """B U⁻ᵀ."""
        X = B[:, :0]
        for corner, beside in reversed(self.strips):
            B, rest = B[:, : -len(corner)], B[:, -len(corner) :] - X @ beside.T
            X = jnp.hstack([_solve(corner, rest, transpose=True, right=True), X])
        return X

    def inverse(self) -> Array:
        """V⁻¹, strip by strip from the last, in the ⅔ n³ operations of LAPACK's potri.

        Reference: Takahashi, Fagan and Chen (1973).
        """
        strips, (U, _) = self.strips, self.strips[0]
        if len(strips) == 1:  # Here strips save operations, on any device.
            strips = [(U[here, here], U[here, here.stop :]) for here in _cuts(len(U))]
        stop = n = sum(len(corner) for corner, _ in strips)
        inverse = jnp.zeros((n, n))
        for corner, beside in reversed(strips):
            start = stop - len(corner)
            root, slopes = _solve(corner, jnp.eye(len(corner))), _solve(corner, beside)
            strip = -slopes @ inverse[stop:, stop:]
            rows = jnp.hstack([root @ root.T - strip @ slopes.T, strip])
            inverse = inverse.at[start:stop, start:].set(rows).at[stop:, start:stop].set(strip.T)
            stop = start
        return inverse
