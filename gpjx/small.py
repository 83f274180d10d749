"""Small matrices, batched over time steps, for state-space algebra.

XLA runs tiny matrices fastest as separate scalars, but that form takes long to compile for a
large state. `Unrolled` and `Packed` offer the same operations, so each formula is written once.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array

ELEMENTWISE = 12
"""The longest inner dimension of a product that is written out, not left to a library."""


def _is(entry: Array, value: float) -> bool:
    return type(entry) is float and entry == value


def _times(a: Array, b: Array) -> Array:
    if _is(a, 0.0) or _is(b, 0.0):
        return 0.0
    return b if _is(a, 1.0) else a if _is(b, 1.0) else a * b


def _plus(a: Array, b: Array) -> Array:
    return b if _is(a, 0.0) else a if _is(b, 0.0) else a + b


def _minus(a: Array, b: Array) -> Array:
    return a if _is(b, 0.0) else a - b


def _dot(a: Iterable[Array], b: Iterable[Array]) -> Array:
    return functools.reduce(_plus, map(_times, a, b))


@jax.tree_util.register_pytree_node_class
class Unrolled:
    """A matrix of separate entries. Python floats are structure: 0.0 and 1.0 cost nothing."""

    def __init__(self, rows: Sequence[Sequence[Array]], symmetric: bool = False) -> None:
        self.rows, self.symmetric = rows, symmetric
        self.shape = (len(rows), len(rows[0]))

    @classmethod
    def of(cls, height: int, width: int, entry: Callable[[int, int], Array]) -> Self:
        return cls([[entry(i, j) for j in range(width)] for i in range(height)])

    @classmethod
    def of_symmetric(cls, size: int, entry: Callable[[int, int], Array]) -> Self:
        lower = [[entry(i, j) for j in range(i + 1)] for i in range(size)]
        return cls([[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)], True)

    @classmethod
    def eye(cls, size: int) -> Self:
        return cls.of(size, size, lambda i, j: float(i == j))

    @classmethod
    def diagonal(cls, blocks: Sequence["Unrolled"]) -> Self:
        rows, before, width = [], 0, sum(block.shape[1] for block in blocks)
        for block in blocks:
            after = width - before - block.shape[1]
            rows += [[0.0] * before + list(row) + [0.0] * after for row in block.rows]
            before += block.shape[1]
        return cls(rows)

    def tree_flatten(self) -> tuple[list[Array], Any]:
        rows = [row[: i + 1] if self.symmetric else row for i, row in enumerate(self.rows)]
        pattern = tuple(tuple(e if type(e) is float else None for e in row) for row in rows)
        return [e for row in rows for e in row if type(e) is not float], (pattern, self.symmetric)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Sequence[Array]) -> Self:
        (pattern, symmetric), rest = structure, iter(leaves)
        rows = [[next(rest) if e is None else e for e in row] for row in pattern]
        return cls.of_symmetric(len(rows), lambda i, j: rows[i][j]) if symmetric else cls(rows)

    def _map(self, function: Callable[[int, int], Array]) -> Self:
        return self.of(*self.shape, function)

    def __getitem__(self, index: tuple[int, int]) -> Array:
        return self.rows[index[0]][index[1]]

    def __add__(self, other: Any) -> Self:
        return self._map(lambda i, j: _plus(self[i, j], other[i, j]))

    def __sub__(self, other: Any) -> Self:
        return self._map(lambda i, j: _minus(self[i, j], other[i, j]))

    def __mul__(self, factor: Array) -> Self:
        return self._map(lambda i, j: _times(self[i, j], factor))

    def __matmul__(self, other: Any) -> Self:
        columns = list(zip(*other.rows))
        return type(self)([[_dot(row, column) for column in columns] for row in self.rows])

    @property
    def T(self) -> Self:
        return type(self)(list(zip(*self.rows)))

    def row(self, i: int) -> Self:
        return type(self)([self.rows[i]])

    def column(self, j: int) -> Self:
        return type(self)([[row[j]] for row in self.rows])

    def kron(self, other: "Unrolled") -> Self:
        return type(self)(
            [
                [_times(a, b) for a in mine for b in theirs]
                for mine in self.rows
                for theirs in other.rows
            ]
        )

    def symmetrised(self) -> Self:
        return self.of_symmetric(self.shape[0], lambda i, j: self[i, j])

    def where(self, mask: np.ndarray, other: Any) -> Self:
        """Take `other` where the constant `mask` holds."""
        return self._map(lambda i, j: other[i, j] if mask[i, j] else self[i, j])

    def inner(self, other: Any) -> Array:
        return _dot(chain(*self.rows), chain(*other.rows))

    def filled(self, batch: tuple[int, ...] = ()) -> Self:
        """With every entry an array, as the state of a loop must be."""
        full = self._map(lambda i, j: jnp.broadcast_to(jnp.asarray(self[i, j], float), batch))
        return full.symmetrised() if self.symmetric else full

    def spread(self, batch: tuple[int, ...]) -> Self:
        """With every entry that is not structure an array, as the input of a loop must be."""
        return jax.tree.map(lambda entry: jnp.broadcast_to(entry, batch), self)

    def entries(self, batch: tuple[int, ...] = ()) -> Array:
        """As an array of shape (height, width, *batch)."""
        flat = [entry for row in self.filled(batch).rows for entry in row]
        return jnp.stack(flat).reshape(*self.shape, *batch)

    @classmethod
    def from_entries(cls, array: Array) -> Self:
        return cls.of(array.shape[0], array.shape[1], lambda i, j: array[i, j])

    @classmethod
    def convert(cls, matrix: "Unrolled") -> "Unrolled":
        return matrix


@jax.tree_util.register_pytree_node_class
class Packed:
    """A matrix held in one array of shape (*batch, height, width)."""

    def __init__(self, array: Array, symmetric: bool = False) -> None:
        self.array, self.symmetric = array, symmetric

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[-2:]

    @classmethod
    def eye(cls, size: int) -> Self:
        return cls(jnp.eye(size))

    def tree_flatten(self) -> tuple[list[Array], bool]:
        return [self.array], self.symmetric

    @classmethod
    def tree_unflatten(cls, symmetric: bool, leaves: Sequence[Array]) -> Self:
        return cls(leaves[0], symmetric)

    def __getitem__(self, index: tuple[int, int]) -> Array:
        return self.array[..., index[0], index[1]]

    def __add__(self, other: Any) -> Self:
        return type(self)(self.array + other.array)

    def __sub__(self, other: Any) -> Self:
        return type(self)(self.array - other.array)

    def __mul__(self, factor: Array) -> Self:
        return type(self)(self.array * jnp.expand_dims(factor, (-1, -2)))

    def __matmul__(self, other: Any) -> Self:
        if self.shape[1] > ELEMENTWISE:
            return type(self)(self.array @ other.array)
        terms = (self.column(j).array * other.row(j).array for j in range(self.shape[1]))
        return type(self)(functools.reduce(operator.add, terms))

    @property
    def T(self) -> Self:
        return type(self)(jnp.swapaxes(self.array, -1, -2))

    def row(self, i: int) -> Self:
        return type(self)(jax.lax.slice_in_dim(self.array, i, i + 1, axis=-2))

    def column(self, j: int) -> Self:
        return type(self)(jax.lax.slice_in_dim(self.array, j, j + 1, axis=-1))

    def symmetrised(self) -> Self:
        return type(self)(0.5 * (self.array + self.T.array), True)

    def where(self, mask: np.ndarray, other: Any) -> Self:
        return type(self)(jnp.where(mask, other.array, self.array))

    def inner(self, other: Any) -> Array:
        return jnp.sum(self.array * other.array, (-1, -2))

    def filled(self, batch: tuple[int, ...] = ()) -> Self:
        return type(self)(jnp.broadcast_to(self.array, (*batch, *self.shape)), self.symmetric)

    spread = filled

    def entries(self, batch: tuple[int, ...] = ()) -> Array:
        return jnp.moveaxis(self.filled(batch).array, (-2, -1), (0, 1))

    @classmethod
    def from_entries(cls, array: Array) -> Self:
        return cls(jnp.moveaxis(array, (0, 1), (-2, -1)))

    @classmethod
    def convert(cls, matrix: Any) -> Self:
        if isinstance(matrix, cls):
            return matrix
        batch = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(matrix)))
        return cls(cls.from_entries(matrix.entries(batch)).array, matrix.symmetric)


Matrix: TypeAlias = Any
"""`Unrolled` or `Packed`. The two do not mix in one expression."""


def _pivot(S: Matrix, original: Matrix, j: int, floor: float) -> tuple[Array, Array]:
    """Pivot j, or 1 if it is rounding error, and whether it counts."""
    counts = S[j, j] > floor * original[j, j] + 1e-290
    return jnp.where(counts, S[j, j], 1.0), counts


def divide(B: Matrix, S: Matrix) -> Matrix:
    """B S⁻¹ for a covariance S, by elimination. Directions with no variance get no weight."""
    original, size = S, S.shape[0]
    basis = S.eye(size)  # Row j is the part of state j that the earlier states do not explain.
    quotient = B * 0.0
    for j in range(size):
        pivot, counts = _pivot(S, original, j, 1e-13)
        weight, direction = counts / pivot, basis.row(j)
        quotient = quotient + (B @ direction.T * weight) @ direction
        later = S.column(j) * weight
        later = later.where(np.arange(size)[:, None] <= j, later * 0.0)
        basis, S = basis - later @ direction, S - later @ S.row(j)
    return quotient


def correlate(S: Matrix, normals: Array) -> Array:
    """L z for the Cholesky factor L of a covariance S, which may be singular.

    `normals` has shape (size, *batch, count), and so has the result.
    """
    original, total = S, 0.0
    batch = normals[0].shape[:-1]
    for j in range(S.shape[0]):
        pivot, counts = _pivot(S, original, j, 1e-14)
        column = S.column(j) * (counts * jax.lax.rsqrt(pivot))
        total += column.entries(batch)[:, 0, ..., None] * normals[j]
        S = S - column @ column.T
    return total
