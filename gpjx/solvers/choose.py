"""The solvers that gpjx has, and the choice among them."""

import functools

from gpjx.solvers.base import Shape, Solver
from gpjx.solvers.dense import Dense
from gpjx.solvers.statespace.schedules import Schedule, Sequential
from gpjx.solvers.statespace.solver import StateSpace


@functools.cache
def _built_in(schedule: type[Schedule]) -> dict[str, Solver]:
    """Every solver by its name. Of two that cost the same, "auto" takes the first."""
    return {solver.name: solver for solver in (StateSpace(schedule), Dense())}


NAMES = tuple(sorted(_built_in(Sequential)))
OPTIONS = ["auto", *NAMES]


def check_option(option: object) -> None:
    """Refuse a `solver=` that is not "auto", a solver's name or a `Solver`."""
    if not isinstance(option, Solver) and not (isinstance(option, str) and option in OPTIONS):
        raise ValueError(
            f"solver must be one of {OPTIONS} or an instance of a Solver, but is {option!r}."
        )


def choose_solver(option: str | Solver, schedule: type[Schedule], shape: Shape) -> Solver:
    """The solver that `GP(solver=option)` uses for a problem, which it has agreed to take."""
    solvers = _built_in(schedule)
    if isinstance(option, Solver):
        solver = option
    elif option == "auto":
        solver = min(solvers.values(), key=lambda solver: solver.cost(shape))
    else:
        solver = solvers[option]
    solver.admit(shape)
    return solver
