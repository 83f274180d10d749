"""The curve at given parameters, which is a Gaussian process.

A solver gives the process g as if β were known. The flat prior on β is added here, once for all
solvers: a quantity with columns h gains (h − HᵀV⁻¹k)ᵀβ, where β has its regression's posterior.
"""

from collections.abc import Iterator
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import host, namespace
from gpjx.core.checks import require
from gpjx.core.pytree import replace, unchecked
from gpjx.core.types import Array, Scalar, Validity
from gpjx.distributions import deviates
from gpjx.distributions.families import Normal
from gpjx.distributions.multivariate import MultivariateNormal
from gpjx.likelihoods.gaussian import NO_TIES
from gpjx.model.build import Problem, less_mean
from gpjx.model.data import Precision
from gpjx.model.evidence import SINGULAR, log_evidence
from gpjx.posterior import quantities
from gpjx.posterior.curve import Curve
from gpjx.posterior.quantities import Quantity
from gpjx.solvers.base import Projection, Reduction
from gpjx.solvers.system import System
from gpjx.trend.regression import Regression

Spread = TypeVar("Spread")

UNINFORMED = 1e-12
"""A row that keeps less of its precision is all that fixes some coefficient."""


@jax.jit
def _reduce(system: System) -> Reduction:
    return system.solver.reduce(system)


def _kept(system: System) -> Reduction | None:
    """The reduction, if the solver wants it kept."""
    return _reduce(system.padded()) if system.solver.keeps_factor else None


@jax.jit
def _condition(system: System) -> tuple[Array, Reduction | None]:
    # XLA shares the one factorisation between the two.
    return log_evidence(system), _reduce(system) if system.solver.keeps_factor else None


@jax.jit
def _restricted_precision(system: System, kept: Reduction | None) -> tuple[Array, Array]:
    """Py and the diagonal of P, for P = V⁻¹ − V⁻¹H(HᵀV⁻¹H)⁻¹HᵀV⁻¹."""
    solution = system.solver.solve(system, kept, jnp.stack(system.columns(system.rows)))
    fitted, loadings = Regression.of(solution.triangle).apply(solution.values[:-1])
    diagonal = solution.diagonal - (loadings**2).sum(0)
    return solution.values[-1] - fitted, diagonal * (diagonal > UNINFORMED * solution.diagonal)


class GaussianCurve(Curve):
    """The posterior process at the problem's parameters.

    Attributes:
        kept: The solver's factor, if it keeps one.
        valid: NaN if the system is singular or, under a trace, its input is bad.
    """

    kept: Reduction | None
    valid: Validity

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """For a problem that is known to be sound."""
        return cls(problem, _kept(problem.system), np.float64(1))

    @classmethod
    def with_evidence(cls, problem: Problem) -> tuple[Self, Array]:
        """For any problem, together with its log marginal likelihood."""
        evidence, kept = _condition(problem.system.padded())
        evidence = host(evidence)
        is_sound = evidence == evidence
        require(is_sound, SINGULAR)
        return cls(problem, kept, namespace(evidence).where(is_sound, 1.0, np.nan)), evidence

    @property
    def system(self) -> System:
        return self.problem.system

    def _factor(self, quantity: Quantity) -> Validity:
        return quantity.factor * host(self.valid)

    def _with_trend(
        self, quantity: Quantity, projection: Projection[Spread]
    ) -> tuple[Array, Array]:
        """The mean, and the loadings on β's uncertainty, with shape (p, m)."""
        means = projection.means
        fitted, loadings = Regression.of(projection.triangle).apply(quantity.columns - means[:-1])
        factor = self._factor(quantity)
        return (quantity.offset + means[-1] + fitted) * factor, loadings * factor

    def pointwise(self, quantity: Quantity, noise: Precision | None = None) -> Normal:
        if not quantity.length:
            return Normal(np.zeros(0), np.zeros(0))
        solver = self.system.solver
        project = solver.project if quantity.query.lower is None else solver.integrate
        projection = project(self.system, self.kept, quantity.query)
        mean, loadings = self._with_trend(quantity, projection)
        given_beta = namespace(projection.spread).maximum(projection.spread, 0.0)
        variance = given_beta + (loadings**2).sum(0)
        if noise is not None:
            own = self.system.likelihood.variance(noise.weights, noise.variances)
            variance = variance + own * noise.valid
        return Normal(mean, variance * abs(self._factor(quantity)))

    def moments(self, quantity: Quantity) -> tuple[Array, Array]:
        projection = self.system.solver.project_jointly(self.system, self.kept, quantity.query)
        mean, loadings = self._with_trend(quantity, projection)
        matrix = (projection.spread.covariance() + loadings.T @ loadings) * self._factor(quantity)
        xp = namespace(matrix)
        negative_variances = xp.diag(xp.minimum(matrix.diagonal(), 0.0))  # From rounding.
        return mean, (matrix + matrix.T) / 2 - negative_variances

    def draws(self, quantity: Quantity, key: Array, count: int, batch: int) -> Iterator[Array]:
        projection = self.system.solver.project_jointly(self.system, self.kept, quantity.query)
        mean, loadings = self._with_trend(quantity, projection)
        for start in range(0, count, batch):
            trend_key, process_key = jax.random.split(jax.random.fold_in(key, start))
            n = min(batch, count - start)
            trend = deviates.standard(trend_key, n, (len(loadings),)) @ loadings
            yield mean + trend + projection.spread.sample(process_key, n)

    def leave_one_out(self) -> Normal:
        """Without row i, y[i] has mean y[i] − (Py)[i]/P[i, i] and variance 1/P[i, i]."""
        rows = self.problem.data.rows
        system, kept = self._with_every_row()
        valid = host(self.valid)
        xp = namespace(self.problem, valid)

        def in_callers_order(values: Array) -> Array:
            present = xp.where(system.rows.is_absent, np.nan, values[: system.length])
            return self.problem.row_map.restore(present, len(rows.y))

        residual, precision = map(
            in_callers_order, host(_restricted_precision(system.padded(), kept))
        )
        mean = (rows.y - residual / xp.where(precision > 0, precision, np.nan)) * valid
        variance = valid / precision
        is_absent = xp.isnan(precision)
        if xp is np and not is_absent.any():
            return Normal(mean, variance)
        # Leaving out a row that is absent changes nothing.
        own_noise = Precision(rows.weights, rows.variances, valid=1.0)
        whole = self.pointwise(quantities.at_points(self.problem, None), own_noise)
        return Normal(
            xp.where(is_absent, whole.mean, mean), xp.where(is_absent, whole.variance, variance)
        )

    def _with_every_row(self) -> tuple[System, Reduction | None]:
        """The system with no ties collapsed, and what its solver keeps."""
        data, mean, system, row_map = self.problem
        if row_map.tie_starts is None:
            return system, self.kept
        system = replace(system, rows=row_map.sort(less_mean(data.rows, mean)), ties=NO_TIES)
        return system, _kept(system)

    def edf(self) -> Scalar:
        """The trace of the matrix that takes y to the fit: Σ (1 − noise[i] P[i, i])."""
        system = self.system.padded()
        noise = system.noise(system.rows)
        _, precision = host(_restricted_precision(system, self.kept))
        return (noise.is_present * (1 - noise.variance * precision)).sum() * host(self.valid)

    def coefficients(self) -> MultivariateNormal:
        reduction = self.kept or _reduce(self.system.padded())
        regression = Regression.of(host(reduction.triangle) * host(self.valid))
        basis = self.system.trend.user_basis()
        mean = basis.matrix @ regression.estimate + basis.shift
        return MultivariateNormal.from_root(mean, basis.matrix @ regression.root)

    def knot_coefficients(self) -> MultivariateNormal:
        slopes, matrix = self.moments(quantities.knot_slopes(self.system))

        def changes(values: Array) -> Array:
            return namespace(values).diff(values, prepend=0.0)

        covariance = changes(changes(matrix).T)
        return unchecked(MultivariateNormal, mean=changes(slopes), covariance=covariance)
