"""The summary of a Gaussian process."""

from typing import NamedTuple

import numpy as np

from gpjx.core.types import Scalar
from gpjx.distributions.multivariate import Multivariate
from gpjx.fitting.result import FitResult
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.model.build import Problem
from gpjx.model.specification import TREND_DEGREES
from gpjx.report import parameters, text
from gpjx.report.correlation import correlated_noise
from gpjx.report.parameters import Integrated
from gpjx.report.text import Report, Table
from gpjx.trend import monomials

FEW = 30
"""Below this many observations, intervals at fitted parameters cover too little."""
ORIGIN_DIGITS = 2
"""The origin is shown to this many digits of its distance from the data."""


class Findings(NamedTuple):
    """All that a summary shows, on the host. At most one of the last two is there."""

    problem: Problem
    log_likelihood: Scalar
    edf: Scalar
    coefficients: Multivariate
    result: FitResult | None
    integrated: Integrated | None


def summarise(findings: Findings) -> Report:
    data = findings.problem.data
    system = findings.problem.system
    facts = {
        "kernel": system.kernel.outline(),
        "trend": _trend_in_words(findings.problem),
        "solver": system.solver.name,
        "observations": text.observations(system.count, int(data.rows.is_absent.sum())),
        "log marginal likelihood": f"{findings.log_likelihood:.4f}",
        "edf": f"{findings.edf:.2f} effective degrees of freedom",
    }
    if findings.result:
        facts["fit"] = findings.result.message

    parameter_table, notes = _parameter_table(findings)
    beta = findings.coefficients
    names = data.coefficient_names(system.trend)
    tables = [parameter_table, text.coefficient_table(names, beta.mean, beta.std, beta)]
    notes += _notes_on_intervals(findings) + _notes_on_origins(findings.problem)
    title = f"Gaussian process for {data.name} on {', '.join(data.schema.names)}"
    return text.lay_out(title, facts, tables, notes)


def _trend_in_words(problem: Problem) -> str:
    """Such as "linear" or, if it leaves some columns out, "linear in age, dose"."""
    trend = problem.system.trend.monomials
    degree = max(map(len, trend), default=-1)
    (name,) = (name or "none" for name, own in TREND_DEGREES.items() if own == degree)
    if trend == monomials.up_to(degree, problem.data.columns):
        return name
    columns = sorted({column for monomial in trend for column in monomial})
    return f"{name} in {', '.join(problem.data.schema.names[j] for j in columns)}"


def _parameter_table(findings: Findings) -> tuple[Table, list[str]]:
    if findings.integrated:
        return parameters.integrated_table(findings.problem, findings.integrated)
    if findings.result:
        return parameters.fitted_table(findings.problem, findings.result)
    return parameters.held_table(findings.problem), []


def _notes_on_intervals(findings: Findings) -> list[str]:
    """Reasons to distrust the intervals."""
    system = findings.problem.system
    free = findings.result.free if findings.result else ()
    notes = []
    if free and system.count < FEW:
        notes.append(
            "With so few observations, intervals at the fitted parameters are too narrow. "
            "GP.marginalize integrates over tau and sigma instead."
        )
    is_noise_estimated = findings.integrated is not None or SIGMA in free
    if is_noise_estimated and (found := correlated_noise(system)):
        notes.append(
            "The noise looks autocorrelated, so the curve chases it and its intervals are too "
            f"narrow. Add a Matern12 term for it: that gains {found.gain:.0f} nats on {found.rows} "
            f"rows, with a lengthscale of {found.lengthscale:.3g}. Then predict the curve with "
            "component=."
        )
    return notes


def _notes_on_origins(problem: Problem) -> list[str]:
    """Where x is counted from, without which the coefficients cannot be read."""
    schema = problem.data.schema
    system = problem.system
    notes = []
    for name, field in zip(schema.names, schema.fields):
        if field.kind.is_dated:
            notes.append(f"{name} counts days from its origin, {np.datetime64(field.offset, 'D')}.")
        elif field.offset:
            notes.append(f"The trend's origin is {name} = {field.offset}.")

    forms = [term.as_wiener() for term in system.process.terms]
    anchored = [form.column for form in forms if form and form.origin is not None]
    for j in anchored[:1]:
        spacing = system.trend.corner[j] - system.origin[j]
        rounded = np.round(system.origin[j], ORIGIN_DIGITS - int(np.log10(spacing or 1.0)))
        notes.append(
            "The coefficients are the trend that the process leaves from its origin, "
            f"{schema.names[j]} = {schema.fields[j].decode(rounded)}. "
            "The curve does not depend on that origin."
        )
    return notes
