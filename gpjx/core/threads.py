"""Work on every core. XLA and LAPACK release the interpreter lock, so threads are enough."""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import jax

from gpjx.core.precision import worker_scope

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Setting(Protocol):
    @property
    def value(self) -> object: ...
    def __call__(self, value: object, /) -> contextlib.AbstractContextManager[object]: ...


SETTINGS: tuple[_Setting, ...] = (
    jax.default_device,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
    jax.explain_cache_misses,
)
"""JAX's settings that a `with` block sets for its own thread alone, and that bear on a worker."""


class _Thread(threading.local):
    is_worker = False


_thread = _Thread()
_compiled: set[tuple[object, ...]] = set()


@functools.cache
def _pool(process: int, size: int | None) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child does not inherit its parent's threads."""
    if size is None:
        from joblib import cpu_count  # Unlike the one in os, it follows affinity and quotas.

        size = cpu_count()
    return ThreadPoolExecutor(size)


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> list[Result]:
    """`map` over all cores, or that many `threads`, under the caller's JAX settings.

    Work starts while a generator is still giving its items. A map inside another runs in turn,
    so that workers never wait for each other.
    """
    if _thread.is_worker or operator.length_hint(items, 2) < 2:
        return [function(item) for item in items]
    values = [setting.value for setting in SETTINGS]

    def work(item: Item) -> Result:
        _thread.is_worker = True
        with worker_scope(), contextlib.ExitStack() as scope:
            for setting, value in zip(SETTINGS, values):
                if setting.value != value:
                    scope.enter_context(setting(value))
            return function(item)

    def begin(item: Item) -> Callable[[], Result]:
        try:
            return _pool(os.getpid(), threads).submit(work, item).result
        except RuntimeError:  # Pools take no work once the main thread has ended.
            return functools.partial(function, item)

    return [finish() for finish in [begin(item) for item in items]]


def compile_during(
    work: Callable[[], object], function: jax.stages.Wrapped, *arguments: object
) -> None:
    """The first time that a jitted function meets such arguments, compile it and do `work` too.

    XLA compiles on one core, and most users wait for little else.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple(getattr(leaf, "shape", leaf) for leaf in leaves)
    signature = (function, structure, shapes)
    if signature not in _compiled:
        _compiled.add(signature)
        jobs: list[Callable[[], object]] = [function.lower(*arguments).compile, work]
        in_threads(lambda job: job(), jobs, threads=len(jobs))
