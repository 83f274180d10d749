"""L-BFGS's memory of the curvature, which is optax's, for many runs in one compiled call."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.sizes import round_up
from gpjx.core.types import Array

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

    x: Array
    gradient: Array
    forgets: Array | bool
    """Whether to discard what was learnt of the curvature."""


Update: TypeAlias = Callable[["optax.OptState", Position, Array], tuple[Array, "optax.OptState"]]


def _blank(rows: int, size: int) -> tuple[Position, np.ndarray]:
    """Positions for some runs, and which of them have moved: none."""
    zeros = Position(np.zeros((rows, size)), np.zeros((rows, size)), np.zeros(rows, bool))
    return zeros, np.zeros(rows, bool)


@functools.cache
def _compiled(rows: int, size: int) -> tuple[Update, "optax.OptState"]:
    """The update for that many runs of `size` coordinates, and their empty state."""
    import optax  # Only fits pay for the import.

    lbfgs = optax.scale_by_lbfgs(memory_size=min(PAIRS_PER_COORDINATE * size, MOST_PAIRS))

    def select(condition: Array | bool, a: optax.OptState, b: optax.OptState) -> optax.OptState:
        return jax.tree.map(functools.partial(jnp.where, condition), a, b)

    def update(
        state: optax.OptState, at: Position, has_moved: Array
    ) -> tuple[Array, optax.OptState]:
        kept = select(at.forgets, lbfgs.init(at.x), state)
        direction, updated = lbfgs.update(at.gradient, kept, at.x)
        return direction, select(has_moved, updated, state)

    shapes = jax.eval_shape(lbfgs.init, np.zeros(size))
    empty = jax.tree.map(lambda leaf: np.zeros((rows, *leaf.shape), leaf.dtype), shapes)
    compiled = jax.jit(jax.vmap(update))
    compiled(empty, *_blank(rows, size))
    return compiled, empty


class Memory:
    """What each of some runs has learnt of the inverse Hessian. Making one compiles it."""

    def __init__(self, runs: int, size: int) -> None:
        self.shape = (FEW_RUNS if runs <= FEW_RUNS else round_up(runs, MANY_RUNS), size)
        self.update, self.state = _compiled(*self.shape)

    def newton_steps(self, positions: Mapping[int, Position]) -> np.ndarray:
        """Learn from the runs that have moved. Row i is the inverse Hessian times i's gradient."""
        everyone, has_moved = _blank(*self.shape)
        moved = list(positions)
        has_moved[moved] = True
        for field, values in zip(everyone, zip(*positions.values())):
            np.asarray(field)[moved] = values
        steps, self.state = self.update(self.state, everyone, has_moved)
        return np.asarray(steps)
