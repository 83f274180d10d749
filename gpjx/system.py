"""The linear system that solvers work on: V = K + noise, and the columns Z = [H, y]."""

import functools
import itertools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, Internal, namespace, pad, size_class
from gpjx.kernels import Kernel, ReLU
from gpjx.pytree import static


class Rows(NamedTuple):
    """Observations along the last axis. One with y = NaN is absent: missing, padding or a query."""

    x: Array
    y: Array
    weights: Array = None
    variances: Array = None
    covariates: Array = None

    def take(self, index: Any) -> "Rows":
        if isinstance(index, jax.Array):
            return jax.tree.map(
                lambda a: jnp.asarray(a).at[..., index].get(mode="promise_in_bounds"), self
            )
        return jax.tree.map(
            lambda a: a[..., index] if isinstance(index, slice) else a.take(index, -1), self
        )

    def measured(self) -> list[Array]:
        """The covariates, and then y."""
        return [*(() if self.covariates is None else self.covariates), self.y]

    def padded(self, length: int) -> "Rows":
        rest = jax.tree.map(lambda a: pad(a, length), self._replace(y=None))
        return rest._replace(y=pad(self.y, length, np.nan))

    def noise(self, sigma: Array) -> tuple[Array, Array]:
        """Which rows are present, and their noise variances; 1 for the others."""
        xp = namespace(self, sigma)
        seen = ~xp.isnan(self.y)
        noise = sigma**2
        if self.weights is not None:
            noise = noise / xp.where(seen, self.weights, 1.0)
        if self.variances is not None:
            noise = noise + self.variances
        return seen, xp.where(seen, noise, 1.0)


class Ties(NamedTuple):
    """What is left over when rows at one x are replaced by their weighted mean."""

    count: Array = np.float64(0)  # type: ignore[assignment]
    squares: Array = np.float64(0)
    log_weights: Array = np.float64(0)


@functools.cache
def exponents(dimensions: int, degree: int) -> list[tuple[int, ...]]:
    """The monomials of a trend, lowest degree first."""
    picks = (
        itertools.combinations_with_replacement(range(dimensions), k) for k in range(degree + 1)
    )
    return [tuple(map(pick.count, range(dimensions))) for pick in itertools.chain(*picks)]


def monomials(x: Array, degree: int, derivative: tuple[int, ...] | None = None) -> list[Array]:
    """The trend's columns at x, shape (d, n), or a derivative of them; −1 integrates from 0."""
    xp, columns = namespace(x), []
    for powers in exponents(len(x), degree):
        column = 1.0
        for values, power, order in zip(x, powers, derivative or [0] * len(x)):
            column = column * (math.perm(power, order) if order >= 0 else 1 / (power + 1))
            column = column * values ** (power - order) if power > order else column
        columns.append(column if np.ndim(column) else xp.full(x.shape[1:], column))
    return columns


class System(Internal):
    """A model at given parameters with its sorted rows.

    The trend is a polynomial in x − corner, which spans the user's and is well conditioned.
    For the same reason the covariates and y are taken less `level`, their greatest values, if
    there is a flat constant to absorb that.
    """

    kernel: Kernel
    sigma: Array
    rows: Rows
    count: Array
    corner: Array
    origin: Array
    level: Array
    ties: Ties
    valid: Array
    degree: int = static()
    solver: str = static()
    schedule: str = static()

    @property
    def process(self) -> Kernel:
        """The kernel, with Brownian terms started at `origin` where the trend allows it."""
        return self.kernel._anchored(self.origin, self.degree)

    @property
    def width(self) -> int:
        """p, the number of columns with a flat prior."""
        covariates = 0 if self.rows.covariates is None else self.rows.covariates.shape[-2]
        return len(exponents(self.rows.x.shape[-2], self.degree)) + covariates

    def noise(self, rows: Rows) -> tuple[Array, Array]:
        """Which rows are present, and their noise variances; 1 for the others."""
        (seen, noise), kernel = rows.noise(self.sigma), self.kernel
        if not isinstance(kernel, ReLU) or self.degree < 0:
            return seen, noise
        # Left of its first knot this process is zero, so an exact row there fixes the trend.
        # Such a constraint is a row whose variance is below the rounding error of the others.
        xp, spacing = namespace(self, rows), kernel._own(self.corner - self.origin)[0]
        exact = (noise == 0) & (kernel._own(rows.x)[0] <= kernel.knots[0])
        return seen, xp.where(exact, (1e-8 * kernel.tau * spacing) ** 2, noise)

    def columns(self, rows: Rows) -> list[Array]:
        """[H, y], zero in absent rows."""
        columns = monomials(rows.x - self.corner[:, None], self.degree)
        columns += [column - self.level[j] for j, column in enumerate(rows.measured())]
        xp = namespace(rows, self.corner)
        absent = xp.isnan(rows.y)
        return [xp.where(absent, 0.0, column) for column in columns]

    @property
    def size(self) -> int:
        return size_class(self.rows.y.shape[-1], self.solver == "dense")

    def padded(self) -> Self:
        return self._replace(rows=self.rows.padded(self.size))


class Reduction(NamedTuple):
    """log|V|, the triangle R with RᵀR = ZᵀV⁻¹Z, and the solver's own form of the factor."""

    logdet: Array
    triangle: Array
    factor: Any


class Query(NamedTuple):
    """A derivative of the sum of some terms, at points x of shape (d, m).

    The derivative (−1,) is the integral from `lower` to x, which must not be below it.
    """

    x: Array
    terms: tuple[int, ...]
    derivative: tuple[int, ...]
    lower: Array = None
