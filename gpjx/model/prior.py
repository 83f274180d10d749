"""Draws from a model's prior, each term by its cheapest exact method."""

import jax

from gpjx.core.arrays import host, pick
from gpjx.core.memory import require_room_for_draws
from gpjx.core.ordering import ranks, sorting_order
from gpjx.core.types import Array, DataLike
from gpjx.kernels.base import Kernel
from gpjx.model.specification import Specification, kernel_of, known_mean
from gpjx.paths import factored, slabs
from gpjx.solvers.statespace.chain import Chain
from gpjx.solvers.statespace.schedules import Schedule
from gpjx.solvers.statespace.solver import choose_schedule
from gpjx.tables.matrices import read_points

MOST_STATES = 32
"""A chain with a larger state takes longer to compile than a Cholesky factor takes to find."""


def draw(model: Specification, key: Array, points: DataLike, count: int) -> Array:
    """See `GP.sample`."""
    x, schema = read_points(points)
    if not x.shape[1]:
        raise ValueError("x must hold at least one point, but is empty.")
    kernel = host(kernel_of(model, len(x))).bound(schema)
    valid = kernel.check_points(x)
    require_room_for_draws(count * x.shape[1])
    schedule = choose_schedule(model.schedule)
    keys = jax.random.split(key, len(kernel.terms))
    total = _draw_term(keys[0], kernel.terms[0], x, count, schedule)
    for own_key, term in zip(keys[1:], kernel.terms[1:]):
        total = total + _draw_term(own_key, term, x, count, schedule)
    return (total * host(kernel.validity()) + known_mean(model.mean, x)) * valid


def _draw_term(key: Array, term: Kernel, x: Array, count: int, schedule: type[Schedule]) -> Array:
    if form := term.as_wiener():
        return form.tau * slabs.draw_at(key, x[form.column], form.order, count)
    if len(x) > 1 or term.states > MOST_STATES:
        return factored.draw(key, term, x, count)
    order = sorting_order(x)
    t = x[0] if order is None else x[0, order]
    draws = Chain.prior(term, t, schedule).sample(key, count)
    return draws[:, : len(t)] if order is None else pick(draws, ranks(order))
