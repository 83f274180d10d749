"""From a regression's X and y to the triangle of their QR factorisation."""

import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import stack_columns
from gpjx.core.pytree import Internal, static
from gpjx.core.types import Array, DataLike, Scalar
from gpjx.linalg.triangles import host_triangle, triangle
from gpjx.model.data import read_response, response_name
from gpjx.tables.labels import check_indexes
from gpjx.tables.matrices import read_regressors
from gpjx.tables.read import read_columns
from gpjx.tables.schema import Schema
from gpjx.trend.columns import Trend
from gpjx.trend.monomials import CONSTANT
from gpjx.trend.regression import Regression, check_count, check_rank

BASELINE_ROWS = 1024
"""The mean of this many rows is near enough the true one to remove what would cost digits."""
LONG_DOUBLE_WORK = 10**5
"""Below this n·p², a fit can afford long double, and with it every digit that its data hold."""


def regression_trend(baseline: Array, has_intercept: bool) -> Trend:
    """A regression is a trend with no x: perhaps a constant, and then covariates."""
    return Trend(np.zeros(0), baseline, (CONSTANT,) if has_intercept else ())


class Design(Internal):
    """All that a linear regression keeps of its rows, and how to read more like them.

    Attributes:
        triangle: R for the trend's columns and y, each row times the root of its weight.
        count: How many rows were used.
        missing: How many were left out.
        log_weights: The sum of the logs of the weights.
        name: That of y.
    """

    triangle: Array
    trend: Trend
    count: Scalar
    missing: Scalar
    log_weights: Scalar
    schema: Schema = static()
    name: str = static()

    @property
    def names(self) -> list[str]:
        return self.trend.names([], self.schema.names)

    def columns(self, X: Array) -> Array:
        """The trend's columns for regressors of shape (p, m)."""
        return stack_columns(self.trend.polynomials(X[:0]) + self.trend.centred(X), X.shape[1])


def solve(
    X: DataLike, y: DataLike, weights: DataLike | None, has_intercept: bool
) -> tuple[Design, Regression]:
    """The design, and its least-squares solution, which may be in long double."""
    check_indexes(X=X, y=y, weights=weights)
    columns = read_columns(X, "X")
    response, precision, _ = read_response(y, len(columns[0].values), None, weights, against="X")
    used = ~np.isnan(np.asarray(response))
    count = int(used.sum())
    schema = Schema.learn(columns, "X", used)
    if not has_intercept:
        schema = schema.spanning_a_constant(columns, used)
    limits.FLAT_COLUMNS.check(has_intercept + len(schema.names))
    measured = [*schema.encode(columns, used), response]
    check_count(count, has_intercept + len(measured) - 1)

    sample = np.flatnonzero(used)[:: count // BASELINE_ROWS + 1]
    baseline = [column[sample].mean() if has_intercept else 0.0 for column in measured]
    trend = regression_trend(np.array(baseline), has_intercept)
    precise = _triangle(measured, trend, precision.weights, used)
    R = precise.astype(float)
    if not np.isfinite(R).all():  # Looking for the entry sooner would cost a pass over X.
        read_regressors(X, "X", schema=schema, used=used)
    check_rank(R, trend.own_sizes(R, unit_norm=abs(R[0, 0])), trend.names([], schema.names))

    log_weights = 0.0 if precision.weights is None else np.log(precision.weights[used]).sum()
    design = Design(
        triangle=R,
        trend=trend,
        count=np.float64(count),
        missing=np.float64(len(used) - count),
        log_weights=np.float64(log_weights),
        schema=schema,
        name=response_name(y),
    )
    return design, Regression.of(precise)


def _triangle(
    measured: list[Array], trend: Trend, weights: Array | None, used: np.ndarray
) -> np.ndarray:
    is_small = len(used) * trend.width**2 < LONG_DOUBLE_WORK
    dtype = np.longdouble if is_small else np.float64

    def block(run: slice) -> np.ndarray:
        Z = np.ones((trend.width + 1, len(used[run])), dtype)
        for row, column, baseline in zip(Z[len(trend.monomials) :], measured, trend.baseline):
            np.subtract(column[run], baseline, out=row, dtype=dtype)
        if weights is not None:
            Z *= np.sqrt(weights[run])
        return Z.T if used[run].all() else Z.T[used[run]]

    if is_small:  # LAPACK has no long double.
        return np.asarray(triangle(block(slice(None)).T))
    return host_triangle(block, len(used), trend.width + 1)
