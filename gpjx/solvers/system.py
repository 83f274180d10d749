"""What a solver is given: V = K + noise, and the columns Z = [H, y]."""

from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.pytree import Internal, replace, static
from gpjx.core.sizes import pad
from gpjx.core.types import Array, Scalar, Validity
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import Gaussian, Ties
from gpjx.linalg.triangles import host_triangle
from gpjx.parameters.parametric import Slot, Values
from gpjx.trend.columns import Trend

if TYPE_CHECKING:
    from gpjx.solvers.base import Solver


class Noise(NamedTuple):
    """Which rows are present, and the variance of their noise. It is 1 in the others."""

    is_present: Array
    variance: Array


class Rows(NamedTuple):
    """Observations, along the last axis of each array.

    A row whose y is NaN is absent. Missing values, padding and query points are all such rows.
    """

    x: Array
    """Shape (d, n)."""
    y: Array
    weights: Array | None = None
    variances: Array | None = None
    """The squares of `yerr`."""
    covariates: Array | None = None

    @property
    def is_absent(self) -> Array:
        return namespace(self.y).isnan(self.y)

    def take(self, index: slice | Array) -> "Rows":
        def take_from(values: Array) -> Array:
            if isinstance(index, slice):
                return values[..., index]
            if isinstance(index, jax.Array):
                return jnp.asarray(values).at[..., index].get(mode="promise_in_bounds")
            return values.take(index, axis=-1)

        return Rows._make(None if values is None else take_from(values) for values in self)

    def padded(self, length: int) -> "Rows":
        """With absent rows added at the last x."""

        def extended(values: Array | None) -> Array | None:
            return None if values is None else pad(values, length)

        return Rows(
            x=pad(self.x, length),
            y=pad(self.y, length, np.nan),
            weights=extended(self.weights),
            variances=extended(self.variances),
            covariates=extended(self.covariates),
        )

    def measured(self) -> list[Array]:
        """The covariates, and then y."""
        return [self.y] if self.covariates is None else [*self.covariates, self.y]

    def noise(self, likelihood: Gaussian) -> Noise:
        xp = namespace(self, likelihood)
        is_present = ~self.is_absent
        weights = None if self.weights is None else xp.where(is_present, self.weights, 1.0)
        variance = likelihood.variance(weights, self.variances)
        return Noise(is_present, xp.where(is_present, variance, 1.0))


class System(Internal):
    """A model at given parameters, with its rows in order of x.

    Attributes:
        kernel: Bound to the columns of x. Solvers use it as `process`.
        rows: With any known mean taken off y, and perhaps with ties collapsed.
        count: How many observations there were before that.
        origin: Where a process starts if the trend leaves that free: one spacing left of x.
        valid: NaN if a check of the rows failed under a trace.
    """

    kernel: Kernel
    likelihood: Gaussian
    rows: Rows
    count: Scalar
    trend: Trend
    origin: Array
    ties: Ties
    valid: Validity
    solver: "Solver" = static()

    @property
    def process(self) -> Kernel:
        """The kernel, with Brownian terms started at `origin` where the trend allows it."""
        return self.kernel.anchored(self.origin, self.trend.monomials)

    @property
    def length(self) -> int:
        """The number of rows."""
        return self.rows.y.shape[-1]

    @property
    def padded_length(self) -> int:
        return self.solver.padded_length(self.length)

    def padded(self) -> Self:
        return replace(self, rows=self.rows.padded(self.padded_length))

    def slots(self) -> list[Slot]:
        """Every parameter: the kernel's, and then the likelihood's."""
        return self.kernel.slots() + self.likelihood.slots()

    @property
    def parameters(self) -> dict[str, Array]:
        return {slot.name: slot.value for slot in self.slots()}

    def with_values(self, values: Values) -> Self:
        """The same rows at other values of some parameters."""
        kernel = self.kernel.with_values(values)
        return replace(self, kernel=kernel, likelihood=self.likelihood.with_values(values))

    def noise(self, rows: Rows) -> Noise:
        """The diagonal that V adds to K, in some of this system's rows."""
        noise = rows.noise(self.likelihood)
        floor = self.kernel.noise_floor(rows.x, spacing=self.trend.corner - self.origin)
        if floor is None or not self.trend.has_constant:
            return noise
        variance = namespace(noise, floor).where(noise.variance == 0, floor, noise.variance)
        return noise._replace(variance=variance)

    def columns(self, rows: Rows) -> list[Array]:
        """Z = [H, y] in some of this system's rows. It is zero in those that are absent."""
        xp = namespace(rows, self.trend)
        is_absent = rows.is_absent
        return [xp.where(is_absent, 0.0, column) for column in self._unmasked_columns(rows)]

    def _unmasked_columns(self, rows: Rows) -> list[Array]:
        return self.trend.polynomials(rows.x) + self.trend.centred(rows.measured())

    def ordinary_triangle(self) -> np.ndarray:
        """R for Z with V = I, as in ordinary least squares. Rows must be concrete and present."""

        def block(run: slice) -> np.ndarray:
            return np.array(self._unmasked_columns(self.rows.take(run))).T

        return host_triangle(block, self.length, self.trend.width + 1)
