"""The O(n) solver: a Kalman filter forwards, and smoothers backwards.

Work goes block by block. The forward pass keeps only the state at which each block starts, and
the backward pass filters each block again, so no temporary grows with n.

Reference: Durbin and Koopman, Time Series Analysis by State Space Methods (2012), chapters 4, 7.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import paths
from gpjx.arrays import (
    Array,
    argsort,
    assign,
    host,
    is_traced,
    namespace,
    pad,
    preceding,
    require_memory,
    size_class,
)
from gpjx.inputs import check
from gpjx.kernels import Kernel
from gpjx.kernels.splines import Wiener
from gpjx.leastsquares import triangle
from gpjx.small import Matrix, Packed, Unrolled, divide
from gpjx.solvers.chain import Chain, Dynamics
from gpjx.solvers.recurrences import (
    Affine,
    SmoothStep,
    State,
    Step,
    Update,
    kalman,
    predict,
    whiten,
)
from gpjx.solvers.schedules import SCHEDULES
from gpjx.system import Query, Reduction, Rows, System

SHORTEST = 2080
"""Predictions are padded to this many rows at least, so that small ones share a compilation."""


class Block(NamedTuple):
    """Consecutive rows, and the time of the row before them."""

    rows: Rows
    previous: Array


class Sweep:
    """The passes over one padded system."""

    def __init__(self, system: System, lower: Array = None) -> None:
        self.system, self.lower = system, lower
        self.dynamics = Dynamics(system.process, lower)
        self.size, self.width = self.dynamics.size, system.width + 1
        unrolled = self.size <= 3 and self.width <= 10
        self.form: Any = Unrolled if unrolled else Packed
        self.schedule = SCHEDULES[system.schedule](
            len(system.rows.y), self.size, self.width, unrolled
        )
        self.batch = (self.schedule.block,)

    def split(self, rows: Rows) -> Block:
        def cut(a: Array) -> Array:
            return jnp.moveaxis(a.reshape(*a.shape[:-1], -1, *self.batch), -2, 0)

        blocks = jax.tree.map(cut, rows)
        return Block(blocks, jnp.append(rows.x[0, :1], blocks.x[:-1, 0, -1]))

    def join(self, blocks: Array) -> Array:
        """Outputs of shape (blocks, ..., block) as (..., n)."""
        return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)

    def zeros(self, width: int | None = None) -> Matrix:
        """A zero mean of some width, or else a zero covariance."""
        zero = self.form.convert(Unrolled.of(self.size, width or self.size, lambda i, j: 0.0))
        return (zero if width else zero.symmetrised()).filled()

    def initial(self, kernel: Kernel, t: Array) -> Matrix:
        dynamics = Dynamics(self.system._replace(kernel=kernel).process, self.lower)
        return self.form.convert(dynamics.initial(t)).filled()

    def steps(self, kernel: Kernel, sigma: Array, block: Block, T: Matrix = None) -> Step:
        t, system = block.rows.x[0], self.system._replace(kernel=kernel, sigma=sigma)
        dynamics = Dynamics(system.process, self.lower)
        A, Q = map(self.form.convert, dynamics.step(preceding(t, block.previous), t))
        z = self.form.convert(Unrolled([self.system.columns(block.rows)]))
        seen, noise = system.noise(block.rows)
        matrices = (M.spread(self.batch) for M in (A, Q, z if T is None else z @ T))
        smooth = any(leaf._smoothness == 2 for _, leaf in kernel._leaves())
        return (SmoothStep if smooth else Step)._make([*matrices, seen.astype(float), noise])

    def forward(self) -> Reduction:
        system = self.system

        def advance(carry: Any, block: Block) -> tuple[Any, Any]:
            state, logdet, R = carry
            steps = self.steps(system.kernel, system.sigma, block)
            after, (innovation, inverse) = self.schedule.filter(whiten, state, steps)
            R = triangle(
                R.T, innovation.entries(self.batch)[0], weights=(1.0, inverse * steps.seen)
            )
            return (after, logdet - jnp.log(inverse).sum(), R), state

        start = State(self.zeros(self.width), self.initial(system.kernel, system.rows.x[0, 0]))
        carry = start, jnp.zeros(()), jnp.zeros((self.width, self.width))
        (last, logdet, R), entries = jax.lax.scan(advance, carry, self.split(system.rows))
        return Reduction(logdet, R, (entries, last.covariance))

    def backward(
        self,
        reduction: Reduction,
        start: list[Matrix],
        visit: Callable[..., Any],
        T: Matrix = None,
        extra: Any = None,
    ) -> tuple[list[Matrix], Any]:
        """Call `visit(smoother, run, block, extra)` on each block, last first.

        `run(maps)` continues the backward recurrences that began at `start`, and gives their
        values at each row.
        """
        system = self.system

        def retreat(values: list[Matrix], inputs: Any) -> tuple[list[Matrix], Any]:
            block, state, extra = inputs
            steps = self.steps(system.kernel, system.sigma, block, T)
            state = state if T is None else State(state.mean @ T, state.covariance)
            smoother = Smoother(steps, self.schedule.filter(kalman, state, steps)[1])

            def run(*maps: Affine) -> list[Matrix]:
                spread = [Affine(*(M.spread(self.batch) for M in each)) for each in maps]
                values[:], at_rows = self.schedule.linear(list(values), spread, True)
                return at_rows

            output = visit(smoother, run, block, extra)
            return values, output

        inputs = self.split(system.rows), reduction.factor[0], extra
        return jax.lax.scan(retreat, start, inputs, reverse=True)


class Smoother:
    """The maps that carry what later rows say back across each row of a filtered block.

    The adjoint r and its variance N need no inverse, and give means and gradients. Variances
    come from the Rauch–Tung–Striebel recurrence, because P − PNP cancels in a long gap.
    """

    def __init__(self, steps: Step, update: Update) -> None:
        self.steps, self.update = steps, update
        self.predicted = P = predict(update.before.covariance, steps)
        self.identity = P.eye(P.shape[0])
        self.first = self.identity.column(0)
        self.precision = steps.seen * update.inverse
        self.gain = P.column(0) * self.precision
        corner = np.add.outer(*map(np.arange, P.shape)) == 0
        kept = self.identity * (steps.noise * update.inverse)
        L = (self.identity - self.gain @ self.first.T).where(corner, kept)
        weighted = self.first * self.precision
        self.r_update = Affine(L.T, weighted @ update.innovation)
        self.N_update = Affine(L.T, (weighted @ self.first.T).symmetrised())

    def r_map(self) -> Affine:
        return Affine(*(self.steps.A.T @ M for M in self.r_update))

    def N_map(self) -> Affine:
        A, (M, offset) = self.steps.A, self.N_update
        return Affine(A.T @ M, (A.T @ self.first @ (offset.row(0) @ A)).symmetrised())

    def covariance_map(self) -> Affine:
        (A, Q, *_), P = self.steps, self.update.before.covariance
        G = divide(P @ A.T, self.predicted)
        rest = self.identity - G @ A
        return Affine(G, (rest @ P @ rest.T + G @ Q @ G.T).symmetrised())

    def solved(self, r: Matrix, N: Matrix) -> tuple[Matrix, Array]:
        """V⁻¹Z and the diagonal of V⁻¹."""
        u = self.update.innovation * self.precision - self.gain.T @ r
        return u, self.precision + (self.gain.T @ N @ self.gain)[0, 0]


def check_gaps(system: System) -> Array:
    """Refuse a gap after which the filter of a quintic spline would keep under four digits."""
    valid, x = 1.0, system.rows.x[0]
    for term in (t for t in system.kernel.terms if isinstance(t, Wiener) and t._degree == 2):
        xp, (seen, noise) = namespace(system), system.noise(system.rows)
        ratio, ahead = xp.where(seen, noise, np.inf)[1:-3] / term.tau**2, x[4:] - x[1:-3]
        bandwidth = xp.maximum(ahead, ratio**0.2)
        rule = "Order 2 cannot cross a gap of over 10,000 bandwidths, so x must not jump"
        remedy = "Use order=1, or fit each cluster on its own."
        valid *= check(x[1:-3] - x[:-4] <= 1e4 * bandwidth, x[1:-3], rule, remedy)
    return valid


def reduce(system: System) -> Reduction:
    return Sweep(system).forward()


def solve(system: System, reduction: Reduction) -> tuple[Array, Array]:
    sweep = Sweep(system)

    def visit(smoother: Smoother, run: Callable[..., Any], *_: Any) -> tuple[Array, Array]:
        u, diagonal = smoother.solved(*run(smoother.r_map(), smoother.N_map()))
        return u.entries(sweep.batch)[0], diagonal

    u, diagonal = sweep.backward(reduction, [sweep.zeros(sweep.width), sweep.zeros()], visit)[1]
    return sweep.join(u), sweep.join(diagonal)


def score(system: System, reduction: Reduction, T: Array) -> tuple[Any, Array, Rows]:
    sweep = Sweep(system)
    T = sweep.form.from_entries(T)

    def visit(smoother: Smoother, run: Callable[..., Any], block: Block, _: Any) -> Any:
        r, N = run(smoother.r_map(), smoother.N_map())
        u, diagonal = smoother.solved(r, N)
        r, N = smoother.r_update(r), smoother.N_update(N)
        mean, P = smoother.update.before
        by_Q = (r @ r.T - N).symmetrised()
        by_A = r @ mean.T + by_Q @ smoother.steps.A @ P
        by_noise = u.inner(u) - diagonal

        def linearised(kernel: Kernel, sigma: Array, block: Block) -> Array:
            A, Q, z, _, noise = sweep.steps(kernel, sigma, block, T)
            return jnp.sum(by_A.inner(A) + 0.5 * (by_Q.inner(Q) + by_noise * noise) - u.inner(z))

        return jax.grad(linearised, (0, 1, 2))(system.kernel, system.sigma, block)

    start = [sweep.zeros(sweep.width), sweep.zeros()]
    (r, N), (kernels, sigmas, blocks) = sweep.backward(reduction, start, visit, T)

    def linearised(kernel: Kernel, rows: Rows) -> Array:
        return 0.5 * (r @ r.T - N).inner(sweep.initial(kernel, rows.x[0, 0]))

    kernel, rows = jax.grad(linearised, (0, 1))(system.kernel, system.rows)
    (from_blocks,) = jax.vjp(sweep.split, system.rows)[1](blocks)
    kernel = jax.tree.map(lambda a, b: a + b.sum(0), kernel, kernels)
    return kernel, sigmas.sum(), jax.tree.map(jnp.add, rows, from_blocks)


@jax.jit
def _project(system: System, wanted: Array, lower: Array, index: Array) -> tuple[Array, Array, Any]:
    """Means and variances at every row or, given a falling `index`, the chain over those rows."""
    sweep = Sweep(system, lower)
    reduction = sweep.forward()
    h = sweep.form.convert(sweep.dynamics.readout(wanted))

    def visit(smoother: Smoother, run: Callable[..., Any], _: Block, asked: Array) -> Any:
        G, C = smoother.covariance_map()
        if index is None:
            r, P = run(smoother.r_map(), Affine(G, C))
            spread: Any = jnp.broadcast_to((h @ P @ h.T)[0, 0], sweep.batch)
        else:  # Compose the backward steps from each asked row to the next.
            M = G * (1 - asked)
            r, *link = run(smoother.r_map(), Affine(M, G * asked), Affine(M, C))
            spread = [Packed.convert(X) for X in link]
        mean, P = kalman(smoother.update.before, smoother.steps)[0]
        return (h @ mean + h @ P @ r).entries(sweep.batch)[0], spread

    start, asked = [sweep.zeros(sweep.width), reduction.factor[1]], None
    if index is not None:
        start.insert(1, sweep.zeros(sweep.size))
        asked = jnp.zeros_like(system.rows.y).at[index].set(1.0).reshape(-1, *sweep.batch)
    means, spread = sweep.backward(reduction, start, visit, extra=asked)[1]
    if index is None:
        return reduction.triangle, sweep.join(means), sweep.join(spread)
    A, Q = (X.array.reshape(-1, *X.shape)[index] for X in spread)
    repeated = jnp.append(False, index[1:] == index[:-1])[:, None, None]
    A, Q = jnp.where(repeated, jnp.eye(sweep.size), A), jnp.where(repeated, 0.0, Q)
    chain = Chain(Packed(A), Packed(Q, True), Packed.convert(h), system.schedule)
    return reduction.triangle, sweep.join(means), chain


def _merge(rows: Rows, t: Array) -> tuple[Rows, Array]:
    """Add absent rows at the times t, and say in which row each time is."""
    xp, x, n = namespace(rows.x, t), rows.x[0], len(rows.y)
    if xp is np and len(t) == n and (t == x).all():
        return rows, np.arange(n)
    order = argsort(t[None])
    t = t if order is None else xp.asarray(t)[order]
    after = xp.searchsorted(x, t, side="right")
    new = xp.ones(len(t), bool)
    if xp is np:  # Times that the data has already need no row of their own.
        new = x[after - 1] != t
    index = after + xp.cumsum(new) - 1
    if xp is jnp or new.any():
        slots, times = (index, t) if xp is jnp else (index[new], t[new])
        added = assign(xp.zeros(n + len(slots), bool), slots, True)
        rows = rows.take(xp.maximum(xp.cumsum(~added) - 1, 0))
        rows = rows._replace(
            x=assign(rows.x[0], slots, times)[None],
            y=namespace(added, rows.y).where(added, np.nan, rows.y),
        )
    return rows, index if order is None else assign(xp.empty_like(index), order, index)


def _pick(array: Array, index: Array) -> Array:
    return namespace(array, index).take(array, index, -1)


class Joint(NamedTuple):
    """A chain over the query's points, and the independent mirror images left of the origin."""

    chain: Chain
    position: Array
    mirrored: list[Wiener]
    query: Query

    def covariance(self) -> Array:
        require_memory(4 * len(self.position) ** 2, "This covariance", "Ask for fewer points.")
        t, (derivative,) = self.query.x[0], self.query.derivative
        matrix = _pick(_pick(host(self.chain.covariance()), self.position).T, self.position)
        return sum((term.mirror(t[:, None], t, derivative) for term in self.mirrored), matrix)

    def sample(self, key: Array, count: int) -> Array:
        key, *keys = jax.random.split(key, 1 + len(self.mirrored))
        draws, (derivative,) = (
            _pick(self.chain.sample(key, count), self.position),
            self.query.derivative,
        )
        for term, key in zip(self.mirrored, keys):
            distance = term.distance(self.query.x[0])
            draws = draws + term.tau * paths.wiener(key, distance, count, term._degree - derivative)
        return draws


def project(system: System, _: Any, query: Query, joint: bool) -> tuple[Array, Array, Any]:
    t, (derivative,), lower = query.x[0], query.derivative, query.lower
    rows, index = _merge(system.rows, t if lower is None else namespace(t, lower).append(t, lower))
    if namespace(system, rows) is np:
        rows = rows.padded(size_class(max(len(rows.y), SHORTEST)))
    index, merged = index[: len(t)], system._replace(rows=rows).padded()
    chosen = [term for i, term in enumerate(system.process.terms) if i in query.terms]
    mirrored = [term for term in chosen if isinstance(term, Wiener) and term._origin is not None]
    leftmost = t if lower is None else lower
    if not is_traced(leftmost, system.origin) and (leftmost >= system.origin[0]).all():
        mirrored = []
    # As data, the terms and the first few derivatives all share one compilation.
    wanted = np.zeros((len(system.kernel.terms), max(derivative + 1, 3) if lower is None else 1))
    wanted[list(query.terms), derivative] = 1.0
    if joint:
        xp = namespace(index)
        order = xp.argsort(-index)
        falling = pad(index[order], size_class(len(t)))
        R, means, chain = _project(merged, wanted, None, falling)
        spread = Joint(
            chain, assign(xp.empty_like(order), order, xp.arange(len(t))), mirrored, query
        )
        return host(R), _pick(host(means), index), spread
    R, means, variances = host(_project(merged, wanted, lower, None))
    variances = _pick(variances, index)
    for term in mirrored:
        variances = variances + term.mirror(t, t, derivative)
        if lower is not None:
            variances += term.mirror(lower, lower, -1) - 2 * term.mirror(lower, t, -1)
    return R, _pick(means, index), variances


def warm_up(system: System) -> None:
    """Compile the prediction that all small problems of this model share."""
    if system.solver == "statespace" and system.size <= SHORTEST:
        terms = tuple(range(len(system.kernel.terms)))
        project(system, None, Query(system.rows.x[:, :1], terms, (0,)), False)
