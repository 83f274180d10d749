"""The forward and backward passes over a padded system.

Work goes block by block. The forward pass keeps only the state at which each block starts, and
the backward pass filters each block again, so no temporary grows with n.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from gpjx.core.ordering import preceding
from gpjx.core.pytree import replace
from gpjx.core.types import Array, Scalar
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.linalg.packed import Packed
from gpjx.linalg.small import Matrix
from gpjx.linalg.triangles import triangle
from gpjx.linalg.unrolled import Unrolled
from gpjx.solvers.statespace.dynamics import Dynamics
from gpjx.solvers.statespace.recurrences import Affine, CurvatureStep, State, Step, kalman, whiten
from gpjx.solvers.statespace.schedules import Schedule
from gpjx.solvers.statespace.smoother import Smoother
from gpjx.solvers.system import Rows, System

Output = TypeVar("Output")

MOST_UNROLLED_STATES = 3
MOST_UNROLLED_COLUMNS = 10
"""Beyond either, unrolled matrices take longer to compile than they save."""


class Stretch(NamedTuple):
    """A block of consecutive rows or, stacked along a first axis, all the blocks."""

    rows: Rows
    previous: Array
    """The time of the row before them."""
    columns: Array | None
    """What to solve for in these rows, if not Z."""
    asked: Array | None
    """1.0 in the rows at which a joint query asks."""


class Filtered(NamedTuple):
    """The result of the forward pass."""

    logdet: Array
    triangle: Array
    entries: State
    """The state at the start of each block."""
    last_covariance: Matrix


class _Totals(NamedTuple):
    state: State
    logdet: Array
    triangle: Array


class Sweep:
    """The passes over one system.

    Args:
        lower: With it, the state also holds integrals from there.
        columns: What to solve for, with shape (k, n). By default it is the system's Z.
    """

    def __init__(
        self,
        system: System,
        schedule: type[Schedule],
        lower: Scalar | None = None,
        columns: Array | None = None,
    ) -> None:
        self.system = system
        self.lower = lower
        self.columns = columns
        self.dynamics = Dynamics(system.process, lower)
        self.states = self.dynamics.size
        self.width = system.trend.width + 1 if columns is None else len(columns)
        is_unrolled = self.states <= MOST_UNROLLED_STATES and self.width <= MOST_UNROLLED_COLUMNS
        self.form: type[Matrix] = Unrolled if is_unrolled else Packed
        self.schedule = schedule(system.length, self.states, self.width, is_unrolled)
        self.batch = (self.schedule.block,)

    def split(self, rows: Rows, asked: Array | None = None) -> Stretch:
        """All the blocks."""

        def cut(values: Array) -> jax.Array:
            count = self.system.length // self.schedule.block  # Not −1: there may be no covariates.
            return jnp.moveaxis(values.reshape(*values.shape[:-1], count, *self.batch), -2, 0)

        blocks, columns, asked = jax.tree.map(cut, (rows, self.columns, asked))
        previous = jnp.append(rows.x[0, :1], blocks.x[:-1, 0, -1])
        return Stretch(blocks, previous, columns, asked)

    def join(self, blocks: Array) -> jax.Array:
        """Outputs of shape (blocks, ..., block) as (..., n)."""
        return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)

    def zero_mean(self, width: int | None = None) -> Matrix:
        return self.form.convert(Unrolled.zeros(self.states, width or self.width)).filled()

    def zero_covariance(self) -> Matrix:
        return self.form.convert(Unrolled.zeros(self.states, self.states)).symmetrised().filled()

    def initial(self, kernel: Kernel, t: Scalar) -> Matrix:
        """The covariance of the state at the first time."""
        dynamics = Dynamics(replace(self.system, kernel=kernel).process, self.lower)
        return self.form.convert(dynamics.initial(t)).filled()

    def steps(
        self, kernel: Kernel, likelihood: Gaussian, stretch: Stretch, T: Matrix | None = None
    ) -> Step:
        """The filter's steps over a block, observing the columns times T.

        The parameters are arguments so that a gradient can be taken in them.
        """
        system = replace(self.system, kernel=kernel, likelihood=likelihood)
        t = stretch.rows.x[0]
        A, Q = Dynamics(system.process, self.lower).step(preceding(t, stretch.previous), t)
        columns = system.columns(stretch.rows) if stretch.columns is None else [*stretch.columns]
        z = self.form.convert(Unrolled([columns]))
        noise = system.noise(stretch.rows)
        kind = CurvatureStep if self.dynamics.holds_curvature else Step
        return kind(
            A=self.form.convert(A).spread(self.batch),
            Q=self.form.convert(Q).spread(self.batch),
            z=(z if T is None else z @ T).spread(self.batch),
            present=noise.is_present.astype(float),
            noise=noise.variance,
        )

    def forward(self) -> Filtered:
        """Filter, and fold each block's innovations into the triangle."""
        system = self.system

        def advance(totals: _Totals, stretch: Stretch) -> tuple[_Totals, State]:
            steps = self.steps(system.kernel, system.likelihood, stretch)
            state, innovation = self.schedule.filter(whiten, totals.state, steps)
            values = innovation.value.entries(self.batch)[0]
            weights = innovation.precision * steps.present
            R = triangle(totals.triangle.T, values, weights=(1.0, weights))
            logdet = totals.logdet - jnp.log(innovation.precision).sum()
            return _Totals(state, logdet, R), totals.state

        start = _Totals(
            state=State(self.zero_mean(), self.initial(system.kernel, system.rows.x[0, 0])),
            logdet=jnp.zeros(()),
            triangle=jnp.zeros((self.width, self.width)),
        )
        totals, entries = jax.lax.scan(advance, start, self.split(system.rows))
        return Filtered(totals.logdet, totals.triangle, entries, totals.state.covariance)

    def backward(
        self,
        filtered: Filtered,
        start: list[Matrix],
        maps: Callable[[Smoother, Stretch], list[Affine]],
        read: Callable[[Smoother, Stretch, list[Matrix]], Output],
        T: Matrix | None = None,
        asked: Array | None = None,
    ) -> tuple[list[Matrix], Output]:
        """Run linear recurrences from the last row to the first.

        Args:
            start: Their values after the last row.
            maps: Gives their steps in a block.
            read: Makes a block's output from their values at its rows.

        Returns:
            Their values before the first row, and the stacked outputs.
        """
        system = self.system

        def retreat(
            values: list[Matrix], block: tuple[Stretch, State]
        ) -> tuple[list[Matrix], Output]:
            stretch, entry = block
            steps = self.steps(system.kernel, system.likelihood, stretch, T)
            if T is not None:
                entry = entry._replace(mean=entry.mean @ T)
            _, update = self.schedule.filter(kalman, entry, steps)
            smoother = Smoother(steps, update)
            own_maps = [
                Affine(each.M.spread(self.batch), each.offset.spread(self.batch))
                for each in maps(smoother, stretch)
            ]
            values, at_rows = self.schedule.linear(values, own_maps, reverse=True)
            return values, read(smoother, stretch, at_rows)

        blocks = (self.split(system.rows, asked), filtered.entries)
        return jax.lax.scan(retreat, start, blocks, reverse=True)

    def adjoint(
        self,
        filtered: Filtered,
        read: Callable[[Smoother, Stretch, list[Matrix]], Output],
        T: Matrix | None = None,
    ) -> tuple[list[Matrix], Output]:
        """`backward` for the adjoint r and its variance N."""

        def maps(smoother: Smoother, _: Stretch) -> list[Affine]:
            return [smoother.r_map(), smoother.N_map()]

        return self.backward(filtered, [self.zero_mean(), self.zero_covariance()], maps, read, T)
