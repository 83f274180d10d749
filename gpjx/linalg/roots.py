"""The symmetric square root of a covariance matrix, which may be singular."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from gpjx.core.arrays import namespace
from gpjx.core.types import Array

NEGLIGIBLE_ROOT = 1e-7
"""Relative to the largest. It is the square root of an eigenvalue's rounding error."""


class _Spectrum(NamedTuple):
    """The square roots of a matrix's eigenvalues, smallest first, and its eigenvectors."""

    roots: Array
    vectors: Array

    @classmethod
    def of(cls, matrix: Array) -> "_Spectrum":
        xp = namespace(matrix)
        values, vectors = xp.linalg.eigh(matrix)
        return cls(xp.sqrt(xp.maximum(values, 0.0)), vectors)

    def matrix_root(self) -> Array:
        return (self.vectors * self.roots) @ self.vectors.T


def square_root(matrix: Array) -> Array:
    """The symmetric S with S S = `matrix`. Negative eigenvalues count as rounding error."""
    if isinstance(matrix, jax.Array):
        return _traced_root(matrix)
    return _Spectrum.of(matrix).matrix_root()


@jax.custom_jvp
def _traced_root(matrix: Array) -> Array:
    return _Spectrum.of(matrix).matrix_root()


@_traced_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Differentiating eigh itself fails at the repeated eigenvalues that covariances have.
    # This solves S dS + dS S = dM in the eigenbasis instead.
    spectrum = _Spectrum.of(primals[0])
    roots, V = spectrum
    sums = roots + roots[:, None]
    weights = jnp.where(sums > NEGLIGIBLE_ROOT * roots[-1], 1 / sums, 0.0)
    return spectrum.matrix_root(), V @ (weights * (V.T @ tangents[0] @ V)) @ V.T
