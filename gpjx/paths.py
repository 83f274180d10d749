"""Sample paths: Brownian and integrated Brownian by cumulative sums, any kernel by Cholesky."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from gpjx import inputs
from gpjx.arrays import (
    Array,
    aligned,
    argsort,
    boundary,
    host,
    in_threads,
    is_compiling,
    is_traced,
    largest_divisor,
    namespace,
    on_cpu,
    pad,
    require,
    require_memory,
    size_class,
)
from gpjx.kernels import Kernel
from gpjx.kernels.markov import monomial
from gpjx.kernels.splines import noise_weight

__all__ = ["brownian", "cholesky", "integrated_brownian"]

TILE = 2**14
"""Values generated and summed at a time on a CPU, so that they stay in its cache."""
SLAB = 2**19
"""Values that one thread makes in one call."""


def _normals(key: Array, path: Array, tile: Array, length: int, level: int, dtype: Any) -> Array:
    """The deviates of one tile of one path. They do not depend on how the work is split."""
    for number in (level, path, tile):
        key = jax.random.fold_in(key, number)
    return deviates(key, length, dtype)


def deviates(key: Array, length: int, dtype: Any = np.float64) -> Array:
    """An even number of standard normal draws."""
    if dtype == np.float32:
        return jax.random.normal(key, (length,), dtype)
    # Box–Muller, from 52 bits a deviate. With the sine as its series, which is exact to rounding
    # within ±π/2, it takes half the time of the inverse error function in `jax.random.normal`.
    u, v = jax.random.uniform(key, (2, length // 2), dtype)
    turns = v - np.array([[0.0], [0.25]])
    angle = 2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns)))
    series: Array = 0.0
    for k in reversed(range(11)):
        series = series * -(angle**2) + 1 / math.factorial(2 * k + 1)
    return (jnp.sqrt(-2 * jnp.log(1 - u)) * angle * series).reshape(-1)


def _cumsum(increments: Array) -> Array:
    """Along rows. Summing within runs of eight first leaves an eighth of the work to cumsum."""
    runs = increments.reshape(len(increments), -1, 8)
    within = jnp.matmul(runs, jnp.tri(8, dtype=runs.dtype).T, precision="highest")
    before = jax.lax.cumsum(jnp.pad(within[:, :-1, -1:], ((0, 0), (1, 0), (0, 0))), axis=1)
    return (before + within).reshape(increments.shape)


def _advance(state: Array, steps: Array, normals: list[Array]) -> tuple[Array, Array]:
    """Continue B and its integrals, `state[k]` being the k-fold one, over `steps`.

    With one array of normals the integrals get no noise of their own: the ReLU approximation.
    """
    order = len(state) - 1
    weights = np.linalg.cholesky(
        [[noise_weight(a, b) for a in range(order + 1)] for b in range(order + 1)]
    )
    root, before, ends = jnp.sqrt(jnp.where(steps == 0, 1, steps)) * (steps != 0), [], []  # type: ignore[var-annotated]
    for k in range(order + 1):
        increments: Array = sum(monomial(steps, k - j) * values for j, values in enumerate(before))
        if k < len(normals):
            increments += (
                root * steps**k * sum(float(w) * z for w, z in zip(weights[k, : k + 1], normals))
            )
        path = state[k, :, None] + _cumsum(increments)
        before.append(jnp.concatenate([state[k, :, None], path[:, :-1]], 1))
        ends.append(path[:, -1])
    return jnp.stack(ends), path


@functools.partial(jax.jit, static_argnums=(6, 7))
def _slab(
    key: Array,
    state: Array,
    steps: Array,
    tau: Array,
    path: Array,
    tile: Array,
    exact: bool,
    tiled: bool,
) -> tuple[Array, Array]:
    """Paths numbered from `path`, over steps that begin with tile number `tile`."""
    (levels, count), length = state.shape, min(len(steps), TILE)
    tiles = tile + jnp.arange(len(steps) // length)

    def advance(paths: Array, state: Array, steps: Array, tiles: Array) -> tuple[Array, Array]:
        def normals(level: int) -> Array:
            one = functools.partial(_normals, key, length=length, level=level, dtype=steps.dtype)
            return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(paths, tiles).reshape(
                len(paths), -1
            )

        state, values = _advance(state, steps, [normals(k) for k in range(levels if exact else 1)])
        return state, tau * values

    if not tiled:
        return advance(path + jnp.arange(count), state, steps, tiles)
    rows = largest_divisor(count, TILE // length)

    def group(each: tuple[Array, Array]) -> tuple[Array, Array]:
        pieces = steps.reshape(-1, length), tiles[:, None]
        end, values = jax.lax.scan(lambda s, piece: advance(each[0], s, *piece), each[1].T, pieces)
        return end.T, values.swapaxes(0, 1)

    groups = (path + jnp.arange(count)).reshape(-1, rows), state.T.reshape(-1, rows, levels)
    ends, values = jax.lax.map(group, groups)
    return ends.reshape(count, levels).T, values.reshape(count, -1)


def _whole_tiles(steps: Array) -> Array:
    n = len(steps)
    unit = TILE if n > TILE else max(1 << n.bit_length() >> 5, 16)
    return pad(steps, -(-n // unit) * unit, 0.0)


def _integrate(
    key: Array,
    steps: Array,
    count: int,
    order: int,
    tau: Array,
    exact: bool = True,
    mesh: Mesh | None = None,
) -> Array:
    n, dtype = len(steps), steps.dtype

    def on_device(
        key: Array, steps: Array, tau: Array, rows: int = count, first: Array = 0
    ) -> Array:
        start = jnp.zeros((order + 1, rows), dtype)
        return _slab(key, start, _whole_tiles(steps), tau, first, 0, exact, on_cpu())[1][:, :n]

    if mesh is not None:
        if count % mesh.size:
            raise ValueError(
                f"n_paths must be a multiple of the mesh's {mesh.size} devices, but is {count}."
            )
        rows, axes = count // mesh.size, mesh.axis_names

        def shard(*arguments: Array) -> Array:
            return on_device(*arguments, rows=rows, first=rows * jax.lax.axis_index(axes))  # type: ignore[misc]

        split = jax.shard_map(
            shard,
            mesh=mesh,
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(axes),
            check_vma=False,
        )
        return jax.jit(split)(key, steps, tau)
    require_memory(count * n * dtype.itemsize / 8, "This many paths", "Draw them in batches.")
    if is_traced(key, steps, tau) or is_compiling() or not on_cpu():
        return on_device(key, steps, tau)
    # Threads fill one NumPy array, whose pages cost far less to touch than a fresh XLA buffer's.
    length = len(_whole_tiles(steps[:SLAB]))
    # Few heights of slab, as each compiles anew: one path, a tile's worth, or as many as fit.
    few, out = max(TILE // length, 1), aligned((count, n), dtype)
    rows = 1 if count == 1 else few if count <= 8 * few else few * (SLAB // max(length, TILE))

    def fill(corner: tuple[int, int]) -> Array:
        first, start = corner
        piece, part = steps[start : start + length], out[first : first + rows, start:][:, :length]
        ends, values = _slab(
            key, rest, pad(piece, length, 0.0), tau, first, start // TILE, exact, True
        )
        part[:] = np.asarray(values)[: len(part), : len(piece)]
        return np.asarray(ends)

    rest, starts = np.zeros((order + 1, rows), dtype), range(0, n, length)
    ends = in_threads(fill, list(itertools.product(range(0, count, rows), starts)))
    if n > length:
        _join(out, steps, float(tau) * np.reshape(ends, (count, len(starts), -1)).T)
    return out


def _join(out: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> None:
    """Turn slabs that each began at rest into whole paths. `ends` is (levels, slabs, paths)."""

    def coasted(state: np.ndarray, k: int, time: Array) -> Array:
        return sum(monomial(time, k - j) * state[j, :, None] for j in range(k + 1))

    order, slabs = len(ends) - 1, [slice(at, at + SLAB) for at in range(0, len(steps), SLAB)]
    for i, slab in enumerate(slabs[1:]):
        span = steps[slab].sum(dtype=float)
        ends[:, i + 1] += [coasted(ends[:, i], k, span)[:, 0] for k in range(order + 1)]

    def shift(i: int) -> None:
        time = steps[slabs[i]].cumsum(dtype=float) if order else 0.0
        out[:, slabs[i]] += coasted(ends[:, i - 1], order, time)

    in_threads(shift, range(1, len(slabs)))


def wiener(key: Array, t: Array, count: int, order: int) -> Array:
    """Brownian motion integrated `order` times, at times t ≥ 0 in any order."""
    xp, by_time = namespace(t), argsort(t[None])
    by_time = np.arange(len(t)) if by_time is None else by_time
    draws = host(_integrate(key, xp.diff(t[by_time], prepend=0.0), count, order, np.float64(1)))
    return namespace(draws, by_time).take(draws, xp.argsort(by_time), 1)


def _float_type(dtype: Any) -> np.dtype:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, but is {np.dtype(dtype)}.")
    return np.dtype(dtype)


def _times(t: Any) -> tuple[Array, Array]:
    """The steps up to the times, and their validity. Steps are taken before any cast."""
    whole = isinstance(t, np.ndarray) and t.dtype == np.int64 and t.ndim == 1
    values = (
        t
        if whole
        else t.reshape(-1)
        if is_traced(t) and hasattr(t, "ndim") and t.ndim < 2
        else inputs.vector(t, "t")
    )
    if not len(values):
        raise ValueError("t must hold at least one time, but is empty.")
    if namespace(values) is jnp:
        steps: Array = jnp.ediff1d(values, to_begin=values[:1])
    else:
        steps = aligned(values.shape)
        steps[0] = values[0]
        np.subtract(values[1:], values[:-1], out=steps[1:])
        if steps.min() >= 0 and values[-1] < np.inf:
            return steps, 1.0
    rule = "t must be finite, not negative and increasing"
    return steps, inputs.check((steps >= 0) & (steps < np.inf), values, rule, "")


def _in_precision(sample: Callable[..., Array], dtype: np.dtype, *arguments: Any) -> Array:
    """Float32 paths may be traced in either mode."""
    sample.__qualname__ = "A float64 path"
    return (sample if dtype == np.float32 and is_traced(arguments) else boundary(sample))(
        *arguments
    )


def _sample(
    key: Array,
    t: Any,
    n_paths: int,
    tau: Any,
    dtype: Any,
    mesh: Mesh | None,
    order: int,
    exact: bool,
) -> Array:
    key, count, dtype = (
        inputs.random_key(key),
        inputs.whole_number(n_paths, "n_paths", 1),
        _float_type(dtype),
    )

    def sample(key: Array, t: Any, tau: Any) -> Array:
        steps, valid = _times(t)
        tau = inputs.number(tau, "tau")
        if tau.ndim:
            raise ValueError(f"tau must be a single number, but has shape {tau.shape}.")
        valid *= inputs.check(
            (tau >= 0) & (tau < np.inf), tau, "tau must be finite and not negative", ""
        )
        return _integrate(
            key,
            steps.astype(dtype, copy=False),
            count,
            order,
            (tau * valid).astype(dtype),
            exact,
            mesh,
        )

    return _in_precision(sample, dtype, key, t, tau)


def brownian(
    key: Array,
    t: Any,
    n_paths: int = 1,
    *,
    tau: Any = 1.0,
    dtype: Any = np.float64,
    mesh: Mesh | None = None,
) -> Array:
    """τ B(t) at increasing times t ≥ 0, shape (n_paths, len(t)), with B(0) = 0.

    It is the cumulative sum of independent N(0, δ_i) increments. With a `mesh`, each device
    makes and keeps its share of the same paths.
    """
    return _sample(key, t, n_paths, tau, dtype, mesh, 0, True)


def integrated_brownian(
    key: Array,
    t: Any,
    n_paths: int = 1,
    *,
    tau: Any = 1.0,
    method: str = "exact",
    dtype: Any = np.float64,
    mesh: Mesh | None = None,
) -> Array:
    """The integral of the path that `brownian` gives for the same key and times.

    `"exact"` has no discretisation error. `"relu"` is Σ_i α_i (t − t_i)₊ over the increments α_i.
    """
    if method not in ("exact", "relu"):
        raise ValueError(f'method must be "exact" or "relu", but is {method!r}.')
    return _sample(key, t, n_paths, tau, dtype, mesh, 1, method == "exact")


@functools.partial(jax.jit, static_argnums=3)
def _factor_draws(key: Array, kernel: Kernel, x: Array, count: int) -> Array:
    K, n = kernel._k(x[:, :, None], x[:, None]), x.shape[1]
    variances = jnp.diagonal(K)
    # A smooth kernel is singular in floating point, and a path at t = 0 is certain. The lift is
    # of the size of the factorisation's own rounding error.
    lift = jnp.where(variances > 0, 4 * (n + 8) * jnp.finfo(K.dtype).eps * variances, 1.0)
    L = jax.lax.linalg.cholesky((K + jnp.diag(lift)).T, symmetrize_input=False)
    return (
        (variances != 0) * (jax.random.normal(key, (count, n), L.dtype) @ L.T) * kernel._validity()
    )


def dense(key: Array, kernel: Kernel, x: Array, count: int) -> Array:
    """Lz, with LLᵀ the Gram matrix at points of shape (d, n)."""
    n = x.shape[1]
    require_memory(
        4 * n**2,
        f"Cholesky sampling at {n:,} points",
        "Use fewer, or GP.sample with an O(n) kernel.",
    )
    draws = host(_factor_draws(key, kernel, pad(x, size_class(n, fine=True)), count))[:, :n]
    return draws * require(
        draws == draws, lambda: f"{kernel!r} must be positive semi-definite, but is not."
    )


def cholesky(
    key: Array, kernel: Kernel, t: Any, n_paths: int = 1, *, dtype: Any = np.float64
) -> Array:
    """Draws with any kernel's covariance, shape (n_paths, len(t)), in O(len(t)³)."""
    key, count, dtype = (
        inputs.random_key(key),
        inputs.whole_number(n_paths, "n_paths", 1),
        _float_type(dtype),
    )
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel such as Brownian(), but is {kernel!r}.")

    def sample(key: Array, kernel: Kernel, t: Any) -> Array:
        x, schema = inputs.points(t)
        if not x.shape[1]:
            raise ValueError("t must hold at least one time, but is empty.")
        kernel = kernel._bind(schema)
        return (kernel._check_domain(x) * dense(key, kernel, x, count)).astype(dtype)

    return _in_precision(sample, dtype, key, kernel, t)
