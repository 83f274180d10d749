"""One body of code for arrays on the host and under a trace.

Concrete data is checked, sorted, padded and trimmed in NumPy, because each of those steps would
compile anew in JAX for every length. Under a trace the same code runs on `jax.numpy`. By
convention `xp` is whichever of the two applies.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from gpjx.core.types import Array, Flags, Numbers

T = TypeVar("T")

HOST_TYPES = (np.ndarray, float)
"""Most leaves are of these, and it is several times quicker to test for them than for JAX's."""
ALIGNMENT = 64
"""JAX takes a NumPy array without a copy only if it starts at a multiple of this many bytes."""


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer, whose value is not known."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_compiling() -> bool:
    """Whether operations are being recorded, as under `jit`, and not run, as under `grad` alone."""
    return is_traced(jnp.zeros(()))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if any leaf is a JAX array or a tracer, and otherwise `numpy`."""
    for leaf in jax.tree_util.tree_leaves(trees):
        if not isinstance(leaf, HOST_TYPES) and isinstance(leaf, jax.Array):
            return jnp
    return np


def host(tree: T) -> T:
    """The tree with its concrete JAX arrays as NumPy arrays. Tracers stay as they are."""
    return tree if namespace(tree) is np else jax.tree.map(_fetch, tree)


def _fetch(leaf: object) -> object:
    if isinstance(leaf, HOST_TYPES):
        return leaf
    is_concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return np.asarray(leaf) if is_concrete else leaf


def assign(array: Array, index: Array, values: Numbers | Flags) -> Array:
    """`array[index] = values`: in place on the host, and as a copy under a trace."""
    if namespace(array, index, values) is jnp:
        return jnp.asarray(array).at[index].set(values)
    array[index] = values
    return array


def pick(array: Array, index: Array) -> Array:
    """`array[..., index]`, even if only the index is traced."""
    return namespace(array, index).take(array, index, axis=-1)


def stack_columns(columns: Sequence[Array], length: int) -> Array:
    """Columns of that length as the rows of one array, the layout used throughout: (d, n)."""
    if not columns:
        return np.zeros((0, length))
    return np.array(columns) if namespace(columns) is np else jnp.stack(columns)


def aligned(shape: tuple[int, ...], dtype: npt.DTypeLike = np.float64) -> np.ndarray:
    """An empty array that JAX can take without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
