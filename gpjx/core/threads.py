"""Work on every core. XLA and LAPACK release the interpreter lock, so threads are enough."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from gpjx.core.precision import worker_scope

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Thread(threading.local):
    is_worker = False


_thread = _Thread()
_compiled: set[tuple[object, ...]] = set()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count())


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over all cores. Work starts while a generator is still giving its items.

    A map inside another runs in turn, so that workers never wait for each other.
    """
    if _thread.is_worker or operator.length_hint(items, 2) < 2:
        return [function(item) for item in items]

    def work(item: Item) -> Result:
        _thread.is_worker = True
        with worker_scope():
            return function(item)

    return list(_pool(os.getpid()).map(work, items))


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
        in_threads(lambda job: job(), jobs)
