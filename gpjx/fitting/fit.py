"""One fit, from checked data to the parameters at the maximum.

plan (what may move) → build (the system) → search (the ranges) → maximise (starts and climbs)
"""

from typing import NamedTuple

from gpjx.core.arrays import is_traced
from gpjx.fitting.maximise import maximise
from gpjx.fitting.plan import Options, Plan, make_plan
from gpjx.fitting.progress import progress_bar
from gpjx.fitting.result import Optimum
from gpjx.fitting.search import Search, prepare
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.model.build import Problem, build, likelihood_of
from gpjx.model.data import Data
from gpjx.model.spacing import check_periods
from gpjx.model.specification import Specification, kernel_of


class Fit(NamedTuple):
    """A problem at the parameters from which the search began, and where the search ended."""

    problem: Problem
    optimum: Optimum


def plan_for(model: Specification, data: Data, options: Options) -> Plan:
    """The plan. It is the same for all data that have as many columns, and agree on `yerr`."""
    if is_traced(model, data):
        raise TypeError(
            "fit cannot be traced. Under jit, use log_marginal_likelihood and condition."
        )
    kernel = kernel_of(model, data.columns)
    has_yerr = data.rows.variances is not None
    plan = make_plan(kernel, likelihood_of(model, data), has_yerr, options)
    if model.sigma is None and not has_yerr and SIGMA not in plan.free:
        raise ValueError("fixed names sigma, but it has no value. Pass GP(..., sigma=...).")
    return plan


def set_up(model: Specification, data: Data, plan: Plan) -> tuple[Problem, Search]:
    likelihood = likelihood_of(model, data)
    if SIGMA in plan.restarts:  # A σ that is tuned is positive, and rows are arranged for that.
        likelihood = likelihood.with_values(plan.restarts)
    problem = build(model, data, likelihood)
    if len(plan.free) < len(plan.entries):
        fixed = [slot for slot in problem.system.slots() if slot.name not in plan.free]
        check_periods(fixed, problem.system.rows.x, data.schema)
    return problem, prepare(problem.system, plan)


def fit(model: Specification, data: Data, options: Options, progress: bool | None) -> Fit:
    """See `GP.fit`."""
    problem, search = set_up(model, data, plan_for(model, data, options))
    with progress_bar(progress, "steps") as advance:
        (outcome,) = maximise([search], advance, warms_up=True)
    if isinstance(outcome, str):
        raise ValueError(outcome)
    return Fit(problem, outcome)
