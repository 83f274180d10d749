"""Bayesian linear regression, with flat priors on the coefficients and on log σ."""

import dataclasses
import math

import numpy as np

from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.precision import boundary
from gpjx.core.pytree import Pytree
from gpjx.core.types import Array, DataLike, Numbers, Scalar
from gpjx.distributions.families import InverseChi, StudentT
from gpjx.distributions.multivariate import MultivariateT
from gpjx.distributions.pointwise import Places
from gpjx.model import least_squares
from gpjx.model.data import Precision
from gpjx.model.least_squares import Design
from gpjx.report import text
from gpjx.report.text import Report
from gpjx.tables.labels import RowLabels, check_indexes
from gpjx.tables.matrices import read_regressors
from gpjx.tables.read import read_numbers
from gpjx.trend.regression import Regression


class LinearPosterior(Pytree):
    """The posterior of a linear regression. `linear_regression` returns one.

    Attributes:
        coefficients: A multivariate t with ν = n − p, location β̂ and scale matrix s²(HᵀH)⁻¹.
            Any intercept comes first.
        residual_std: s, the usual estimate of σ.
    """

    coefficients: MultivariateT
    residual_std: Scalar
    design: Design = dataclasses.field(repr=False)

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return self.design.names

    @property
    @boundary
    def sigma_posterior(self) -> InverseChi:
        """The distribution of σ."""
        return InverseChi(self.residual_std, self.coefficients.df)  # type: ignore[arg-type]

    @property
    @boundary
    def r_squared(self) -> Scalar:
        """The share of variance explained: about the mean with an intercept, else about zero."""
        first = 1 if self.design.trend.has_constant else 0
        squares = host(self.design.triangle)[first:, -1] ** 2
        return 1 - squares[-1] / squares.sum()

    @property
    @boundary
    def log_likelihood(self) -> Scalar:
        """The Gaussian log-likelihood at its maximum."""
        design = host(self.design)
        variance = design.triangle[-1, -1] ** 2 / design.count
        per_row = namespace(variance).log(2 * math.pi * variance) + 1
        return 0.5 * (design.log_weights - design.count * per_row)

    @boundary
    def rss(self, beta: DataLike) -> Array:
        """The weighted residual sum of squares at each β, for `beta` of shape (..., p)."""
        points = read_numbers(beta, "beta")
        p = len(self.names)
        if points.shape[-1:] != (p,):
            raise ValueError(f"beta must have shape (..., {p}), but has {points.shape}.")
        design = host(self.design)
        # The basis only adds multiples of the slopes to the intercept; its inverse takes them off.
        inverse_basis = 2 * np.eye(p) - design.trend.user_basis().matrix
        change = (points - host(self.coefficients.loc)) @ inverse_basis.T
        R = design.triangle
        return R[-1, -1] ** 2 + ((change @ R[:-1, :-1].T) ** 2).sum(-1)

    @boundary
    def predict(
        self, X_new: DataLike, noise: bool = False, *, weights: DataLike | None = None
    ) -> StudentT:
        """The distribution of the mean response at each of m rows.

        Args:
            X_new: The regressors. A frame is matched by column name.
            noise: Whether it is for a new y, which adds σ²/weights.
            weights: Those of the new observations.

        Returns:
            A distribution whose `mean`, `std` and `interval(level)` have shape (m,).

        Example:
            lower, upper = posterior.predict(X_new, noise=True).interval(0.95)
        """
        check_indexes(X_new=X_new, weights=weights)
        design = host(self.design)
        X, _ = read_regressors(X_new, "X", schema=design.schema)
        precision = Precision.read(X.shape[1], None, weights)
        if weights is not None and not noise:
            raise ValueError("weights describe a new observation. Pass noise=True too.")
        mean, loadings = Regression.of(design.triangle).apply(design.columns(X))
        variance = (loadings**2).sum(0)
        if noise:
            weight: Numbers = 1.0 if precision.weights is None else precision.weights
            variance = variance + precision.valid / weight
        prediction = StudentT(
            loc=mean + design.trend.baseline[-1],
            scale=host(self.residual_std) * variance**0.5,
            df=self.coefficients.df,
        )
        return prediction.located(Places(X[:0], design.schema, RowLabels.of(X_new)))

    @boundary
    def summary(self) -> Report:
        """Text with the coefficients and σ, and their 95% intervals."""
        design = host(self.design)
        beta = host(self.coefficients)
        low, high = self.sigma_posterior.interval(text.LEVEL)
        facts = {
            "observations": text.observations(design.count, design.missing),
            "degrees of freedom": f"{beta.df:.0f}",
            "residual std": f"{self.residual_std:.6g}  (95% for sigma: {low:.6g} to {high:.6g})",
            "R squared": f"{self.r_squared:.6g}",
            "log-likelihood": f"{self.log_likelihood:.4f}",
        }
        table = text.coefficient_table(self.names, beta.loc, beta.scale.diagonal() ** 0.5, beta)
        return text.lay_out(f"Linear regression of {design.name}", facts, [table])


@boundary
def linear_regression(
    X: DataLike, y: DataLike, *, intercept: bool = True, weights: DataLike | None = None
) -> LinearPosterior:
    """The posterior of y = β₀ + Xβ + N(0, σ²/weights), with flat priors on β and log σ.

    Args:
        X: The regressors, with shape (n,) or (n, p). Categories become indicators.
        y: Shape (n,). Rows in which it is missing are left out.
        intercept: Whether there is a β₀.
        weights: Each row's relative precision.

    Example:
        posterior = gpjx.linear_regression(frame[["age", "region"]], frame["wage"])
        lower, upper = posterior.coefficients.interval(0.95)
    """
    if is_traced(X, y, weights):
        raise TypeError("linear_regression cannot be traced. Call it outside jit.")
    design, solution = least_squares.solve(X, y, weights, has_intercept=bool(intercept))
    df = float(design.count) - design.trend.width
    s = np.sqrt(solution.rss / df)
    basis = design.trend.user_basis()
    loc = basis.matrix @ solution.estimate + basis.shift
    root = s * basis.matrix @ solution.root
    coefficients = MultivariateT.from_root(loc.astype(float), root.astype(float), df)
    return LinearPosterior(coefficients, np.float64(s), design)
