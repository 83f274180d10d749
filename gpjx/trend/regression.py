"""The algebra of a flat prior on β.

Everything follows from the triangle R with RᵀR = ZᵀV⁻¹Z, for the columns Z = [H, y].
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gpjx.core.types import Array
from gpjx.linalg.triangles import invert_triangle

COLLINEAR = 1e-13
"""Scaled to unit columns, collinear designs stay below 3e-15, and NIST's Filip reaches 2e-10."""
INVOLVED = 0.01
"""A column with a smaller share in a dependence is there by rounding error, and is not named."""


class Regression(NamedTuple):
    """Generalised least squares: β ~ N(estimate, root rootᵀ), and the residual sum of squares."""

    estimate: Array
    root: Array
    rss: Array

    @classmethod
    def of(cls, R: Array) -> Self:
        root = invert_triangle(R[:-1, :-1])
        return cls(estimate=root @ R[:-1, -1], root=root, rss=R[-1, -1] ** 2)

    def apply(self, columns: Array) -> tuple[Array, Array]:
        """For h of shape (p, m): the mean of hᵀβ, and its loadings on p standard normals."""
        return self.estimate @ columns, self.root.T @ columns


def check_count(n: int, p: int) -> None:
    if n <= p:
        raise ValueError(
            f"There must be more observations than coefficients with a flat prior, but n = {n} "
            f"and p = {p}. Add data, or use fewer columns or a lower trend."
        )


def check_rank(R: np.ndarray, sizes: np.ndarray, names: Sequence[str]) -> None:
    """Refuse columns of those `sizes` that do not determine their coefficients, and name them."""
    p = len(names)
    if not p:
        return
    scaled = R[:p, :p] / np.where(sizes > 0, sizes, 1.0)
    _, singular_values, directions = np.linalg.svd(scaled)
    dependences = np.abs(directions[singular_values < COLLINEAR])
    if not len(dependences):
        return
    parts = dependences * np.maximum(np.linalg.norm(scaled, axis=0), COLLINEAR)
    shares = (parts / parts.max(axis=1, keepdims=True)).max(axis=0)
    involved = [name for name, share in zip(names, shares) if share > INVOLVED]
    raise ValueError(
        f"The design is collinear: it has rank {p - len(dependences)} with {p} columns. Among "
        f"{involved}, some are constant, zero, or combinations of the others. "
        f"Drop {len(dependences)} of them."
    )
