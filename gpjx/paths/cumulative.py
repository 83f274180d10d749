"""Brownian motion is a cumulative sum of independent normal increments:

    B = jax.lax.cumsum(jnp.sqrt(steps) * normals, axis=1)

Its integral is a second cumulative sum. Over a step δ it gains δ times the B before the step,
plus a noise of variance δ³/3 whose covariance with B's own increment is δ²/2. So a path is exact
on any grid, takes O(N) work, and has no loop over time: it suits a CPU and a GPU alike.

This file is that idea. `slabs.py` only decides which part of which path is made where.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array
from gpjx.kernels.markov import taylor_term
from gpjx.kernels.wiener import unit_time_covariance

RUN = 8
"""Values that are summed by one vector instruction. Steps come in multiples of it."""


def cumulative_sum(increments: Array) -> jax.Array:
    """`jax.lax.cumsum` along rows. Summing within runs first leaves it an eighth of the work."""
    runs = increments.reshape(len(increments), -1, RUN)
    within_run = jnp.matmul(runs, jnp.tri(RUN, dtype=runs.dtype).T, precision="highest")
    previous_total = jnp.pad(within_run[:, :-1, -1:], ((0, 0), (1, 0), (0, 0)))
    before_run = jax.lax.cumsum(previous_total, axis=1)
    return (before_run + within_run).reshape(increments.shape)


def advance(
    state: jax.Array, steps: Array, normals: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Continue Brownian motion and its integrals over some steps.

    Args:
        state: Shape (order + 1, paths). `state[k]` is the k-fold integral before the steps.
        steps: Their lengths, with shape (N,).
        normals: For each row of `state`, deviates of shape (paths, N). With only the first, the
            integrals get no noise of their own, which is the ReLU approximation.

    Returns:
        The state after the steps, and the last integral at each step, with shape (paths, N).
    """
    levels = range(len(state))
    # Row k mixes the deviates into the noise of the k-fold integral over a step of length 1.
    mixing = np.linalg.cholesky([[unit_time_covariance(a, b) for a in levels] for b in levels])
    # The square root has no derivative at a step of length zero.
    root_steps = jnp.sqrt(jnp.where(steps == 0, 1, steps)) * (steps != 0)

    before_each_step: list[jax.Array] = []
    ends = []
    for k in levels:
        parts = [taylor_term(steps, k - j) * lower for j, lower in enumerate(before_each_step)]
        if k < len(normals):
            noise = sum(float(weight) * z for weight, z in zip(mixing[k, : k + 1], normals))
            parts.append(root_steps * steps**k * noise)
        start = state[k, :, None]
        path = start + cumulative_sum(sum(parts[1:], parts[0]))
        before_each_step.append(jnp.concatenate([start, path[:, :-1]], axis=1))
        ends.append(path[:, -1])
    return jnp.stack(ends), path
