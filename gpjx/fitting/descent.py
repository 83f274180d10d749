"""One run with an optax optimiser of the user's choice."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import host
from gpjx.core.checks import quoted
from gpjx.core.types import Array
from gpjx.fitting.plan import Optimizer
from gpjx.fitting.runs import TOLERANCE, Start, Vector, largest, vector, without

if TYPE_CHECKING:
    import optax

Data = TypeVar("Data")

MOST_STEPS = 5000
"""First-order methods need about ten times the steps of L-BFGS."""
MOST_FAILURES = 20
"""Each halves the way back to the best point, so after these it is there."""


class Descent(NamedTuple):
    """The best x that a run found, and the loss at each step."""

    x: Vector
    history: list[float]
    is_converged: bool


class _Step(NamedTuple):
    """The loss and gradient at a point, and where the optimiser goes from there."""

    loss: Array
    gradient: Array
    onward: Array


@functools.partial(jax.jit, static_argnames=("optimizer", "loss"))
def _step(
    optimizer: Optimizer,
    loss: Callable[[Data, Array], Array],
    data: Data,
    x: Array,
    state: "optax.OptState",
    box: tuple[Array, Array],
) -> tuple[_Step, "optax.OptState"]:
    import optax

    low, high = box

    def loss_in_box(x: Array) -> Array:
        # Unlike clip, this keeps the whole gradient at an edge, and none where nothing may move.
        return loss(data, jnp.where(x < low, low, jnp.where((x > high) | (low == high), high, x)))

    value, gradient = jax.value_and_grad(loss_in_box)(x)
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, state, x, value=value, grad=gradient, value_fn=loss_in_box
    )
    return _Step(value, gradient, jnp.clip(x + updates, low, high)), state


def _check_usable(optimizer: Optimizer, x: Array) -> None:
    """Trace one step on a plain loss, so that any error is the optimiser's own."""

    def first_step(x: Array) -> _Step:
        return _step(optimizer, _bowl, None, x, optimizer.init(x), (x, x))[0]

    try:
        jax.eval_shape(first_step, x)
    except Exception as error:
        raise TypeError(
            "fit cannot use this optimizer. It gives one a single array of parameters, with the "
            "gradient, value and value_fn. That rules out optax's lookahead, sophia and opaque "
            f"sam, which need more. It raised {quoted(error)}."
        ) from error


def _bowl(_: None, x: Array) -> Array:
    return (x**2).sum()


def descend(
    optimizer: Optimizer,
    loss: Callable[[Data, Array], Array],
    data: Data,
    start: Start,
    flat_gradient: float,
    report: Callable[[float], None],
) -> Descent:
    """Go down `loss(data, x)` until the gradient at the best point is under `flat_gradient`."""
    x = best_x = np.array(start.x)
    box = (np.array(start.low), np.array(start.high))
    best_loss = math.inf
    _check_usable(optimizer, x)
    state = optimizer.init(x)
    history = []
    failures = 0
    for _ in range(MOST_STEPS):
        step, state = _step(optimizer, loss, data, x, state, box)
        value, gradient, onward = map(np.asarray, host(step))
        if not (np.isfinite(value) and np.isfinite(onward).all()):
            failures += 1
            if failures > MOST_FAILURES:
                break
            x = (x + best_x) / 2
            state = optimizer.init(x)
            continue
        history.append(float(value))
        report(history[-1])
        if value <= best_loss + TOLERANCE:
            best_x = x
            best_loss = history[-1]
            slopes = vector(gradient)
            if largest(without(start.blocked(vector(x), slopes), slopes)) < flat_gradient:
                return Descent(vector(best_x), history, is_converged=True)
        x = onward
    return Descent(vector(best_x), history, is_converged=False)
