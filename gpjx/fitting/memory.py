"""L-BFGS's memory of the curvature, which is optax's, for many runs in one compiled call."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.sizes import round_up
from gpjx.core.types import Array
from gpjx.fitting.runs import Vector

if TYPE_CHECKING:
    import optax

FEW_RUNS = 8
MANY_RUNS = 256
"""Runs are padded to the first or to a multiple of the second, to share compilations."""
PAIRS_PER_COORDINATE = 4
MOST_PAIRS = 40
"""Steps to remember. Beside an evaluation they cost nothing, so this is nearly full BFGS."""


class Position(NamedTuple):
    """Where a run is, in its own units."""

    x: Vector
    gradient: Vector
    forgets: bool
    """Whether to discard what was learnt of the curvature."""


class _Positions(NamedTuple):
    """The same for many runs, with a row for each."""

    x: np.ndarray
    gradient: np.ndarray
    forgets: np.ndarray
    has_moved: np.ndarray

    @classmethod
    def blank(cls, rows: int, size: int) -> "_Positions":
        vectors = (rows, size)
        return cls(np.zeros(vectors), np.zeros(vectors), np.zeros(rows, bool), np.zeros(rows, bool))


Update: TypeAlias = Callable[["optax.OptState", _Positions], tuple[Array, "optax.OptState"]]


@functools.cache
def _compiled(rows: int, size: int) -> tuple[Update, "optax.OptState"]:
    """The update for that many runs of `size` coordinates, and their empty state."""
    import optax  # Only fits pay for the import.

    lbfgs = optax.scale_by_lbfgs(memory_size=min(PAIRS_PER_COORDINATE * size, MOST_PAIRS))

    def select(condition: Array, a: optax.OptState, b: optax.OptState) -> optax.OptState:
        return jax.tree.map(functools.partial(jnp.where, condition), a, b)

    def update_one(state: optax.OptState, run: _Positions) -> tuple[Array, optax.OptState]:
        kept = select(run.forgets, lbfgs.init(run.x), state)
        direction, updated = lbfgs.update(run.gradient, kept, run.x)
        return direction, select(run.has_moved, updated, state)

    shapes = jax.eval_shape(lbfgs.init, np.zeros(size))
    empty = jax.tree.map(lambda leaf: np.zeros((rows, *leaf.shape), leaf.dtype), shapes)
    # It runs in microseconds either way, and every new process waits for it to compile.
    update = jax.jit(jax.vmap(update_one), compiler_options={"xla_backend_optimization_level": 0})
    update(empty, _Positions.blank(rows, size))
    return update, empty


class Memory:
    """What each of some runs has learnt of the inverse Hessian. Making one compiles it."""

    def __init__(self, runs: int, size: int) -> None:
        self.shape = (FEW_RUNS if runs <= FEW_RUNS else round_up(runs, MANY_RUNS), size)
        self.update, self.state = _compiled(*self.shape)

    def newton_steps(self, positions: Mapping[int, Position]) -> list[Vector]:
        """Learn from the runs that have moved, and give each its inverse Hessian times gradient."""
        moved = np.array(list(positions))
        runs = _Positions.blank(*self.shape)
        runs.x[moved] = [position.x for position in positions.values()]
        runs.gradient[moved] = [position.gradient for position in positions.values()]
        runs.forgets[moved] = [position.forgets for position in positions.values()]
        runs.has_moved[moved] = True
        steps, self.state = self.update(self.state, runs)
        return list(map(tuple, np.asarray(steps)[moved].tolist()))
