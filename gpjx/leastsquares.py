"""The algebra of a flat prior, shared by linear regression and the GP's trend.

Everything follows from the triangle R with RᵀR = ZᵀV⁻¹Z, for the columns Z = [H, y].
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, in_threads, namespace

COLLINEAR = 1e-13
"""Scaled to unit columns, collinear designs stay below 3e-15, and NIST's Filip reaches 2e-10."""


def _loop(step: Callable[[Any, Array], Any], carry: Any, indices: np.ndarray) -> tuple[Any, Array]:
    """`lax.scan`, written out on the host or when it is short."""
    if (xp := namespace(carry)) is jnp and len(indices) > 4:
        return jax.lax.scan(step, carry, indices)
    outputs = []
    for j in indices.tolist():
        carry, output = step(carry, j)
        outputs.append(output)
    return carry, xp.asarray(outputs)


def triangle(*pieces: Array, weights: Sequence[Array] = (1.0,)) -> Array:
    """R of the QR factorisation of columns held as rows, in pieces of shape (k, ·).

    Modified Gram–Schmidt, whose R is as accurate as Householder's (Björck and Paige, 1992).
    Each piece has its `weights` in the inner product, which saves taking their square roots.
    """
    xp, columns = namespace(pieces), np.arange(len(pieces[0]))

    def eliminate(pieces: Sequence[Array], j: Array) -> tuple[Sequence[Array], Array]:
        products: Array = sum(Z @ (w * Z[j]) for Z, w in zip(pieces, weights, strict=True))
        empty = products[j] < 1e-290
        square = xp.where(empty, 1.0, products[j])
        products = xp.where((columns < j) | empty, 0.0, products)
        rest = [piece - (products / square)[:, None] * piece[j] for piece in pieces]
        return rest, products / xp.sqrt(square)

    return _loop(eliminate, list(pieces), columns)[1]


def host_triangle(block: Callable[[slice], np.ndarray], n: int, k: int) -> np.ndarray:
    """The same by LAPACK, for n rows that `block(rows)` gives with shape (·, k).

    Factorising runs of rows that fit the cache, and then their triangles, is the fast way.
    """
    run = max(8192 // k, 4 * k)

    def reduce(rows: Array) -> Array:
        if (whole := len(rows) // run * run) > run:
            triangles: Array = np.linalg.qr(rows[:whole].reshape(-1, run, k), "r")
            rows = np.concatenate([triangles.reshape(-1, k), rows[whole:]])
        return np.linalg.qr(rows if len(rows) >= k else np.vstack([rows, np.zeros((k, k))]), "r")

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
        sizes = null * np.maximum(np.linalg.norm(scaled, axis=0), COLLINEAR)
        shares = (sizes / sizes.max(1, keepdims=True)).max(0)
        involved = [name for name, share in zip(names, shares) if share > 0.01]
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
    """By back substitution. Loading LAPACK for this would be a tenth of a cold start."""
    identity = namespace(R).eye(len(R))

    def substitute(inverse: Array, j: Array) -> tuple[Array, Array]:
        row = (identity[j] - (R[j, :, None] * inverse).sum(0)) / R[j, j]
        return inverse + identity[j, :, None] * row, j

    return _loop(substitute, 0 * R, np.arange(len(R))[::-1])[0]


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
        """For h of shape (p, m): the mean of hᵀβ, and its loadings on p standard normals."""
        return self.estimate @ columns, self.root.T @ columns
