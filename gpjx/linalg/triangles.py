"""The triangle R of a QR factorisation: all that least squares needs to know of its columns."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.threads import in_threads
from gpjx.core.types import Array, Numbers
from gpjx.linalg.small import UNDERFLOW

Carry = TypeVar("Carry")

LONGEST_UNROLLED = 4
"""A traced loop of more steps than this compiles faster as a scan."""
CACHED_VALUES = 8192
"""A run of rows with this many values stays in the cache while LAPACK factorises it."""
RUNS_PER_TASK = 16
"""Enough work for one thread to make up for handing it over."""


def _scan(
    step: Callable[[Carry, int], tuple[Carry, Numbers]], carry: Carry, indices: np.ndarray
) -> tuple[Carry, Array]:
    """`lax.scan`, written out on the host or when it is short."""
    xp = namespace(carry)
    if xp is jnp and len(indices) > LONGEST_UNROLLED:
        return jax.lax.scan(step, carry, indices)  # type: ignore[arg-type]
    outputs = []
    for j in indices.tolist():
        carry, output = step(carry, j)
        outputs.append(output)
    return carry, xp.asarray(outputs)


def triangle(*pieces: Array, weights: Sequence[Numbers] = (1.0,)) -> Array:
    """R for k columns that are held as rows, in pieces of shape (k, ·).

    Modified Gram–Schmidt, whose R is as accurate as Householder's (Björck and Paige, 1992).
    Each piece has its `weights` in the inner product, which saves taking their square roots.
    """
    xp = namespace(pieces)
    columns = np.arange(len(pieces[0]))

    def eliminate(rest: list[Array], j: int) -> tuple[list[Array], Array]:
        """Take column j out of the later columns, and give row j of R."""
        by_piece = [Z @ (w * Z[j]) for Z, w in zip(rest, weights, strict=True)]
        products = sum(by_piece[1:], by_piece[0])
        is_empty = products[j] < UNDERFLOW
        squared_norm = xp.where(is_empty, 1.0, products[j])
        products = xp.where((columns < j) | is_empty, 0.0, products)
        slopes = products / squared_norm
        return [Z - slopes[:, None] * Z[j] for Z in rest], products / xp.sqrt(squared_norm)

    _, R = _scan(eliminate, list(pieces), columns)
    return R


def _lapack_triangle(rows: np.ndarray) -> np.ndarray:
    # Mode "r" gives the same, but spends a third of a small call on building its mask.
    transposed, _ = np.linalg.qr(rows, mode="raw")
    k = rows.shape[-1]
    return np.where(_is_upper(k), transposed[..., :k].swapaxes(-1, -2), 0.0)


@functools.cache
def _is_upper(k: int) -> np.ndarray:
    return np.tri(k, dtype=bool).T


def host_triangle(block: Callable[[slice], np.ndarray], n: int, k: int) -> np.ndarray:
    """R by LAPACK, for n rows that `block(rows)` gives with shape (·, k).

    Factorising runs of rows that fit the cache, and then their triangles, is the fast way.
    """
    run = max(CACHED_VALUES // k, 4 * k)  # Each run must be well taller than its triangle.
    task = RUNS_PER_TASK * run

    def reduce(rows: np.ndarray) -> np.ndarray:
        in_whole_runs = len(rows) // run * run
        if in_whole_runs > run:
            triangles = _lapack_triangle(rows[:in_whole_runs].reshape(-1, run, k))
            rows = np.concatenate([triangles.reshape(-1, k), rows[in_whole_runs:]])
        if len(rows) < k:
            rows = np.vstack([rows, np.zeros((k, k))])
        return _lapack_triangle(rows)

    if n <= run:
        return reduce(block(slice(None)))
    parts = in_threads(lambda start: reduce(block(slice(start, start + task))), range(0, n, task))
    return parts[0] if len(parts) == 1 else reduce(np.concatenate(parts))


def invert_triangle(R: Array) -> Array:
    """R⁻¹ by back substitution. Loading LAPACK for this would be a tenth of a cold start."""
    identity = namespace(R).eye(len(R))

    def substitute(inverse: Array, j: int) -> tuple[Array, int]:
        row = (identity[j] - (R[j, :, None] * inverse).sum(0)) / R[j, j]
        return inverse + identity[j, :, None] * row, j

    inverse, _ = _scan(substitute, 0 * R, np.arange(len(R))[::-1])
    return inverse
