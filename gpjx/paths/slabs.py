"""Divide paths among the cache, the cores and the devices, without changing a value.

A tile is a stretch of one path that has its own random key. A slab is a block of paths and tiles
that one call makes.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from gpjx.core.arrays import aligned, host, is_compiling, is_traced, namespace, pick
from gpjx.core.devices import on_cpu
from gpjx.core.memory import BYTES_PER_FLOAT, require_memory
from gpjx.core.ordering import ranks, sorting_order
from gpjx.core.sizes import largest_divisor, pad, round_up
from gpjx.core.threads import in_threads
from gpjx.core.types import Array, Numbers, Scalar
from gpjx.distributions.deviates import fast_normal
from gpjx.kernels.markov import taylor_term
from gpjx.paths.cumulative import RUN, advance

TILE = 2**14
"""Values that are generated and summed at a time on a CPU, so that they stay in its cache."""
SLAB = 2**19
"""Values that one thread makes in one call."""
FEW_TILES = 8
"""Paths that fill no more tiles than this are made a tile at a time, to keep every core busy."""


class Motion(NamedTuple):
    """Brownian motion integrated `order` times. If not exact, it is the ReLU approximation."""

    order: int
    is_exact: bool = True


class Slab(NamedTuple):
    """Paths that began at rest."""

    ends: Array
    """The state after the last step, at τ = 1, with shape (order + 1, paths)."""
    values: Array
    """Shape (paths, steps)."""


@functools.partial(jax.jit, static_argnames=("motion", "count", "in_tiles"))
def _slab(
    key: Array,
    steps: Array,
    tau: Scalar,
    first_path: int | Array,
    first_tile: int,
    motion: Motion,
    count: int,
    in_tiles: bool,
) -> Slab:
    """`count` paths over whole tiles of steps. With `in_tiles`, a tile's worth at a time."""
    levels = motion.order + 1
    length = min(len(steps), TILE)
    paths = jnp.arange(count) + first_path
    tiles = first_tile + jnp.arange(len(steps) // length)

    def normals_of_tile(level: int, path: jax.Array, tile: jax.Array) -> jax.Array:
        own_key = key
        for number in (level, path, tile):
            own_key = jax.random.fold_in(own_key, number)
        return fast_normal(own_key, length, steps.dtype)

    def normals(level: int, paths: jax.Array, tiles: jax.Array) -> jax.Array:
        over_tiles = jax.vmap(functools.partial(normals_of_tile, level), (None, 0))
        return jax.vmap(over_tiles, (0, None))(paths, tiles).reshape(len(paths), -1)

    def run(
        paths: jax.Array, state: jax.Array, stretch: tuple[Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        own_steps, own_tiles = stretch
        noisy_levels = range(levels if motion.is_exact else 1)
        state, values = advance(
            state, own_steps, [normals(k, paths, own_tiles) for k in noisy_levels]
        )
        return state, values * tau

    if not in_tiles:
        return Slab(*run(paths, jnp.zeros((levels, count), steps.dtype), (steps, tiles)))

    def run_group(paths: jax.Array) -> tuple[jax.Array, jax.Array]:
        at_rest = jnp.zeros((levels, len(paths)), steps.dtype)
        stretches = (steps.reshape(-1, length), tiles[:, None])
        ends, values = jax.lax.scan(functools.partial(run, paths), at_rest, stretches)
        return ends.T, values.swapaxes(0, 1)

    group = largest_divisor(count, TILE // length)
    ends, values = jax.lax.map(run_group, paths.reshape(-1, group))
    return Slab(ends.reshape(count, levels).T, values.reshape(count, -1))


def _padded_length(n: int) -> int:
    """Whole tiles or, within one, one of 16 lengths to a doubling, to share compilations."""
    sixteenth = (1 << n.bit_length()) // 32
    return round_up(n, TILE if n > TILE else max(sixteenth, 2 * RUN))


def draw(
    key: Array, steps: Array, tau: Scalar, motion: Motion, count: int, mesh: Mesh | None = None
) -> Array:
    """`count` paths over N steps, with shape (count, N) and the steps' type."""
    floats_per_path = len(steps) * steps.dtype.itemsize / BYTES_PER_FLOAT
    is_plain = mesh is None and on_cpu() and not (is_traced(key, steps, tau) or is_compiling())
    if not is_plain:  # One call holds the padded paths, and then the trimmed ones.
        floats_per_path *= (1 + _padded_length(len(steps)) / len(steps)) / (
            mesh.size if mesh else 1
        )
    require_memory(count * floats_per_path, "This many paths", "Draw them in batches.")
    if is_plain:
        return _on_cores(key, np.asarray(steps), tau, motion, count)
    if mesh is not None:
        return _on_mesh(key, steps, tau, motion, count, mesh)
    return _in_one_call(key, steps, tau, motion, count)


def draw_at(key: Array, t: Array, order: int, count: int) -> Array:
    """Paths of amplitude 1 at times t ≥ 0 in any order, with shape (count, len(t))."""
    by_time = sorting_order(t[None])
    in_order = t if by_time is None else t[by_time]
    steps = namespace(t).diff(in_order, prepend=0.0)
    paths = host(draw(key, steps, np.float64(1), Motion(order), count))
    return paths if by_time is None else pick(paths, ranks(by_time))


def _in_one_call(
    key: Array, steps: Array, tau: Scalar, motion: Motion, count: int, first: int | Array = 0
) -> Array:
    padded = pad(steps, _padded_length(len(steps)), 0.0)
    slab = _slab(key, padded, tau, first, 0, motion, count, in_tiles=on_cpu())
    return slab.values[:, : len(steps)]


def _on_mesh(
    key: Array, steps: Array, tau: Scalar, motion: Motion, count: int, mesh: Mesh
) -> Array:
    if count % mesh.size:
        raise ValueError(
            f"n_paths must be a multiple of the mesh's {mesh.size} devices, but is {count}."
        )
    share = count // mesh.size

    def on_one_device(key: Array, steps: Array, tau: Scalar) -> Array:
        first = share * jax.lax.axis_index(mesh.axis_names)
        return _in_one_call(key, steps, tau, motion, share, first)

    on_all = jax.shard_map(
        on_one_device,
        mesh=mesh,
        in_specs=PartitionSpec(),
        out_specs=PartitionSpec(mesh.axis_names),
        check_vma=False,
    )
    return jax.jit(on_all)(key, steps, tau)


def _slab_height(count: int, length: int) -> int:
    """One path, a tile's worth, or as many as fit. There are few heights, as each compiles anew."""
    if count == 1:
        return 1
    in_a_tile = max(TILE // length, 1)
    if count <= FEW_TILES * in_a_tile:
        return in_a_tile
    return in_a_tile * (SLAB // max(length, TILE))


def _on_cores(key: Array, steps: np.ndarray, tau: Scalar, motion: Motion, count: int) -> np.ndarray:
    """Threads fill one NumPy array, whose pages cost far less to touch than a new XLA buffer's."""
    length = _padded_length(min(len(steps), SLAB))
    height = _slab_height(count, length)
    starts = range(0, len(steps), length)
    paths = aligned((count, len(steps)), steps.dtype)

    def fill(corner: tuple[int, int]) -> np.ndarray:
        first, start = corner
        own_steps = pad(steps[start : start + length], length, 0.0)
        slab = _slab(key, own_steps, tau, first, start // TILE, motion, height, in_tiles=True)
        target = paths[first : first + height, start : start + length]
        target[:] = np.asarray(slab.values)[: target.shape[0], : target.shape[1]]
        return np.asarray(slab.ends)

    ends = in_threads(fill, list(itertools.product(range(0, count, height), starts)))
    if len(starts) > 1:  # Each slab is then a single path's.
        _join(paths, steps, float(tau) * np.reshape(ends, (count, len(starts), -1)).T)
    return paths


def _coast(state: np.ndarray, level: int, time: Numbers) -> np.ndarray:
    """Where one level of a state gets to in some time, with no more noise. Shape (paths, times)."""
    terms = [taylor_term(time, level - j) * state[j, :, None] for j in range(level + 1)]
    return np.asarray(sum(terms[1:], terms[0]))


def _join(paths: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> None:
    """Turn slabs that each began at rest into whole paths. `ends` is (levels, slabs, paths)."""
    order = len(ends) - 1
    slabs = [slice(start, start + SLAB) for start in range(0, len(steps), SLAB)]
    for i in range(1, len(slabs)):
        duration = steps[slabs[i]].sum(dtype=float)
        ends[:, i] += [_coast(ends[:, i - 1], level, duration)[:, 0] for level in range(order + 1)]

    def add_the_past(i: int) -> None:
        time = steps[slabs[i]].cumsum(dtype=float) if order else 0.0
        paths[:, slabs[i]] += _coast(ends[:, i - 1], order, time)

    in_threads(add_the_past, range(1, len(slabs)))
