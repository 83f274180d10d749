"""The posterior that users hold, and the checks of what they ask of it."""

from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.checks import probability, random_key, require_each, whole_number
from gpjx.core.memory import require_room_for_draws
from gpjx.core.precision import boundary
from gpjx.core.pytree import Pytree, replace
from gpjx.core.types import Array, DataLike, Scalar
from gpjx.distributions import deviates
from gpjx.distributions.multivariate import Multivariate
from gpjx.distributions.pointwise import Places, Pointwise
from gpjx.fitting.fit import Fit
from gpjx.fitting.result import FitResult
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.model.build import Problem
from gpjx.model.data import Precision
from gpjx.model.specification import kernel_of
from gpjx.posterior import quantities
from gpjx.posterior.bands import simultaneous_band
from gpjx.posterior.components import ComponentName
from gpjx.posterior.curve import Curve
from gpjx.posterior.gaussian import GaussianCurve
from gpjx.posterior.quantities import Derivative, Quantity
from gpjx.report.parameters import Integrated
from gpjx.report.summary import Findings, summarise
from gpjx.report.text import Report
from gpjx.tables.labels import RowLabels, check_indexes
from gpjx.tables.matrices import read_points

if TYPE_CHECKING:
    from gpjx.gp import GP


class Posterior(Pytree):
    """The distribution of the curve f given the data. `GP.fit` and `GP.condition` return one.

    Attributes:
        model: The `GP` at the parameters that this posterior is for.
        log_marginal_likelihood: The restricted (REML) log-likelihood there.
        fit_result: How the fit ended, or None if there was none.

    Example:
        posterior = gpjx.GP().fit(x, y)
        lower, upper = posterior.predict(x_new).interval(0.95)
        slope = posterior.predict(x_new, derivative=1)
        print(posterior.summary())

    Several methods share these options:
        derivative: An order. With several columns, an order for each: `(1, 0)` or `{"age": 1}`.
        component: A term's index, "trend", "covariates", "smooth" (all but the covariates), or
            a list of these. A term includes its own part of the flat trend.
        covariates: Their values at the new x. They are needed unless `component` leaves them out.
    """

    model: "GP"
    log_marginal_likelihood: Scalar
    fit_result: FitResult | None
    curve: Curve

    def __repr__(self) -> str:
        return f"{type(self).__name__}(kernel={self.kernel!r}, sigma={self.sigma})"

    @property
    def kernel(self) -> Kernel:
        """The kernel, with its parameters."""
        return cast(Kernel, self.model.kernel)

    @property
    def sigma(self) -> Scalar:
        """σ, the standard deviation of the noise in a row of weight 1, beyond any `yerr`."""
        return cast(Scalar, self.model.sigma)

    @property
    def solver(self) -> str:
        """The name of the solver that ran."""
        return self.curve.problem.system.solver.name

    @property
    @boundary
    def edf(self) -> Scalar:
        """The effective degrees of freedom: the trace of the matrix that takes y to the fit."""
        return self.curve.on_host().edf()

    @property
    @boundary
    def coefficients(self) -> Multivariate:
        """The distribution of β: of 1, x, x² and then the covariates, in the user's units."""
        return self.curve.on_host().coefficients()

    @property
    @boundary
    def knot_coefficients(self) -> Multivariate:
        """The distribution of the `ReLU` term's changes of slope, one for each knot."""
        return self.curve.on_host().knot_coefficients()

    @boundary
    def predict(
        self,
        x: DataLike | None = None,
        *,
        noise: bool = False,
        derivative: Derivative = 0,
        component: ComponentName | None = None,
        covariates: DataLike | None = None,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
    ) -> Pointwise:
        """The distribution of the curve at each point.

        Args:
            x: m points, of the kind that was fitted. By default, the observed ones.
            noise: Whether it is for a new observation, which adds σ²/weights + yerr².
            derivative, component, covariates: See `Posterior`.
            yerr, weights: Those of the new observations. At the observed x they, and the
                covariates, default to the fitted ones.

        Returns:
            A distribution whose `mean`, `std` and `interval(level)` have shape (m,).

        Example:
            lower, upper = posterior.predict([1.5, 2.5], noise=True).interval(0.9)
        """
        check_indexes(x=x, covariates=covariates, yerr=yerr, weights=weights)
        curve = self.curve.on_host()
        quantity = _ask(curve.problem, x, derivative, component, covariates)
        if noise and any(quantity.query.orders):
            raise ValueError("Noise has no derivative: pass noise=True or derivative=, not both.")
        if not noise and (yerr is not None or weights is not None):
            raise ValueError("yerr and weights describe a new observation. Pass noise=True too.")
        precision = Precision.read(quantity.length, yerr, weights, unit=curve.problem.data.unit)
        if x is None:
            precision = precision.or_else(curve.problem.data.rows)
        prediction = curve.pointwise(quantity, precision if noise else None)
        return prediction.located(_places(curve.problem, quantity.query.x, x))

    @boundary
    def covariance(
        self,
        x: DataLike | None = None,
        *,
        derivative: Derivative = 0,
        component: ComponentName | None = None,
        covariates: DataLike | None = None,
    ) -> Array:
        """The joint covariance of the curve at m points, with shape (m, m).

        The arguments are those of `predict`.
        """
        curve = self.curve.on_host()
        _, matrix = curve.moments(_ask_jointly(curve.problem, x, derivative, component, covariates))
        return matrix

    @boundary
    def sample(
        self,
        key: Array,
        x: DataLike | None = None,
        n: int = 1,
        *,
        derivative: Derivative = 0,
        component: ComponentName | None = None,
        covariates: DataLike | None = None,
    ) -> Array:
        """Joint draws of the curve.

        Args:
            key: A JAX key.
            x: m points. By default, the observed ones.
            n: How many draws.
            derivative, component, covariates: See `Posterior`.

        Returns:
            An array of shape (n, m).

        Example:
            peaks = grid[posterior.sample(jax.random.key(0), grid, 1000).argmax(axis=1)]
        """
        key = random_key(key)
        curve = self.curve.on_host()
        quantity = _ask_jointly(curve.problem, x, derivative, component, covariates)
        count = whole_number(n, "n", 1)
        require_room_for_draws(count * quantity.length)
        batches = list(curve.draws(quantity, key, count, batch=count))
        if len(batches) == 1:
            return batches[0]
        # Batches may differ in their parameters, so their order must not show.
        shuffle = deviates.uniform(key, (count,)).argsort()
        return namespace(batches, shuffle).concatenate(batches)[shuffle]

    @boundary
    def band(
        self,
        key: Array,
        x: DataLike | None = None,
        level: float = 0.95,
        *,
        derivative: Derivative = 0,
        component: ComponentName | None = None,
        covariates: DataLike | None = None,
        draws: int = 2000,
    ) -> tuple[Array, Array]:
        """A band that holds the curve at all of x at once. It is wider than `predict`'s intervals.

        Args:
            key: A JAX key, for the draws that set the band's width.
            x: m points. By default, the observed ones.
            level: The probability that the curve is inside at every point.
            derivative, component, covariates: See `Posterior`.
            draws: How many joint draws to use, at least.

        Returns:
            `(lower, upper)`, each of shape (m,).

        Example:
            lower, upper = posterior.band(jax.random.key(0), grid, derivative=1)
            is_surely_rising = (lower > 0).all()
        """
        key = random_key(key)
        curve = self.curve.on_host()
        quantity = _ask_jointly(curve.problem, x, derivative, component, covariates)
        count = whole_number(draws, "draws", 1)
        return simultaneous_band(curve, quantity, key, probability(level), count)

    @boundary
    def integral(
        self,
        a: DataLike,
        b: DataLike,
        *,
        component: ComponentName | None = None,
        covariates: DataLike | None = None,
    ) -> Pointwise:
        """The distribution of the curve's integral, for a model with one input column.

        Args:
            a: The lower limit.
            b: The upper limit, or m of them that are not below `a`. Dates count in days.
            component, covariates: See `Posterior`.

        Returns:
            A distribution of shape () or (m,), like `b`.

        Example:
            average = posterior.integral(0, 40).mean / 40
        """
        curve = self.curve.on_host()
        schema = curve.problem.data.schema
        if len(schema.fields) > 1:
            raise ValueError("integral needs a model with one input column, but this has several.")
        (lower,), _ = read_points(a, schema)
        (upper,), _ = read_points(b, schema)
        if len(lower) != 1 or not len(upper):
            raise ValueError(
                f"a must be one limit and b at least one, but they hold "
                f"{len(lower)} and {len(upper)}."
            )
        xp = namespace(lower, upper)
        sign = 1.0
        if len(upper) == 1:
            sign = xp.where(upper < lower, -1.0, 1.0)
            lower, upper = xp.minimum(lower, upper), xp.maximum(lower, upper)
        valid = require_each(upper >= lower, upper, "Several limits b must not be below a")
        quantity = quantities.integrals(curve.problem, lower[0], upper, component, covariates)
        areas = curve.pointwise(quantity._replace(factor=quantity.factor * valid * sign))
        if np.ndim(b):  # type: ignore[arg-type]
            return areas.located(_places(curve.problem, upper[None], b))
        return jax.tree.map(lambda leaf: leaf[..., 0], areas)

    @boundary
    def loo(self) -> Pointwise:
        """Leave one out: the distribution of each y given all the other rows, with shape (n,).

        Example:
            score = posterior.loo().log_prob(y).mean()
        """
        curve = self.curve.on_host()
        return curve.leave_one_out().located(_places(curve.problem, curve.problem.data.rows.x))

    @boundary
    def summary(self) -> Report:
        """Text with the parameters and coefficients, and notes on anything that needs care."""
        if is_traced(self):
            raise TypeError("A summary needs concrete values. Call it outside jit.")
        curve = self.curve.on_host()
        findings = Findings(
            problem=curve.problem,
            log_likelihood=self.log_marginal_likelihood,
            edf=curve.edf(),
            coefficients=curve.coefficients(),
            result=host(self.fit_result),
            integrated=self._integrated(),
        )
        return summarise(findings)

    def _integrated(self) -> Integrated | None:
        """For the summary, the posterior of any parameters that were integrated over."""
        return None


def model_at(model: "GP", problem: Problem) -> "GP":
    """The model with its own kernel, or the default, at a problem's parameters."""
    values = problem.system.parameters
    kernel = kernel_of(model, problem.data.columns).with_values(values)
    return replace(model, kernel=kernel, sigma=values[SIGMA])


def conditioned(model: "GP", problem: Problem) -> Posterior:
    """The posterior at a problem's own parameters."""
    curve, evidence = GaussianCurve.with_evidence(problem.checked())
    return Posterior(model_at(model, problem), evidence, None, curve)


def at_optimum(model: "GP", fit: Fit) -> Posterior:
    """The posterior at the parameters that a fit found."""
    values, log_likelihood, result = fit.optimum
    problem = fit.problem.with_values(values)
    return Posterior(model_at(model, problem), log_likelihood, result, GaussianCurve.of(problem))


def _ask(
    problem: Problem,
    x: DataLike | None,
    derivative: Derivative,
    component: ComponentName | None,
    covariates: DataLike | None,
) -> Quantity:
    points = None if x is None else read_points(x, problem.data.schema)[0]
    return quantities.at_points(problem, points, derivative, component, covariates)


def _ask_jointly(
    problem: Problem,
    x: DataLike | None,
    derivative: Derivative,
    component: ComponentName | None,
    covariates: DataLike | None,
) -> Quantity:
    quantity = _ask(problem, x, derivative, component, covariates)
    if not quantity.length:
        raise ValueError("x must hold at least one point, but is empty.")
    return quantity


def _places(problem: Problem, points: Array, source: DataLike | None = None) -> Places:
    """Points with the labels of the argument that they were read from, or else the data's."""
    labels = problem.data.labels if source is None else RowLabels.of(source)
    return Places(points, problem.data.schema, labels)
