"""The state-space solver's side of the solver interface."""

import math
from typing import cast

import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import namespace
from gpjx.core.checks import require_each
from gpjx.core.devices import on_cpu
from gpjx.core.types import Array, Numbers, Validity
from gpjx.linalg.small import Matrix
from gpjx.solvers.base import Gradient, Joint, Projection, Query, Reduction, Shape, Solution, Solver
from gpjx.solvers.statespace import gradient, projection
from gpjx.solvers.statespace.lanes import Lanes
from gpjx.solvers.statespace.schedules import Schedule, Sequential
from gpjx.solvers.statespace.smoother import Smoother
from gpjx.solvers.statespace.sweep import Filtered, Stretch, Sweep
from gpjx.solvers.system import System

SCHEDULES: dict[str, type[Schedule]] = {"sequential": Sequential, "lanes": Lanes}

SMALL_STATE = 16
"""Up to this size the filter is never much slower than a dense factorisation, even on few rows."""
CUBED_STATES_PER_STEP = 2000
"""Above it, a step takes as long as states³ over this many steps of a small filter."""
LONGEST_GAP = 1e4
"""In bandwidths. After a longer gap, the filter of a quintic spline keeps under four digits."""


def choose_schedule(option: str) -> type[Schedule]:
    """The schedule that `GP(schedule=option)` uses on the default device."""
    if option == "auto":
        return Sequential if on_cpu() else Lanes
    return SCHEDULES[option]


class StateSpace(Solver):
    """Factorise V by a Kalman filter, for one column and a kernel with a state-space form."""

    schedule: type[Schedule]

    name = "statespace"
    needs_padding = True

    @property
    def uses_one_core(self) -> bool:
        return self.schedule is Sequential

    def cost(self, shape: Shape) -> float:
        states = shape.kernel.states
        if shape.columns > 1 or states > limits.STATES.most:
            return math.inf
        # A process whose variance grows loses digits in a dense matrix, so it stays here.
        if states <= SMALL_STATE or not shape.kernel.is_stationary:
            return shape.rows
        return shape.rows * (1 + states**3 / CUBED_STATES_PER_STEP)

    def admit(self, shape: Shape) -> None:
        if shape.columns > 1 or shape.kernel.states == math.inf:
            raise ValueError(
                'solver="statespace" needs one input column and a kernel with an O(n) form, but '
                f'got {shape.columns} column(s) and {shape.kernel!r}. Pass solver="auto".'
            )
        limits.STATES.check(shape.kernel.states, "the kernel")

    def check(self, system: System) -> Validity:
        valid: Validity = 1.0
        for term in system.kernel.terms:
            if (form := term.as_wiener()) and form.order == 2:
                valid = valid * _check_quintic_gaps(system, form.tau)
        return valid

    def warm_up(self, system: System) -> None:
        """Compile the prediction that all small problems of this model share."""
        if system.padded_length <= projection.SHORTEST:
            terms = tuple(range(len(system.kernel.terms)))
            self.project(system, None, Query(system.rows.x[:, :1], terms, orders=(0,)))

    def reduce(self, system: System) -> Reduction:
        filtered = Sweep(system, self.schedule).forward()
        return Reduction(filtered.logdet, filtered.triangle, factor=filtered)

    def score(self, system: System, reduction: Reduction, T: Array) -> Gradient:
        return gradient.score(Sweep(system, self.schedule), cast(Filtered, reduction.factor), T)

    def solve(self, system: System, kept: Reduction | None, columns: Array) -> Solution:
        sweep = Sweep(system, self.schedule, columns=columns)
        filtered = sweep.forward()

        def read(smoother: Smoother, _: Stretch, adjoints: list[Matrix]) -> tuple[Array, Numbers]:
            r, N = adjoints
            return smoother.solved(r).entries(sweep.batch)[0], smoother.inverse_diagonal(N)

        _, (values, diagonal) = sweep.adjoint(filtered, read)
        return Solution(sweep.join(values), sweep.join(cast(Array, diagonal)), filtered.triangle)

    def project(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        return projection.project(system, self.schedule, query)

    def integrate(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        return projection.project(system, self.schedule, query)  # An integral is one more state.

    def project_jointly(
        self, system: System, kept: Reduction | None, query: Query
    ) -> Projection[Joint]:
        return projection.project_jointly(system, self.schedule, query)


def _check_quintic_gaps(system: System, tau: Array) -> Validity:
    """Compare the gap before each row with the bandwidth after it.

    That is the larger of (noise/τ²)^⅕ and the span of the next three rows, which fix the state.
    """
    xp = namespace(system)
    (x,) = system.rows.x
    noise = system.noise(system.rows)
    here = slice(1, -3)
    ratio = xp.where(noise.is_present, noise.variance, np.inf)[here] / tau**2
    bandwidth = xp.maximum(x[4:] - x[here], ratio**0.2)
    gap = x[here] - x[:-4]
    rule = f"Order 2 cannot cross a gap of over {LONGEST_GAP:,.0f} bandwidths, so x must not jump"
    remedy = "Use order=1, or fit each cluster on its own."
    return require_each(gap <= LONGEST_GAP * bandwidth, x[here], rule, remedy)
