"""Minimise from many starts at once, with optax. Nothing here knows of Gaussian processes.

The loops run on the host, around one compiled objective: that compiles in a fraction of the
time of a jitted loop, and lets a failed evaluation simply shorten the step.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, host

TOLERANCE = 1e-8
"""A run has converged when it expects to gain less than this."""
LONGEST = 3.0
"""The most that one step may move a coordinate."""
MAX_STEPS = 500
FEW = 8
"""The runs of one fit are padded to this many."""


@dataclasses.dataclass
class Runs:
    """Starts that descend side by side; arrays have one row for each."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    units: np.ndarray
    """A step of typical size in each coordinate."""
    group: np.ndarray
    """Runs of one group compete, and those that stall behind another are dropped…"""
    protected: np.ndarray
    """…unless they are protected."""

    def __post_init__(self) -> None:
        self.value = np.full(len(self.x), np.inf)
        self.converged = np.zeros(len(self.x), bool)
        self.history: list[list[float]] = [[] for _ in self.x]

    def downhill(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient, less what points out of the box."""
        blocked = (self.x <= self.low) & (gradient > 0) | (self.x >= self.high) & (gradient < 0)
        return np.where(blocked, 0.0, gradient)

    def stalled_behind(self, i: int) -> bool:
        history = self.history[i]
        if self.protected[i] or len(history) < 8:
            return False
        gap = self.value[i] - self.value[self.group == self.group[i]].min()
        return gap > 0 and history[-6] - history[-1] < 0.02 * gap + 0.01


@functools.cache
def preconditioner(rows: int, size: int) -> tuple[Callable[..., Any], Any]:
    """The compiled L-BFGS update for runs of `size` coordinates, and its empty state."""
    import optax  # Only fits pay for the import.

    transform = optax.scale_by_lbfgs(memory_size=min(4 * size, 40))

    def select(mask: Array, a: Any, b: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(mask, a, b), a, b)

    def update(
        state: Any, x: Array, gradient: Array, moved: Array, fresh: Array
    ) -> tuple[Array, Any]:
        direction, updated = transform.update(gradient, select(fresh, transform.init(x), state), x)
        return direction, select(moved, updated, state)

    shapes = jax.eval_shape(transform.init, np.zeros(size))
    state = jax.tree.map(lambda s: np.zeros((rows, *s.shape), s.dtype), shapes)
    compiled, x, mask = jax.jit(jax.vmap(update)), np.zeros((rows, size)), np.zeros(rows, bool)
    compiled(state, x, x, mask, mask)
    return compiled, state


def lbfgs(
    evaluate: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    runs: Runs,
    report: Callable[[float], None],
) -> None:
    """L-BFGS in a box, with a Wolfe line search. `evaluate(x, runs)` gives values and slopes."""
    count, size = runs.x.shape
    rows = FEW if count <= FEW else 256 * -(-count // 256)
    precondition, state = preconditioner(rows, size)
    spread = np.minimum(np.arange(rows), count - 1)

    value, gradient = evaluate(runs.x, np.arange(count))
    active = np.isfinite(value) & np.isfinite(gradient).all(1)
    runs.value[active] = value[active]
    moved, fresh, retried = active.copy(), active.copy(), np.zeros(count, bool)
    direction, pressed = np.zeros_like(runs.x), np.zeros(runs.x.shape, bool)
    step, longest, short, long, trials, gain, calm = np.zeros((7, count))

    while active.any():
        if moved.any():
            downhill = runs.downhill(gradient)
            was_pressed, pressed = pressed, np.abs(gradient - downhill) > 1e-2
            fresh |= (pressed != was_pressed).any(1) & moved
            scaled = downhill * runs.units
            arguments = (a[spread] for a in (runs.x / runs.units, scaled, moved, fresh))
            newton, state = precondition(state, *arguments)
            newton = runs.downhill(np.asarray(newton)[:count]) * (downhill == gradient)
            usable = ~fresh & ((newton * scaled).sum(1) > 0)
            proposal = -np.where(usable[:, None], newton, scaled) * runs.units
            direction[moved] = proposal[moved]
            gain = np.where(moved & ~retried, -0.5 * (direction * gradient).sum(1), gain)
            calm = np.where(moved, (calm + 1) * (gain < TOLERANCE), calm)
            done = moved & (calm > 0) & ((calm > 2) | (np.abs(scaled).max(1) < 1e-3))
            runs.converged |= done
            for i in np.flatnonzero(moved).tolist():
                runs.history[i].append(runs.value[i])
                active[i] = not (
                    done[i] or len(runs.history[i]) > MAX_STEPS or runs.stalled_behind(i)
                )
            longest = LONGEST / np.abs(direction).max(1)
            first = np.where(
                usable, longest, np.minimum(longest / LONGEST, 3 / np.abs(scaled).max(1))
            )
            step[moved] = np.minimum(1.0, first)[moved]
            short[moved], long[moved], trials[moved] = 0.0, np.inf, 0
            fresh = np.where(moved, ~fresh & ~usable, fresh)
            report(runs.value.min())
            if not active.any():
                break

        trial = np.clip(runs.x + step[:, None] * direction, runs.low, runs.high)
        value, new = np.full(count, np.nan), np.zeros_like(gradient)
        value[active], new[active] = evaluate(trial[active], np.flatnonzero(active))
        before, after = ((g * (trial - runs.x)).sum(1) for g in (gradient, new))
        rise, noise = value - runs.value, 1e-12 * (1 + np.abs(runs.value))
        # Where values differ by rounding error alone, the slopes decide.
        better = np.where(np.abs(rise) > noise, rise < 1e-4 * before, after < -0.8 * before)
        better &= active & (before < 0) & np.isfinite(after) & np.isfinite(value)
        steep = better & (after < 0.9 * before) & (step < longest) & np.isinf(long)
        moved = better & ~steep
        runs.x[moved], runs.value[moved], gradient[moved] = trial[moved], value[moved], new[moved]
        fresh |= moved & (after <= before)
        retried &= ~moved

        short, long, trials = np.where(steep, step, short), np.where(better, long, step), trials + 1
        parabola = np.nan_to_num(-0.5 * before / (rise - before), nan=0.25).clip(0.1, 0.5)
        step = np.where(steep, np.minimum(4 * step, longest), short + (step - short) * parabola)
        # A search that finds nothing starts once more along the gradient. After that, the run
        # has converged only if what it hoped to gain is lost in the objective's rounding error.
        stuck = active & ~moved & (trials >= 10)
        runs.converged |= stuck & retried & (gain < 1e-3 + 100 * np.abs(np.nan_to_num(rise)))
        active &= ~(stuck & retried)
        retried |= stuck
        moved, fresh = moved | stuck & active, fresh | stuck


@functools.partial(jax.jit, static_argnums=(0, 1))
def _descend(
    optimizer: Any, loss: Any, data: Any, x: Array, state: Any, low: Array, high: Array
) -> Any:
    import optax

    def bounded(x: Array) -> Array:
        return loss(data, jnp.where(x < low, low, jnp.where((x > high) | (low == high), high, x)))

    value, gradient = jax.value_and_grad(bounded)(x)
    extras = {"value": value, "grad": gradient, "value_fn": bounded}
    updates, state = optax.with_extra_args_support(optimizer).update(gradient, state, x, **extras)
    return value, gradient, jnp.clip(x + updates, low, high), state


def descend(
    optimizer: Any,
    loss: Any,
    data: Any,
    runs: Runs,
    i: int,
    tolerance: float,
    report: Callable[[float], None],
) -> None:
    """Take run i down `loss(data, x)` with any optax optimiser, until its gradient vanishes."""
    x, state, failures = runs.x[i].copy(), optimizer.init(runs.x[i]), 0
    for _ in range(10 * MAX_STEPS):
        value, gradient, onward, state = _descend(
            optimizer, loss, data, x, state, runs.low[i], runs.high[i]
        )
        value, gradient, onward = host((value, gradient, onward))
        if not (np.isfinite(value) and np.isfinite(onward).all()):
            if (failures := failures + 1) > 20:
                return
            x, state = (x + runs.x[i]) / 2, optimizer.init(x)  # Back towards the best point so far.
            continue
        runs.history[i].append(float(value))
        report(value)
        if value <= runs.value[i] + TOLERANCE:
            runs.x[i], runs.value[i] = x, value
            runs.converged[i] = np.abs(runs.downhill(gradient)[i]).max() < tolerance
        if runs.converged[i]:
            return
        x = onward
