"""The algebra of a flat prior, shared by linear regression and the GP's trend.

Everything follows from the triangle R with RᵀR = ZᵀV⁻¹Z, for the columns Z = [H, y].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, in_threads

COLLINEAR = 1e-13
"""Scaled to unit columns, collinear designs stay below 3e-15, and NIST's Filip reaches 2e-10."""


def triangle(*pieces: Array) -> Array:
    """R of the QR factorisation of columns held as rows, in pieces of shape (k, ·).

    Modified Gram–Schmidt, whose R is as accurate as Householder's (Björck and Paige, 1992).
    """
    k = len(pieces[0])

    def eliminate(pieces: Sequence[Array], j: Array) -> tuple[Sequence[Array], Array]:
        products = sum((piece * piece[j]).sum(1) for piece in pieces)
        empty = products[j] < 1e-290
        square = jnp.where(empty, 1.0, products[j])
        products = jnp.where((np.arange(k) < j) | empty, 0.0, products)
        rest = [piece - (products / square)[:, None] * piece[j] for piece in pieces]
        return rest, products * jax.lax.rsqrt(square)

    if k > 4:
        return jax.lax.scan(eliminate, list(pieces), jnp.arange(k))[1]
    rows, rest = [], list(pieces)
    for j in range(k):
        rest, row = eliminate(rest, j)  # type: ignore[assignment]
        rows.append(row)
    return jnp.stack(rows)


def host_triangle(block: Callable[[slice], np.ndarray], n: int, k: int) -> np.ndarray:
    """The same by LAPACK, for n rows that `block(rows)` gives with shape (·, k).

    Factorising runs of rows that fit the cache, and then their triangles, is the fast way.
    """
    run = max(8192 // k, 4 * k)

    def reduce(rows: np.ndarray) -> np.ndarray:
        whole = len(rows) // run * run
        triangles = np.linalg.qr(rows[:whole].reshape(-1, run, k), "r").reshape(-1, k)
        return np.linalg.qr(np.concatenate([triangles, rows[whole:], np.zeros((k, k))]), "r")

    starts = range(0, n, 16 * run)
    parts = in_threads(lambda start: reduce(block(slice(start, start + 16 * run))), starts)
    return parts[0] if len(parts) == 1 else reduce(np.concatenate(parts))


def check_design(R: np.ndarray, norms: np.ndarray, names: Sequence[str], n: int) -> None:
    """Refuse a design that does not determine its coefficients. `norms` are its columns' own."""
    check_count(n, len(names))
    if not names:
        return
    scaled = R[: len(names), : len(names)] / np.where(norms > 0, norms, 1.0)
    _, singular, directions = np.linalg.svd(scaled)
    null = np.abs(directions[singular < COLLINEAR])
    if len(null):
        involved = [name for name, w in zip(names, null.max(0)) if w > 1e-6]
        raise ValueError(
            f"The design is collinear: it has rank {len(names) - len(null)} with {len(names)} "
            f"columns. Among {involved}, some are constant, zero, or combinations of the others. "
            f"Drop {len(null)} of them."
        )


def check_count(n: int, p: int) -> None:
    if n <= p:
        raise ValueError(
            f"There must be more observations than coefficients with a flat prior, but n = {n} "
            f"and p = {p}. Add data, or use fewer columns or a lower trend."
        )


def _invert(R: Array) -> Array:
    if not isinstance(R, jax.Array):
        return np.linalg.inv(R)
    # Back substitution by hand: loading LAPACK would be a tenth of a cold start.
    identity = jnp.eye(len(R))

    def substitute(inverse: Array, j: Array) -> tuple[Array, None]:
        row = (identity[j] - (R[j, :, None] * inverse).sum(0)) / R[j, j]
        return inverse + identity[j, :, None] * row, None

    steps = jnp.arange(len(R))
    return (
        jax.lax.scan(substitute, 0 * R, steps, reverse=True, unroll=len(R) < 4)[0] if len(R) else R
    )


class Regression(NamedTuple):
    """Generalised least squares: β ~ N(estimate, root rootᵀ), and the residual sum of squares."""

    estimate: Array
    root: Array
    rss: Array

    @classmethod
    def of(cls, R: Array) -> "Regression":
        root = _invert(R[:-1, :-1])
        return cls(root @ R[:-1, -1], root, R[-1, -1] ** 2)

    def apply(self, columns: Array) -> tuple[Array, Array]:
        """For columns h of shape (p, m): the mean of hᵀβ, and its loadings on p standard normals."""
        return self.estimate @ columns, self.root.T @ columns
