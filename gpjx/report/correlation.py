"""A check of the assumption that the noise is independent."""

from typing import NamedTuple

import numpy as np

from gpjx.core.pytree import replace
from gpjx.fitting.maximise import maximise
from gpjx.fitting.plan import Options, make_plan
from gpjx.fitting.result import Optimum
from gpjx.fitting.search import prepare
from gpjx.kernels import Kernel, Matern12
from gpjx.likelihoods.gaussian import NO_TIES
from gpjx.parameters.parameter import Role
from gpjx.solvers.system import Rows, System

GAIN = 6.0
"""In nats. Under independent noise, two idle parameters gain this about once in a thousand."""
FEWEST_ROWS = 40
"""With fewer, even strong correlation rarely gains that much."""
SHORT = 1 / 20
"""Of the span. A term with a longer lengthscale is part of the curve, and not noise."""
DETERMINED = 1e-8
"""A covariate with less of its size left beside the earlier columns adds nothing to them."""


class Correlation(NamedTuple):
    """What a Matérn-1/2 term gained, on how many rows."""

    gain: float
    lengthscale: float
    rows: int


def correlated_noise(system: System) -> Correlation | None:
    """Refit with a Matérn-1/2 term, and report it if it is both wanted and short like noise.

    Residuals cannot show this, because a curve that chases the noise leaves them white. Long
    series are judged on a window from their middle.
    """
    has_such_a_term = any(term.absorbs_correlated_noise for term in system.kernel.terms)
    if len(system.rows.x) > 1 or system.length < FEWEST_ROWS or has_such_a_term:
        return None
    if system.length > system.solver.window_rows:
        system = _middle(system, system.solver.window_rows)
    larger_kernel = system.kernel + Matern12()
    plain = _refit(system, system.kernel)
    larger = _refit(system, larger_kernel)
    if isinstance(plain, str) or isinstance(larger, str):
        return None
    gain = larger.log_likelihood - plain.log_likelihood
    added = larger_kernel.with_values(larger.values).terms[-1]
    lengthscale = float(added.parameters["lengthscale"])
    if gain > GAIN and lengthscale < SHORT * np.ptp(system.rows.x):
        return Correlation(gain, lengthscale, system.length)
    return None


def _refit(system: System, kernel: Kernel) -> Optimum | str:
    """Tune the amplitudes, the lengths and σ, and hold the rest."""
    held = [slot.name for slot in kernel.slots() if slot.role not in (Role.AMPLITUDE, Role.LENGTH)]
    has_yerr = system.rows.variances is not None
    plan = make_plan(kernel, system.likelihood, has_yerr, Options(fixed=held))
    (outcome,) = maximise([prepare(replace(system, kernel=kernel), plan)])
    return outcome


def _middle(system: System, length: int) -> System:
    """The system of its middle rows alone."""
    rows = system.rows.take(slice((system.length - length) // 2, (system.length + length) // 2))
    baseline = system.trend.baseline
    if rows.covariates is not None:
        kept = _determined_covariates(system, rows)
        rows = rows._replace(covariates=rows.covariates[kept])
        baseline = baseline[np.append(kept, True)]
    corner = rows.x[:, 0]
    return replace(
        system,
        rows=rows,
        count=np.float64(length),
        ties=NO_TIES,
        trend=replace(system.trend, corner=corner, baseline=baseline),
        origin=system.origin + (corner - system.trend.corner),
    )


def _determined_covariates(system: System, rows: Rows) -> np.ndarray:
    """Which covariates have a coefficient that those rows determine."""
    assert rows.covariates is not None
    pivots = np.abs(replace(system, rows=rows).ordinary_triangle().diagonal())
    own = pivots[len(system.trend.monomials) : -1]
    return own > DETERMINED * np.linalg.norm(rows.covariates, axis=1)
