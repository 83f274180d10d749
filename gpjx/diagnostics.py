"""A check of the assumption that the noise is independent."""

from typing import NamedTuple

import numpy as np

from gpjx import fitting
from gpjx.data import ordinary_triangle
from gpjx.kernels import Matern12
from gpjx.starts import Plan, Search
from gpjx.system import System, Ties

GAIN = 6.0
"""In nats. Under independent noise, two idle parameters gain this about once in a thousand."""


class Correlation(NamedTuple):
    gain: float
    lengthscale: float
    rows: int


def correlated_noise(system: System) -> Correlation | None:
    """Refit with a Matérn-1/2 term, and report it if it is both wanted and short like noise.

    Residuals cannot show this, because a curve that chases the noise leaves them white. Long
    series are judged on a window from their middle.
    """
    n, window = len(system.rows.y), 512 if system.solver == "dense" else 4096
    rough = any(isinstance(term, Matern12) for term in system.kernel.terms)
    if len(system.rows.x) > 1 or n < 40 or rough:
        return None
    if n > window:
        rows = system.rows.take(slice((n - window) // 2, (n + window) // 2))
        shift = rows.x[:, 0] - system.corner
        if rows.covariates is not None:  # Keep those that the window determines.
            pivots = np.abs(ordinary_triangle(system._replace(rows=rows)).diagonal()[:-1])
            kept = pivots[-len(rows.covariates) :] > 1e-8 * np.linalg.norm(rows.covariates, axis=1)
            rows = rows._replace(covariates=rows.covariates[kept])
        system = system._replace(
            rows=rows,
            count=np.float64(window),
            ties=Ties(),
            corner=rows.x[:, 0],
            origin=system.origin + shift,
        )
    held = [name for name in system.kernel.parameters if not name.endswith(("tau", "lengthscale"))]
    fits = []
    for kernel in (system.kernel, system.kernel + Matern12()):
        named = (
            held
            if kernel is system.kernel or len(system.kernel.terms) > 1
            else ["0." + name for name in held]
        )
        plan = Plan(kernel, system.sigma, system.rows.variances is not None, named)
        fits += fitting.fit([Search(system._replace(kernel=kernel), plan)])
    plain, extended = fits
    if plain is None or extended is None:
        return None
    gain = extended.log_likelihood - plain.log_likelihood
    lengthscale = extended.values[f"{len(system.kernel.terms)}.lengthscale"]
    short = lengthscale < np.ptp(system.rows.x) / 20
    return Correlation(gain, lengthscale, len(system.rows.y)) if gain > GAIN and short else None
