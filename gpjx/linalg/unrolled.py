"""A small matrix as separate entries, whose zeros and ones vanish while JAX traces."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp

from gpjx.core.types import Array, Numbers
from gpjx.linalg.small import Batch, Matrix

Entry: TypeAlias = Callable[[int, int], Numbers]
"""Entry (i, j) of a matrix."""
Pattern: TypeAlias = tuple[tuple[float | None, ...], ...]
"""The structural entries of a matrix, with None in the place of each array."""


def _is_structure(entry: Numbers) -> bool:
    return type(entry) is float  # Not isinstance: a float64 is data.


def _is(entry: Numbers, value: float) -> bool:
    return type(entry) is float and entry == value


def _times(a: Numbers, b: Numbers) -> Numbers:
    if _is(a, 0.0) or _is(b, 0.0):
        return 0.0
    if _is(a, 1.0):
        return b
    return a if _is(b, 1.0) else a * b


def _plus(a: Numbers, b: Numbers) -> Numbers:
    if _is(a, 0.0):
        return b
    return a if _is(b, 0.0) else a + b


def _minus(a: Numbers, b: Numbers) -> Numbers:
    return a if _is(b, 0.0) else a - b


def _dot(a: Iterable[Numbers], b: Iterable[Numbers]) -> Numbers:
    return functools.reduce(_plus, map(_times, a, b))


@jax.tree_util.register_pytree_node_class
class Unrolled(Matrix):
    """A matrix given by its rows. Python floats are structure: 0.0 and 1.0 cost nothing."""

    def __init__(self, rows: Sequence[Sequence[Numbers]], symmetric: bool = False) -> None:
        self.rows = rows
        self.symmetric = symmetric

    @classmethod
    def of(cls, height: int, width: int, entry: Entry) -> Self:
        return cls([[entry(i, j) for j in range(width)] for i in range(height)])

    @classmethod
    def of_symmetric(cls, size: int, entry: Entry) -> Self:
        """A symmetric matrix. `entry` is asked only for the lower triangle."""
        lower = [[entry(i, j) for j in range(i + 1)] for i in range(size)]
        rows = [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
        return cls(rows, symmetric=True)

    @classmethod
    def zeros(cls, height: int, width: int) -> Self:
        return cls.of(height, width, lambda i, j: 0.0)

    @classmethod
    def eye(cls, size: int) -> Self:
        return cls.of(size, size, lambda i, j: float(i == j))

    @classmethod
    def block_diagonal(cls, blocks: Sequence["Unrolled"]) -> Self:
        width = sum(block.shape[1] for block in blocks)
        rows = []
        before = 0
        for block in blocks:
            after = width - before - block.shape[1]
            rows += [[*[0.0] * before, *row, *[0.0] * after] for row in block.rows]
            before += block.shape[1]
        return cls(rows)

    @classmethod
    def from_entries(cls, array: Array) -> Self:
        return cls.of(array.shape[0], array.shape[1], lambda i, j: array[i, j])

    @classmethod
    def convert(cls, matrix: Matrix) -> Self:
        if not isinstance(matrix, cls):
            raise TypeError("A packed matrix cannot be unrolled.")
        return matrix

    def tree_flatten(self) -> tuple[list[Numbers], tuple[Pattern, bool]]:
        rows = [row[: i + 1] if self.symmetric else row for i, row in enumerate(self.rows)]
        leaves = [entry for entry in chain(*rows) if not _is_structure(entry)]
        pattern = tuple(tuple(e if type(e) is float else None for e in row) for row in rows)
        return leaves, (pattern, self.symmetric)

    @classmethod
    def tree_unflatten(cls, structure: tuple[Pattern, bool], leaves: Sequence[Numbers]) -> Self:
        pattern, symmetric = structure
        arrays = iter(leaves)
        rows = [[next(arrays) if entry is None else entry for entry in row] for row in pattern]
        return cls.of_symmetric(len(rows), lambda i, j: rows[i][j]) if symmetric else cls(rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])

    def _like(self, entry: Entry) -> Self:
        return self.of(*self.shape, entry)

    def __getitem__(self, index: tuple[int, int]) -> Numbers:
        i, j = index
        return self.rows[i][j]

    def __add__(self, other: Self) -> Self:
        return self._like(lambda i, j: _plus(self[i, j], other[i, j]))

    def __sub__(self, other: Self) -> Self:
        return self._like(lambda i, j: _minus(self[i, j], other[i, j]))

    def __mul__(self, factor: Numbers) -> Self:
        return self._like(lambda i, j: _times(self[i, j], factor))

    def __matmul__(self, other: Self) -> Self:
        columns = other.T.rows
        return type(self)([[_dot(row, column) for column in columns] for row in self.rows])

    @property
    def T(self) -> Self:
        return type(self)(list(zip(*self.rows)))

    def row(self, i: int) -> Self:
        return type(self)([self.rows[i]])

    def column(self, j: int) -> Self:
        return type(self)([[row[j]] for row in self.rows])

    def kron(self, other: "Unrolled") -> Self:
        """The Kronecker product."""
        pairs = [(mine, theirs) for mine in self.rows for theirs in other.rows]
        return type(self)([[_times(a, b) for a in mine for b in theirs] for mine, theirs in pairs])

    def symmetrised(self) -> Self:
        return self.of_symmetric(self.shape[0], lambda i, j: self[i, j])

    def where(self, mask: Array, other: Self) -> Self:
        return self._like(lambda i, j: other[i, j] if mask[i, j] else self[i, j])

    def inner(self, other: Self) -> Numbers:
        return _dot(chain(*self.rows), chain(*other.rows))

    def filled(self, batch: Batch = ()) -> Self:
        full = self._like(lambda i, j: jnp.broadcast_to(jnp.asarray(self[i, j], float), batch))
        return full.symmetrised() if self.symmetric else full

    def spread(self, batch: Batch) -> Self:
        return jax.tree.map(lambda entry: jnp.broadcast_to(entry, batch), self)

    def entries(self, batch: Batch = ()) -> jax.Array:
        flat = list(chain(*self.filled(batch).rows))
        return jnp.stack(flat).reshape(*self.shape, *batch)
