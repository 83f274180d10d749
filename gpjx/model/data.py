"""The user's observations, checked and in the user's order."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.checks import require, require_each, require_not_negative
from gpjx.core.pytree import Internal, static
from gpjx.core.types import Array, DataLike, Flags, Validity
from gpjx.solvers.system import Rows
from gpjx.tables.column import check_unit
from gpjx.tables.labels import RowLabels, check_indexes, index_of
from gpjx.tables.matrices import read_points, read_regressors
from gpjx.tables.read import read_measured, read_vector
from gpjx.tables.schema import Schema
from gpjx.trend.columns import Trend

LARGEST_Y = 1e60
"""The solvers multiply variances together, so the fourth power of y must be a float."""


class Observations(NamedTuple):
    """The arguments that every method which takes data has, as they were passed."""

    x: DataLike
    y: DataLike
    yerr: DataLike | None = None
    weights: DataLike | None = None
    covariates: DataLike | None = None


class Precision(NamedTuple):
    """What is known of each row's noise."""

    weights: Array | None
    variances: Array | None
    """The squares of `yerr`."""
    valid: Validity

    @classmethod
    def read(
        cls,
        n: int,
        yerr: DataLike | None,
        weights: DataLike | None,
        ignored: Flags = False,
        unit: str | None = None,
    ) -> Self:
        """For n rows, of which the `ignored` ones may hold anything. `unit` is that of y."""
        valid: Validity = 1.0
        own_weights = None
        variances = None
        if weights is not None:
            own_weights = read_vector(weights, "weights", n).copy()
            valid = valid * require_not_negative(own_weights, "weights", ignored)
        if yerr is not None:
            errors, own_unit = read_measured(yerr, "yerr", n)
            check_unit("yerr", own_unit, unit, of="y")
            valid = valid * require_not_negative(errors, "yerr", ignored)
            variances = errors**2
        return cls(own_weights, variances, valid)

    def or_else(self, rows: Rows) -> "Precision":
        """With whatever was not given taken from those rows."""
        weights = rows.weights if self.weights is None else self.weights
        variances = rows.variances if self.variances is None else self.variances
        return Precision(weights, variances, self.valid)


def read_response(
    y: DataLike, n: int, yerr: DataLike | None, weights: DataLike | None, against: str = "x"
) -> tuple[Array, Precision, str | None]:
    """y for the n rows of `against`, NaN where it is missing or has no weight; and its unit."""
    values, unit = read_measured(y, "y")
    values = values.copy()
    if len(values) != n or not n:
        raise ValueError(
            f"{against} and y must have the same length and not be empty, but have lengths "
            f"{n} and {len(values)}."
        )
    xp = namespace(values)
    if isinstance(values, np.ndarray):  # Under a trace, an infinite y gives NaN by itself.
        remedy = "Use NaN for a missing value."
        require_each(~np.isinf(values), values, "y must not be infinite", remedy)
    precision = Precision.read(n, yerr, weights, ignored=xp.isnan(values), unit=unit)
    if precision.weights is not None:
        values = namespace(values, precision).where(precision.weights == 0, np.nan, values)
    return values, precision, unit


def response_name(y: DataLike) -> str:
    return str(getattr(y, "name", None) or "y")


def _check_magnitude(y: np.ndarray) -> None:
    size = max(np.fmax.reduce(y), -np.fmin.reduce(y))
    if size > LARGEST_Y or 0 < size < 1 / LARGEST_Y:
        raise ValueError(
            f"The largest |y| must be between 1e-60 and 1e60, but is {size:.3g}. Change its units."
        )


class Data(Internal):
    """Checked observations in the caller's order, and how to read more input like them."""

    rows: Rows
    valid: Validity
    schema: Schema = static()
    covariate_schema: Schema | None = static()
    name: str = static()
    unit: str | None = static()
    """Those of y."""
    labels: RowLabels = static()

    @classmethod
    def read(cls, given: Observations, may_shift: bool) -> Self:
        """`may_shift` allows an offset for integer x that float64 would round."""
        check_indexes(**given._asdict())
        x, schema = read_points(given.x, may_shift=may_shift)
        y, precision, unit = read_response(given.y, x.shape[1], given.yerr, given.weights)
        valid = precision.valid
        if isinstance(y, np.ndarray):
            _check_magnitude(y)
        if isinstance(x, jax.Array):
            valid = valid * require(jnp.isfinite(x).all(), "x must be finite.")

        covariates = None
        covariate_schema = None
        if given.covariates is not None:
            used = ~namespace(y).isnan(y)
            covariates, covariate_schema = read_regressors(
                given.covariates, "covariates", len(y), used=used
            )
        labelled = (
            given.y if index_of(given.x) is None and index_of(given.y) is not None else given.x
        )
        return cls(
            rows=Rows(x, y, precision.weights, precision.variances, covariates),
            valid=valid,
            schema=schema,
            covariate_schema=covariate_schema,
            name=response_name(given.y),
            unit=unit,
            labels=RowLabels.of(labelled),
        )

    @property
    def columns(self) -> int:
        """d, the number of inputs."""
        return len(self.schema.fields)

    def coefficient_names(self, trend: Trend) -> list[str]:
        covariates = self.covariate_schema.names if self.covariate_schema else []
        return trend.names(self.schema.names, covariates)
