"""Small matrices, batched over time steps, for state-space algebra.

XLA runs tiny matrices fastest as separate scalars, but that form takes long to compile for a
large state. `Unrolled` and `Packed` offer the same operations, so each formula is written once.
"""

import abc
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array, Flags, Numbers

Batch = tuple[int, ...]

UNDERFLOW = 1e-290
"""A variance below this has no inverse that is safe to multiply by."""


class Matrix(abc.ABC):
    """A small matrix whose entries are arrays of one batch shape. Forms do not mix."""

    symmetric: bool
    """Whether it is known to be symmetric, as after `symmetrised`."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @classmethod
    @abc.abstractmethod
    def eye(cls, size: int) -> Self: ...

    @classmethod
    @abc.abstractmethod
    def from_entries(cls, array: Array) -> Self:
        """From an array of shape (height, width, *batch)."""

    @classmethod
    @abc.abstractmethod
    def convert(cls, matrix: "Matrix") -> Self:
        """An unrolled matrix, or one of this form, in this form."""

    @abc.abstractmethod
    def entries(self, batch: Batch = ()) -> jax.Array:
        """As an array of shape (height, width, *batch)."""

    @abc.abstractmethod
    def __getitem__(self, index: tuple[int, int]) -> Numbers: ...

    @abc.abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abc.abstractmethod
    def __sub__(self, other: Self) -> Self: ...

    @abc.abstractmethod
    def __mul__(self, factor: Numbers) -> Self: ...

    @abc.abstractmethod
    def __matmul__(self, other: Self) -> Self: ...

    @property
    @abc.abstractmethod
    def T(self) -> Self: ...

    @abc.abstractmethod
    def row(self, i: int) -> Self: ...

    @abc.abstractmethod
    def column(self, j: int) -> Self: ...

    @abc.abstractmethod
    def symmetrised(self) -> Self:
        """Exactly symmetric, for a matrix that is so but for rounding."""

    @abc.abstractmethod
    def where(self, mask: Array, other: Self) -> Self:
        """With the entries of `other` where `mask` holds."""

    @abc.abstractmethod
    def inner(self, other: Self) -> Numbers:
        """The sum of the products of corresponding entries."""

    @abc.abstractmethod
    def filled(self, batch: Batch = ()) -> Self:
        """With every entry an array of that shape, as the state of a loop must be."""

    @abc.abstractmethod
    def spread(self, batch: Batch) -> Self:
        """The same, but keeping any structural zeros and ones, as the input of a loop may."""


def _pivot(S: Matrix, original: Matrix, j: int, floor: float) -> tuple[jax.Array, Flags]:
    """Pivot j, and whether it counts. One under `floor` of its first size is 1, and does not."""
    counts = S[j, j] > floor * original[j, j] + UNDERFLOW
    return jnp.where(counts, S[j, j], 1.0), counts


def divide(B: Matrix, covariance: Matrix) -> Matrix:
    """B S⁻¹ for a covariance S, by elimination. Directions with no variance get no weight."""
    S = covariance
    size = S.shape[0]
    basis = S.eye(size)  # Row j is the part of state j that the earlier states do not explain.
    quotient = B * 0.0
    for j in range(size):
        pivot, counts = _pivot(S, covariance, j, floor=1e-13)
        weight = counts / pivot
        direction = basis.row(j)
        quotient = quotient + (B @ direction.T * weight) @ direction

        slopes = S.column(j) * weight
        is_done = np.arange(size)[:, None] <= j
        slopes = slopes.where(is_done, slopes * 0.0)
        basis = basis - slopes @ direction
        S = S - slopes @ S.row(j)
    return quotient


def correlate(covariance: Matrix, normals: jax.Array) -> jax.Array:
    """L z for the Cholesky factor L of a covariance, which may be singular.

    `normals` has shape (size, *batch, count), and so has the result.
    """
    S = covariance
    batch = normals.shape[1:-1]
    total = jnp.zeros(())
    for j in range(S.shape[0]):
        pivot, counts = _pivot(S, covariance, j, floor=1e-14)
        column = S.column(j) * (counts * jax.lax.rsqrt(pivot))
        total += column.entries(batch)[:, 0, ..., None] * normals[j]
        S = S - column @ column.T
    return total
