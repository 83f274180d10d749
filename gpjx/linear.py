"""Bayesian linear regression, with flat priors on the coefficients and on log σ."""

import math
from typing import Any

import numpy as np

from gpjx import inputs, labels
from gpjx.arrays import Array, Internal, boundary, host, is_traced, namespace
from gpjx.data import design, noise_columns, response
from gpjx.distributions import InverseChi, MultivariateT, Points, StudentT
from gpjx.leastsquares import Regression, check_count, check_design, host_triangle, triangle
from gpjx.pytree import Pytree, static
from gpjx.summary import Report, coefficient_table, counts, report


class Design(Internal):
    """R for the columns [1, X − level, y − level], and how to read more rows like them."""

    triangle: Array
    level: Array
    count: Array
    missing: Array
    log_weights: Array
    intercept: bool = static()
    schema: inputs.Schema = static()
    name: str = static()

    @property
    def names(self) -> list[str]:
        return ["intercept"] * self.intercept + self.schema.names

    def columns(self, X: Array) -> Array:
        centred = X - self.level[:-1, None]
        return namespace(centred).concatenate([np.ones((int(self.intercept), X.shape[1])), centred])

    def user_basis(self) -> tuple[np.ndarray, np.ndarray]:
        """(B, c) such that B β + c are the coefficients of the columns as given."""
        B, first = np.eye(len(self.names)), (np.arange(len(self.names)) == 0) * self.intercept
        return B - np.outer(
            first, np.append([0.0] * self.intercept, self.level[:-1])
        ), first * self.level[-1]


class LinearPosterior(Pytree):
    """The result of `linear_regression`.

    `coefficients` is a multivariate t with ν = n − p, location β̂ and scale matrix s²(HᵀH)⁻¹,
    where s is `residual_std`.
    """

    coefficients: MultivariateT
    residual_std: Array
    _design: Design

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return self._design.names

    @property
    @boundary
    def sigma_posterior(self) -> InverseChi:
        return InverseChi(self.residual_std, self.coefficients.df)

    @property
    @boundary
    def r_squared(self) -> Array:
        """The share of variance explained: about the mean with an intercept, else about zero."""
        squares = host(self._design.triangle)[int(self._design.intercept) :, -1] ** 2
        return 1 - squares[-1] / squares.sum()

    @property
    @boundary
    def log_likelihood(self) -> Array:
        """The Gaussian log-likelihood at its maximum."""
        n, rss = self._design.count, self._design.triangle[-1, -1] ** 2
        return 0.5 * (
            self._design.log_weights - n * (namespace(rss).log(2 * math.pi * rss / n) + 1)
        )

    @boundary
    def rss(self, beta: Any) -> Array:
        """The weighted residual sum of squares S(β), for each β along the last axis."""
        beta, design = inputs.number(beta, "beta"), host(self._design)
        if beta.shape[-1:] != (len(self.names),):
            raise ValueError(
                f"beta must have shape (..., {len(self.names)}), but has {beta.shape}."
            )
        B, R = design.user_basis()[0], design.triangle
        change = (beta - host(self.coefficients.loc)) @ (2 * np.eye(len(B)) - B).T  # That is B⁻¹.
        return R[-1, -1] ** 2 + ((change @ R[:-1, :-1].T) ** 2).sum(-1)

    @boundary
    def predict(self, X_new: Any, noise: bool = False, *, weights: Any = None) -> StudentT:
        """The mean response at each row or, with `noise`, a new y of variance σ²/weights."""
        labels.check_indexes(X_new=X_new, weights=weights)
        fitted = host(self._design)
        X = design(X_new, "X", None, fitted.schema)[0]
        weights, _, valid = noise_columns(None, weights, X.shape[1])
        if weights is not None and not noise:
            raise ValueError("weights describe a new observation. Pass noise=True too.")
        mean, loadings = Regression.of(fitted.triangle).apply(fitted.columns(X))
        variance = (loadings**2).sum(0) + bool(noise) * valid / (
            1.0 if weights is None else weights
        )
        result = StudentT(
            mean + fitted.level[-1], host(self.residual_std) * variance**0.5, self.coefficients.df
        )
        return result._replace(_points=Points(X[:0], fitted.schema, labels.Index(X_new)))

    @boundary
    def summary(self) -> Report:
        """A table of the coefficients and of σ, with 95% intervals."""
        fitted, coefficients = host((self._design, self.coefficients))
        low, high = self.sigma_posterior.interval(0.95)
        facts = {
            "observations": counts(fitted.count, fitted.missing),
            "degrees of freedom": f"{coefficients.df:.0f}",
            "residual std": f"{self.residual_std:.6g}  (95% for sigma: {low:.6g} to {high:.6g})",
            "R squared": f"{self.r_squared:.6g}",
            "log-likelihood": f"{self.log_likelihood:.4f}",
        }
        table = coefficient_table(
            self.names, coefficients.loc, coefficients.scale.diagonal() ** 0.5, coefficients
        )
        return report(f"Linear regression of {fitted.name}", facts, [table], [])


@boundary
def linear_regression(
    X: Any, y: Any, *, intercept: bool = True, weights: Any = None
) -> LinearPosterior:
    """The posterior of y = β₀ + Xβ + N(0, σ²/weights). Rows with a missing y are left out."""
    if is_traced(X, y, weights):
        raise TypeError("linear_regression cannot be traced. Call it outside jit.")
    labels.check_indexes(X=X, y=y, weights=weights)
    name, columns = str(getattr(y, "name", None) or "y"), inputs.read(X, "X")
    y, weights, _, _ = response(y, len(columns[0].values), weights, against="X")
    used, intercept = ~np.isnan(y), bool(intercept)
    schema = inputs.Schema.learn(columns, "X", used)
    schema = schema if intercept else schema.spanning_a_constant(columns, used)
    values, n = [*schema.encode(columns, used), y], int(used.sum())
    check_count(n, p := intercept + len(values) - 1)
    # Any level near the mean removes the offsets that would cost digits.
    some = np.flatnonzero(used)[:: n // 1024 + 1]
    level = np.array([column[some].mean() * intercept for column in values])

    # A small problem can afford long double, and with it every digit that its data hold.
    small = len(y) * p**2 < 10**5
    dtype = np.longdouble if small else np.float64

    def block(run: slice) -> np.ndarray:
        Z = np.ones((p + 1, len(y[run])), dtype)
        for row, column, centre in zip(Z[intercept:], values, level):
            np.subtract(column[run], centre, out=row, dtype=dtype)
        Z = Z if weights is None else Z * np.sqrt(weights[run])
        return Z.T if used[run].all() else Z.T[used[run]]

    precise = triangle(block(slice(None)).T) if small else host_triangle(block, len(y), p + 1)
    R = precise.astype(float)
    if not np.isfinite(R).all():
        design(X, "X", None, schema, used)  # Names the entry.
    log_weights = 0.0 if weights is None else np.log(weights[used]).sum()
    fitted = Design(
        R,
        level,
        np.float64(n),
        np.float64(len(y) - n),
        np.float64(log_weights),
        intercept,
        schema,
        name,
    )
    offsets = np.abs(np.append([0.0] * intercept, level[:-1]) * R[0, 0])
    check_design(R, np.linalg.norm(R[:, :-1], axis=0) + offsets, fitted.names, n)
    (estimate, root, rss), (B, shift) = Regression.of(precise), fitted.user_basis()
    s = np.sqrt(rss / (n - p))
    loc, root = (a.astype(float) for a in (B @ estimate + shift, s * B @ root))
    return LinearPosterior(MultivariateT.from_root(loc, root, float(n - p)), np.float64(s), fitted)
