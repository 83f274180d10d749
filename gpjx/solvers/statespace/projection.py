"""Predictions: the query's points become absent rows, which the smoother visits too."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import assign, host, is_traced, namespace, pick
from gpjx.core.memory import require_memory
from gpjx.core.ordering import ranks, sorting_order
from gpjx.core.pytree import replace
from gpjx.core.sizes import pad, size_class
from gpjx.core.types import Array, Scalar
from gpjx.kernels.wiener import WienerForm
from gpjx.linalg.packed import Packed
from gpjx.linalg.small import Matrix
from gpjx.paths.slabs import draw_at
from gpjx.solvers.base import Joint, Projection, Query
from gpjx.solvers.statespace.chain import Chain
from gpjx.solvers.statespace.recurrences import Affine, kalman
from gpjx.solvers.statespace.schedules import Schedule
from gpjx.solvers.statespace.smoother import Smoother
from gpjx.solvers.statespace.sweep import Stretch, Sweep
from gpjx.solvers.system import Rows, System
from gpjx.trend.monomials import INTEGRAL

SHORTEST = 2080
"""Predictions are padded to this many rows at least, so that small ones share a compilation."""
SHARED_DERIVATIVES = 3
"""The curve and its first two derivatives share a compilation too."""
MATRICES = 4
"""A bound on the m × m matrices alive while a covariance is made."""


def project(system: System, schedule: type[Schedule], query: Query) -> Projection[Array]:
    """See `Solver.project`."""
    merged, index = _merge(system, query)
    at_rows = host(_at_every_row(merged, schedule, _wanted(system, query), query.lower))
    variances = pick(at_rows.spread, index)
    for mirror in _mirrors(system, query):
        variances = variances + _mirror_variances(mirror, query)
    return Projection(at_rows.triangle, pick(at_rows.means, index), variances)


def project_jointly(system: System, schedule: type[Schedule], query: Query) -> Projection[Joint]:
    """See `Solver.project_jointly`."""
    merged, index = _merge(system, query)
    last_first = namespace(index).argsort(-index)
    falling = pad(index[last_first], size_class(len(index)))
    R, means, chain = _as_chain(merged, schedule, _wanted(system, query), falling)
    joint = ChainJoint(chain, ranks(last_first), _mirrors(system, query), query)
    return Projection(host(R), pick(host(means), index), joint)


class ChainJoint(NamedTuple):
    """A `Joint` that is a chain over the query's points, plus the mirror images left of them."""

    chain: Chain
    link: Array
    """Each point's place in the chain."""
    mirrors: list[WienerForm]
    query: Query

    def covariance(self) -> Array:
        require_memory(MATRICES * len(self.link) ** 2, "This covariance", "Ask for fewer points.")
        (t,) = self.query.x
        (order,) = self.query.orders
        matrix = pick(pick(host(self.chain.covariance()), self.link).T, self.link)
        for mirror in self.mirrors:
            matrix = matrix + mirror.mirror_covariance(t[:, None], t, order)
        return matrix

    def sample(self, key: Array, count: int) -> Array:
        (t,) = self.query.x
        (order,) = self.query.orders
        chain_key, *mirror_keys = jax.random.split(key, 1 + len(self.mirrors))
        draws = pick(self.chain.sample(chain_key, count), self.link)
        for mirror, own_key in zip(self.mirrors, mirror_keys):
            paths = draw_at(own_key, mirror.leftwards(t), mirror.order - order, count)
            draws = draws + mirror.tau * paths
        return draws


def _mirrors(system: System, query: Query) -> list[WienerForm]:
    """The query's terms that also run left of their origin, unless it is known to stay right."""
    leftmost = query.x[0] if query.lower is None else query.lower
    if not is_traced(leftmost, system.origin) and np.all(leftmost >= system.origin[0]):
        return []
    forms = [system.process.terms[i].as_wiener() for i in query.terms]
    return [form for form in forms if form is not None and form.origin is not None]


def _mirror_variances(mirror: WienerForm, query: Query) -> Array:
    (t,) = query.x
    (order,) = query.orders
    variances = mirror.mirror_covariance(t, t, order)
    if query.lower is None:
        return variances
    own = mirror.mirror_covariance(query.lower, query.lower, INTEGRAL)
    shared = mirror.mirror_covariance(query.lower, t, INTEGRAL)
    return variances + (own - 2 * shared)


def _wanted(system: System, query: Query) -> np.ndarray:
    """Which derivative of which terms. As data, and not as structure, it needs no compiling."""
    (order,) = query.orders
    orders = 1 if order == INTEGRAL else max(order + 1, SHARED_DERIVATIVES)
    wanted = np.zeros((len(system.kernel.terms), orders))
    wanted[list(query.terms), max(order, 0)] = 1.0
    return wanted


def _merge(system: System, query: Query) -> tuple[System, Array]:
    """The padded system with a row at each time of the query, and which row each point is."""
    (t,) = query.x
    times = t if query.lower is None else namespace(t, query.lower).append(t, query.lower)
    rows, index = _with_rows_at(system.rows, times)
    if namespace(system, rows) is np:
        rows = rows.padded(size_class(max(len(rows.y), SHORTEST)))
    return replace(system, rows=rows).padded(), index[: len(t)]


def _with_rows_at(rows: Rows, t: Array) -> tuple[Rows, Array]:
    xp = namespace(rows.x, t)
    (x,) = rows.x
    if xp is np and np.array_equal(t, x):
        return rows, np.arange(len(x))
    order = sorting_order(t[None])
    if order is not None:
        t = xp.asarray(t)[order]
    following = xp.searchsorted(x, t, side="right")
    # A time that the data have already needs no row of its own, but a trace cannot know which.
    is_new = x[following - 1] != t if xp is np else xp.ones(len(t), bool)
    index = following + xp.cumsum(is_new) - 1
    if xp is jnp:
        rows = _with_absent_rows(rows, index, t)
    elif is_new.any():
        rows = _with_absent_rows(rows, index[is_new], t[is_new])
    return rows, index if order is None else assign(xp.empty_like(index), order, index)


def _with_absent_rows(rows: Rows, places: Array, t: Array) -> Rows:
    """The rows with absent ones at times t, which take those places in the result."""
    xp = namespace(places)
    is_added = assign(xp.zeros(len(rows.y) + len(places), bool), places, True)
    spread_out = rows.take(xp.maximum(xp.cumsum(~is_added) - 1, 0))
    return spread_out._replace(
        x=assign(spread_out.x[0], places, t)[None],
        y=namespace(is_added, rows.y).where(is_added, np.nan, spread_out.y),
    )


def _smoothed_means(sweep: Sweep, smoother: Smoother, h: Matrix, r: Matrix) -> jax.Array:
    (mean, P), _ = kalman(smoother.before, smoother.steps)
    return (h @ mean + h @ P @ r).entries(sweep.batch)[0]


@functools.partial(jax.jit, static_argnames="schedule")
def _at_every_row(
    system: System, schedule: type[Schedule], wanted: Array, lower: Scalar | None
) -> Projection[Array]:
    sweep = Sweep(system, schedule, lower)
    filtered = sweep.forward()
    h = sweep.form.convert(sweep.dynamics.readout(wanted))

    def maps(smoother: Smoother, _: Stretch) -> list[Affine]:
        return [smoother.r_map(), smoother.covariance_map()]

    def read(smoother: Smoother, _: Stretch, values: list[Matrix]) -> tuple[Array, Array]:
        r, P = values
        variances = jnp.broadcast_to((h @ P @ h.T)[0, 0], sweep.batch)
        return _smoothed_means(sweep, smoother, h, r), variances

    start = [sweep.zero_mean(), filtered.last_covariance]
    _, (means, variances) = sweep.backward(filtered, start, maps, read)
    return Projection(filtered.triangle, sweep.join(means), sweep.join(variances))


@functools.partial(jax.jit, static_argnames="schedule")
def _as_chain(
    system: System, schedule: type[Schedule], wanted: Array, falling: jax.Array
) -> Projection[Chain]:
    """The means at every row, and the smoother's backward chain over the `falling` rows."""
    sweep = Sweep(system, schedule)
    filtered = sweep.forward()
    h = sweep.form.convert(sweep.dynamics.readout(wanted))

    def maps(smoother: Smoother, stretch: Stretch) -> list[Affine]:
        # Compose the backward steps from each asked row to the next, starting afresh at each.
        assert stretch.asked is not None
        G, C = smoother.covariance_map()
        carried = G * (1 - stretch.asked)
        return [smoother.r_map(), Affine(carried, G * stretch.asked), Affine(carried, C)]

    def read(smoother: Smoother, _: Stretch, values: list[Matrix]) -> tuple[Array, Array, Array]:
        r, A, Q = values
        means = _smoothed_means(sweep, smoother, h, r)
        return means, Packed.convert(A).array, Packed.convert(Q).array

    start = [sweep.zero_mean(), sweep.zero_mean(sweep.states), filtered.last_covariance]
    asked = jnp.zeros_like(system.rows.y).at[falling].set(1.0)
    _, (means, A, Q) = sweep.backward(filtered, start, maps, read, asked=asked)

    square = (sweep.states, sweep.states)
    is_repeat = jnp.append(False, falling[1:] == falling[:-1])[:, None, None]
    chain = Chain(
        A=Packed(jnp.where(is_repeat, jnp.eye(sweep.states), A.reshape(-1, *square)[falling])),
        Q=Packed(jnp.where(is_repeat, 0.0, Q.reshape(-1, *square)[falling]), symmetric=True),
        h=Packed.convert(h),
        schedule=schedule,
    )
    return Projection(filtered.triangle, sweep.join(means), chain)
