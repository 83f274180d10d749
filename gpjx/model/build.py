"""Bring a model and its data together as the system that a solver takes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import host, namespace
from gpjx.core.checks import require
from gpjx.core.ordering import preceding
from gpjx.core.pytree import replace, unchecked
from gpjx.core.types import Array, Scalar
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.model.arrange import RowMap, pad_shards, sort_rows, sort_traced_rows, without_certain_rows
from gpjx.model.data import Data, Observations
from gpjx.model.spacing import check_periods
from gpjx.model.specification import (
    MeanFunction,
    Specification,
    is_shift_invariant,
    kernel_of,
    known_mean,
    trend_of,
)
from gpjx.parameters.parametric import Values
from gpjx.solvers.base import Shape, Solver
from gpjx.solvers.choose import choose_solver
from gpjx.solvers.statespace.lanes import DEPTH, Sharded
from gpjx.solvers.statespace.solver import choose_schedule
from gpjx.solvers.system import Rows, System
from gpjx.trend.columns import Trend
from gpjx.trend.monomials import CONSTANT
from gpjx.trend.regression import check_count, check_rank

UNKNOWN_NOISE = Gaussian()
UNKNOWN_EXTRA_NOISE = replace(UNKNOWN_NOISE, sigma=np.float64(0))


class Problem(NamedTuple):
    """The data, their system, and the way between the two: less the mean, and by the row map."""

    data: Data
    mean: Scalar | MeanFunction | None
    system: System
    row_map: RowMap

    def with_values(self, values: Values) -> "Problem":
        return self._replace(system=self.system.with_values(values))

    def checked(self) -> "Problem":
        """The problem, if its solver can be accurate at its parameters."""
        valid = self.system.valid * self.system.solver.check(self.system)
        return self._replace(system=replace(self.system, valid=valid))


def read_data(model: Specification, observations: Observations) -> Data:
    return Data.read(observations, may_shift=is_shift_invariant(model))


def less_mean(rows: Rows, mean: Scalar | MeanFunction | None) -> Rows:
    return rows if mean is None else rows._replace(y=rows.y - known_mean(mean, rows.x))


def likelihood_of(model: Specification, data: Data) -> Gaussian:
    """A σ that was not given is 0 with `yerr`. Without, it is a placeholder for a fit."""
    if model.sigma is not None:
        return unchecked(Gaussian, sigma=host(model.sigma))
    return UNKNOWN_NOISE if data.rows.variances is None else UNKNOWN_EXTRA_NOISE


def build(
    model: Specification, data: Data, likelihood: Gaussian | None = None, shards: int = 1
) -> Problem:
    """Arrange the rows, choose the trend and the solver, and check that they go together.

    Args:
        likelihood: In place of the model's own.
        shards: The number of devices over which the rows lie. They then stay there.
    """
    likelihood = likelihood or likelihood_of(model, data)
    kernel = host(kernel_of(model, data.columns)).bound(data.schema)
    monomials = trend_of(model, kernel, data.columns)
    schedule = Sharded if shards > 1 else choose_schedule(model.schedule)

    def solver_for(rows: Rows) -> Solver:
        return choose_solver(model.solver, schedule, Shape(kernel, data.columns, len(rows.y)))

    valid = data.valid
    rows = less_mean(data.rows if shards > 1 else host(data.rows), model.mean)
    if not monomials and rows.covariates is None:
        rows = without_certain_rows(rows, kernel, likelihood)
    if shards > 1:
        rows = pad_shards(rows, shards, DEPTH)
        row_map = RowMap()
        x = rows.x[0]
        valid = valid * require(x >= preceding(x, -np.inf), "Sharded x must be sorted.")
    elif isinstance(rows.x, jax.Array):
        rows, row_map = sort_traced_rows(rows, likelihood, _traced_length(solver_for(rows), rows))
    else:
        rows, row_map = sort_rows(rows, likelihood)

    xp = namespace(rows)
    # Concrete rows have lost those that were absent.
    count = (
        np.float64(len(rows.y)) if xp is np else (~rows.is_absent).sum(dtype=np.int32).astype(float)
    )
    width = len(monomials) + len(rows.measured()) - 1
    limits.FLAT_COLUMNS.check(width)
    check_count(int(count) if xp is np else len(data.rows.y), width)
    rows, ties = row_map.collapse(rows)

    landmarks = _Landmarks.of(rows)
    baseline = landmarks.greatest if CONSTANT in monomials else np.zeros(len(landmarks.greatest))
    system = System(
        kernel=kernel,
        likelihood=likelihood,
        rows=rows,
        count=count,
        trend=Trend(landmarks.first, baseline, monomials),
        origin=landmarks.origin(count),
        ties=ties,
        valid=valid,
        solver=solver_for(rows),
    )
    if xp is np:
        _check_design(system, data)
    check_periods((slot for slot in kernel.slots() if slot.kind.is_held), rows.x, data.schema)
    valid = valid * system.process.check_points(rows.x)
    # As a Python float it would be weakly typed, and compile apart from an array.
    valid = valid if isinstance(valid, jax.Array) else np.float64(valid)
    return Problem(data, model.mean, replace(system, valid=valid), row_map)


def _traced_length(solver: Solver, rows: Rows) -> int:
    """Under a trace the length is fixed, so it is padded only for a solver that needs it."""
    return solver.padded_length(len(rows.y)) if solver.needs_padding else len(rows.y)


class _Landmarks(NamedTuple):
    """Places in the data from which to measure, for accuracy's sake. They have no gradient."""

    first: Array
    """The least value in each column of x."""
    last: Array
    """The greatest."""
    greatest: Array
    """The greatest value of each covariate, and then of y."""

    @classmethod
    def of(cls, rows: Rows) -> "_Landmarks":
        if namespace(rows) is not np:
            return cls._traced(jax.lax.stop_gradient(rows))
        greatest = np.array([column.max() for column in rows.measured()])
        if len(rows.x) == 1:  # It is sorted.
            return cls(rows.x[:, 0].copy(), rows.x[:, -1], greatest)
        return cls(rows.x.min(axis=1), rows.x.max(axis=1), greatest)

    @classmethod
    def _traced(cls, rows: Rows) -> "_Landmarks":
        def larger(some: list[jax.Array], others: list[jax.Array]) -> list[jax.Array]:
            return list(map(jnp.maximum, some, others))

        is_absent = jnp.isnan(rows.y)
        columns = [jnp.where(is_absent, -np.inf, c) for c in (*-rows.x, *rows.x, *rows.measured())]
        # One joint reduction makes no temporaries, where each separate one would.
        tops = jax.lax.reduce(columns, [-np.inf] * len(columns), larger, [0])
        d = len(rows.x)
        return cls(-jnp.stack(tops[:d]), jnp.stack(tops[d : 2 * d]), jnp.stack(tops[2 * d :]))

    def origin(self, count: Scalar) -> Array:
        """One mean spacing left of the data."""
        xp = namespace(self.first)
        spacing = (self.last - self.first) / xp.maximum(count - 1, 1)
        return self.first - xp.where(self.last > self.first, spacing, 1.0)


def _check_design(system: System, data: Data) -> None:
    """Refuse flat columns that are collinear."""
    rows = system.rows
    trend = system.trend
    is_polynomial = rows.covariates is None and len(rows.x) == 1
    if is_polynomial and _has_distinct(np.asarray(rows.x[0]), trend.width):
        return
    R = system.ordinary_triangle()
    check_rank(R, trend.own_sizes(R, system.length**0.5), data.coefficient_names(trend))


def _has_distinct(x: np.ndarray, count: int) -> bool:
    """Whether sorted x has at least `count` different values."""
    position = 0
    for _ in range(count - 1):
        position = int(x.searchsorted(x[position], "right"))
        if position == len(x):
            return False
    return True
