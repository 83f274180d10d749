"""Short quadrature rules that stand in for long weighted grids."""

import numpy as np

NEGLIGIBLE = 1e-16
"""A weight that is lost in the rounding error of a total of 1."""
EXHAUSTED = 1e-10
"""A new Lanczos vector shorter than this, in spans of the grid, is rounding error."""


def without_negligible(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that carry any weight, and their weights, which still sum to 1."""
    kept = weights > NEGLIGIBLE
    return points[kept], weights[kept] / weights[kept].sum()


def gauss_rule(points: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` nodes and weights that integrate smooth functions as the given ones do.

    It is Gaussian quadrature for that discrete measure, by Lanczos (Golub and Welsch, 1969).
    """
    if len(points) <= size:
        return points, weights
    basis = np.sqrt(weights)[None]
    while len(basis) < size:
        vector = (points - points.mean()) * basis[-1]
        for _ in range(2):  # Twice is enough to keep the basis orthogonal to rounding.
            vector = vector - (basis @ vector) @ basis
        norm = np.linalg.norm(vector)
        if norm <= EXHAUSTED * np.ptp(points) + 10 * NEGLIGIBLE:
            break
        basis = np.vstack([basis, vector / norm])
    nodes, vectors = np.linalg.eigh((basis * points) @ basis.T)
    return without_negligible(nodes, vectors[0] ** 2)
