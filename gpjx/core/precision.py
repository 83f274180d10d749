"""The boundary at which every public call gets float64, whatever JAX's mode."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
import numpy as np

from gpjx.core.arrays import host, is_traced
from gpjx.core.pytree import Internal

P = ParamSpec("P")
T = TypeVar("T")


class _Thread(threading.local):
    is_inside = False
    """Whether a public call is under way. Only the outermost one converts its result."""


_thread = _Thread()
_jax_process: list[int] = []
"""The process in which gpjx first ran JAX, if it has."""


def boundary(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public call in float64.

    With 64-bit mode on, results are JAX arrays. With it off, the call gets a 64-bit scope of
    its own and results are NumPy arrays, which JAX cannot round behind the caller's back.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if _thread.is_inside:
            return function(*args, **kwargs)
        _refuse_a_forked_child()
        is_x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        if not is_x64 and is_traced(args, kwargs):
            raise ValueError(
                f"{function.__qualname__} needs float64, but is being traced with JAX's 64-bit "
                "mode off, which has already rounded its inputs. Start your program with "
                'jax.config.update("jax_enable_x64", True).'
            )
        with _inside():
            if is_x64:
                return _export(function(*args, **kwargs), _as_jax)
            with jax.enable_x64(True), jax.core.eval_context():
                return _export(function(*args, **kwargs), _as_numpy)

    return wrapper


@contextlib.contextmanager
def worker_scope() -> Iterator[None]:
    """Let another thread carry on the work of a public call."""
    with _inside(), jax.enable_x64(True):
        yield


@contextlib.contextmanager
def numpy_rules() -> Iterator[None]:
    """Let gpjx's code broadcast, promote and transfer, however strict the caller is with theirs."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard_host_to_device("allow"),
        jax.transfer_guard_device_to_host("allow"),
        jax.transfer_guard_device_to_device("allow"),
    ):
        yield


@contextlib.contextmanager
def _inside() -> Iterator[None]:
    _thread.is_inside = True
    try:
        with numpy_rules(), np.errstate(all="ignore"):  # Like JAX, let NaN speak.
            yield
    finally:
        _thread.is_inside = False


def _refuse_a_forked_child() -> None:
    """A child has none of the threads that JAX started in its parent, and would wait for ever."""
    if not _jax_process:
        _jax_process.append(os.getpid())
    if os.getpid() != _jax_process[0]:
        raise RuntimeError(
            "This process was forked from one that had already used gpjx, and JAX would hang in "
            'it. Start workers with multiprocessing.get_context("spawn"), or use GP.fit_many.'
        )


def _export(result: T, convert: Callable[[object], object]) -> T:
    return jax.tree.map(convert, result, is_leaf=lambda node: isinstance(node, Internal))


def _as_jax(leaf: object) -> object:
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray | np.floating) else leaf


def _as_numpy(leaf: object) -> object:
    if isinstance(leaf, Internal):
        return host(leaf)
    if isinstance(leaf, jax.Array):
        leaf = np.array(leaf)
    return leaf[()] if isinstance(leaf, np.ndarray) else leaf  # Shape () becomes a number.
