"""Where arrays live: the 64-bit boundary, host or trace, and size classes.

Concrete data is checked, sorted, padded and trimmed in NumPy, because each of those steps
would compile anew in JAX for every length. The same code runs on `jax.numpy` under a trace.
"""

import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.pytree import Pytree

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

P = ParamSpec("P")
T = TypeVar("T")


class Internal(Pytree):
    """Working data that a result carries. It crosses the boundary as it is, uncopied."""


class _Depth(threading.local):
    inside = False


_depth = _Depth()


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_compiling() -> bool:
    """Whether operations are being recorded, as under `jit`, and not run, as under `grad` alone."""
    return is_traced(jnp.zeros(()))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def host(tree: T) -> T:
    """Bring the concrete arrays of a tree to NumPy."""

    def fetch(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        return np.asarray(leaf) if concrete else leaf

    return jax.tree.map(fetch, tree)


def _export(tree: T, x64: bool) -> T:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Internal):
            return leaf if x64 else host(leaf)
        if not isinstance(leaf, jax.Array | np.ndarray | np.floating):
            return leaf
        if x64:
            return leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf)
        if isinstance(leaf, jax.Array):
            leaf = np.array(leaf)
        return leaf[()]

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, Internal))


def boundary(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public call in float64, whatever JAX's mode.

    With 64-bit mode on, results are JAX arrays. With it off, the call gets a 64-bit scope of
    its own and results are NumPy arrays, which JAX cannot round behind the caller's back.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if _depth.inside:
            return function(*args, **kwargs)
        x64 = bool(jax.config.read("jax_enable_x64"))
        if not x64 and is_traced(args, kwargs):
            raise ValueError(
                f"{function.__qualname__} needs float64, but is being traced with JAX's 64-bit "
                "mode off, which has already rounded its inputs. Start your program with "
                'jax.config.update("jax_enable_x64", True).'
            )
        _depth.inside = True
        try:
            with np.errstate(all="ignore"):  # Like JAX, let NaN speak; callers check for it.
                if x64:
                    return _export(function(*args, **kwargs), True)
                with jax.enable_x64(True), jax.core.eval_context():
                    return _export(function(*args, **kwargs), False)
        finally:
            _depth.inside = False

    return wrapper


def require(ok: Array, message: Callable[[], str]) -> Array:
    """Raise unless all of `ok` holds. Under a trace, return a factor that is NaN if it fails."""
    if isinstance(ok, jax.Array) and (is_traced(ok) or not ok.is_fully_replicated):
        return jnp.where(jnp.all(ok), 1.0, jnp.nan)
    if not np.asarray(ok).all():
        raise ValueError(message())
    return 1.0


def size_class(n: int, fine: bool = False) -> int:
    """The padded length for `n` rows, so that nearby sizes share one compilation.

    `fine` is for work that grows faster than n. Every class is a multiple of 65, because arrays
    whose strides are powers of two fight over one set of the cache.
    """
    units = max(-(-n // 65), 1)
    power = 1 << max(units - 1, 1).bit_length() - 1
    step = max(power // 16 if fine or units > 512 else power // 4 if units > 8 else power, 1)
    return 65 * step * -(-units // step)


def pad(array: Array, length: int, fill: float | None = None) -> Array:
    """Extend the last axis to `length`, with `fill` or else with copies of the last entry."""
    if array.shape[-1] == length:
        return array
    xp = namespace(array)
    tail = (*array.shape[:-1], length - array.shape[-1])
    return xp.concatenate(
        [array, xp.full(tail, array[..., -1:] if fill is None else fill, array.dtype)], -1
    )


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty array that starts at a multiple of 64 bytes, so that JAX need not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def is_sorted(keys: Array) -> Array:
    """Whether keys of shape (d, n) are one row that never falls."""
    return (keys[0, 1:] >= keys[0, :-1]).all() & (len(keys) == 1)


def preceding(t: Array, first: Array) -> Array:
    """t moved one place to the right, after `first`. A roll keeps a sharded t where it is."""
    return jnp.where(jnp.arange(len(t)) == 0, first, jnp.roll(t, 1))


def argsort(keys: Array) -> Array | None:
    """The order of the columns of `keys`, shape (d, n); None if they are known to be in order."""
    if not isinstance(keys, jax.Array):
        if len(keys) > 1:
            return np.lexsort(keys[::-1])
        return None if is_sorted(keys) else np.argsort(keys[0])
    keys = jax.lax.stop_gradient(keys)
    identity = jnp.arange(keys.shape[1], dtype=jnp.int32)
    unsorted = ~is_sorted(keys)

    def sort(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return False, jax.lax.sort((*keys, state[1]), num_keys=len(keys))[-1]

    # Unlike lax.cond, a loop of zero or one trips skips the sort under vmap too.
    return jax.lax.while_loop(lambda state: state[0], sort, (unsorted, identity))[1]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map over all cores; XLA and LAPACK release the interpreter lock. Nested maps run in turn.

    Work starts while a generator is still giving its items.
    """
    if operator.length_hint(items, 2) < 2 or getattr(_depth, "worker", False):
        return [function(item) for item in items]

    def work(item: Any) -> T:
        vars(_depth).update(inside=True, worker=True)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return function(item)

    return list(_pool(os.getpid()).map(work, items))


_compiled: set[Any] = set()


def while_compiling(function: Any, arguments: tuple[Any, ...], work: Callable[[], Any]) -> None:
    """The first time that a jitted function meets such arguments, compile it during other work.

    XLA compiles on one core, and most users wait for little else.
    """
    leaves, structure = jax.tree.flatten(arguments)
    key = function, structure, *(getattr(leaf, "shape", leaf) for leaf in leaves)
    if key not in _compiled:
        _compiled.add(key)
        in_threads(operator.call, [function.lower(*arguments).compile, work])


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Refuse, before any allocation, work that cannot fit on the default device."""
    if (needed := 8 * floats) < 2**28:
        return
    import psutil

    limits = jax.local_devices()[0].memory_stats() or {}  # A CPU reports none.
    available = limits.get("bytes_limit") or psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            f"is available. {remedy}"
        )


def largest_divisor(n: int, limit: int) -> int:
    return next(d for d in range(min(n, limit), 0, -1) if n % d == 0)


def on_cpu() -> bool:
    """Whether new work goes to a CPU."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return getattr(device, "platform", device) == "cpu"


def assign(array: Array, index: Array, values: Array) -> Array:
    """`array[index] = values`, in place on the host."""
    if namespace(array, index, values) is jnp:
        return jnp.asarray(array).at[index].set(values)
    array[index] = values
    return array


def random_array(
    draw: Callable[..., Array], key: Array, shape: tuple[int, ...], *args: Any
) -> Array:
    """`draw(key, *args, shape)`, without a compilation for every shape."""
    size = math.prod(shape)
    return host(draw(key, *args, (size_class(size) if size > 4096 else 4096,)))[:size].reshape(
        shape
    )
