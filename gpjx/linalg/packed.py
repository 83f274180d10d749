"""A small matrix as one array, which compiles quickly whatever its size."""

import functools
import operator
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp

from gpjx.core.types import Array, Numbers
from gpjx.linalg.small import Batch, Matrix

ELEMENTWISE = 12
"""The longest inner dimension of a product that is written out, so that XLA can fuse it."""
MATRIX_AXES = (-2, -1)


@jax.tree_util.register_pytree_node_class
class Packed(Matrix):
    """A matrix held in an array of shape (*batch, height, width)."""

    def __init__(self, array: jax.Array, symmetric: bool = False) -> None:
        self.array = array
        self.symmetric = symmetric

    @classmethod
    def eye(cls, size: int) -> Self:
        return cls(jnp.eye(size))

    @classmethod
    def from_entries(cls, array: Array) -> Self:
        return cls(jnp.moveaxis(array, (0, 1), MATRIX_AXES))

    @classmethod
    def convert(cls, matrix: Matrix) -> Self:
        if isinstance(matrix, cls):
            return matrix
        batch = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(matrix)))
        return cls(cls.from_entries(matrix.entries(batch)).array, matrix.symmetric)

    def tree_flatten(self) -> tuple[list[jax.Array], bool]:
        return [self.array], self.symmetric

    @classmethod
    def tree_unflatten(cls, symmetric: bool, leaves: Sequence[jax.Array]) -> Self:
        return cls(leaves[0], symmetric)

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[-2], self.array.shape[-1]

    def __getitem__(self, index: tuple[int, int]) -> jax.Array:
        i, j = index
        return self.array[..., i, j]

    def __add__(self, other: Self) -> Self:
        return type(self)(self.array + other.array)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.array - other.array)

    def __mul__(self, factor: Numbers) -> Self:
        return type(self)(self.array * jnp.expand_dims(factor, MATRIX_AXES))

    def __matmul__(self, other: Self) -> Self:
        inner = self.shape[1]
        if inner > ELEMENTWISE:
            return type(self)(self.array @ other.array)
        outer_products = (self.column(j).array * other.row(j).array for j in range(inner))
        return type(self)(functools.reduce(operator.add, outer_products))

    @property
    def T(self) -> Self:
        return type(self)(jnp.swapaxes(self.array, *MATRIX_AXES))

    def row(self, i: int) -> Self:
        return type(self)(jax.lax.slice_in_dim(self.array, i, i + 1, axis=-2))

    def column(self, j: int) -> Self:
        return type(self)(jax.lax.slice_in_dim(self.array, j, j + 1, axis=-1))

    def symmetrised(self) -> Self:
        return type(self)(0.5 * (self.array + self.T.array), symmetric=True)

    def where(self, mask: Array, other: Self) -> Self:
        return type(self)(jnp.where(mask, other.array, self.array))

    def inner(self, other: Self) -> jax.Array:
        return jnp.sum(self.array * other.array, MATRIX_AXES)

    def filled(self, batch: Batch = ()) -> Self:
        return type(self)(jnp.broadcast_to(self.array, (*batch, *self.shape)), self.symmetric)

    def spread(self, batch: Batch) -> Self:
        return self.filled(batch)

    def entries(self, batch: Batch = ()) -> jax.Array:
        return jnp.moveaxis(self.filled(batch).array, MATRIX_AXES, (0, 1))
