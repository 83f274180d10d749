"""Joint distributions of several numbers, such as a regression's coefficients."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias, overload

import numpy as np

from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.checks import quoted, require
from gpjx.core.precision import boundary
from gpjx.core.pytree import Pytree, set_fields, static, unchecked
from gpjx.core.types import Array, DataLike
from gpjx.distributions import deviates
from gpjx.distributions.families import Normal, StudentT, t_log_density, t_variance
from gpjx.distributions.pointwise import Pointwise
from gpjx.linalg.roots import square_root
from gpjx.tables.read import read_numbers, read_vector

Several: TypeAlias = Sequence[int] | slice | Array
"""Some coordinates: their positions, a slice, or a mask."""

TINY = 1e-150
"""Added to a standard deviation, so that a coordinate with none can be scaled by it."""
ROUNDING = 1e-6
"""The asymmetry or negativity, in correlations, that a matrix held in float32 may have."""


class Multivariate(Pytree, abc.ABC):
    """The joint distribution of p numbers.

    Attributes:
        mean: Shape (p,).
        covariance: Shape (p, p).

    Example:
        lower, upper = posterior.coefficients.interval(0.95)
        difference = posterior.coefficients.transform([0, 1, -1])
    """

    if TYPE_CHECKING:  # Each is a field in some subclasses, and a property in others.

        @property
        def mean(self) -> Array: ...

        @property
        def covariance(self) -> Array: ...

    @abc.abstractmethod
    def coordinates(self) -> Pointwise:
        """The distribution of each coordinate on its own."""

    @property
    @boundary
    def variance(self) -> Array:
        """The variance of each coordinate."""
        return self.coordinates().variance

    @property
    @boundary
    def std(self) -> Array:
        """The standard deviation of each coordinate."""
        return self.coordinates().std

    @boundary
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)`: for each coordinate, the central interval of probability `level`."""
        return self.coordinates().interval(level)

    @overload
    def marginal(self, index: int) -> Pointwise: ...
    @overload
    def marginal(self, index: Several) -> Self: ...
    @boundary
    def marginal(self, index: int | Several) -> "Pointwise | Self":
        """The distribution of some coordinates. One integer gives that of a single number."""
        size = len(self.mean)
        try:
            chosen = np.arange(size)[list(index) if isinstance(index, tuple) else index]
        except IndexError:
            message = f"index must pick from {size} coordinates, but is {quoted(index)}."
            raise ValueError(message) from None
        return self.mapped(lambda rows: rows[chosen])

    @boundary
    def transform(self, A: DataLike) -> "Pointwise | Self":
        """The distribution of A·T, for A of shape (k, p). Shape (p,) gives a single number's."""
        matrix = read_numbers(A, "A")
        size = len(self.mean)
        if matrix.ndim not in (1, 2) or matrix.shape[-1] != size:
            raise ValueError(f"A must have shape (k, {size}), but has {matrix.shape}.")
        return self.mapped(lambda rows: matrix @ rows)

    @abc.abstractmethod
    def mapped(self, linear_map: Callable[[Array], Array]) -> "Pointwise | Self":
        """The distribution after a linear map, which acts on the first axis of an array."""

    @abc.abstractmethod
    def log_prob(self, x: DataLike) -> Array:
        """The joint log density at points of shape (..., p)."""

    @abc.abstractmethod
    def sample(self, key: Array, n: int = 1) -> Array:
        """n joint draws, with shape (n, p)."""


class _Shape(NamedTuple):
    """An elliptical distribution: loc + √matrix · t(df)."""

    loc: Array
    matrix: Array
    df: float


class Elliptical(Multivariate):
    """What the multivariate normal and t share: a location, and a matrix that is root rootᵀ.

    A root, where the algebra gives one, keeps the digits that forming the matrix loses.
    """

    _root: Array | None = dataclasses.field(default=None, init=False)

    @abc.abstractmethod
    def _shape(self) -> _Shape: ...

    @abc.abstractmethod
    def _with_root(self, loc: Array, root: Array) -> Self:
        """Another distribution of this family."""

    @property
    def root(self) -> Array:
        """A matrix S for which S Sᵀ is the covariance of a normal, or the scale matrix of a t."""
        if self._root is not None:
            return host(self._root)
        matrix = self._shape().matrix
        size = matrix.diagonal() ** 0.5 + TINY
        return size[:, None] * square_root(matrix / size / size[:, None])

    def _pointwise(self, loc: Array, squared_scale: Array) -> Pointwise:
        df = self._shape().df
        if isinstance(self, MultivariateNormal):
            return Normal(loc, squared_scale)
        return StudentT(loc, squared_scale**0.5, df)

    def coordinates(self) -> Pointwise:
        loc, matrix, _ = self._shape()
        return self._pointwise(loc, matrix.diagonal())

    def mapped(self, linear_map: Callable[[Array], Array]) -> "Pointwise | Self":
        loc = linear_map(self._shape().loc)
        root = linear_map(self.root)
        return self._with_root(loc, root) if loc.ndim else self._pointwise(loc, (root**2).sum(-1))

    @boundary
    def log_prob(self, x: DataLike) -> Array:
        points = read_numbers(x, "x")
        loc, _, df = self._shape()
        size = len(loc)
        if points.shape[-1:] != (size,):
            raise ValueError(f"x must have shape (..., {size}), but has {points.shape}.")
        root = self.root
        xp = namespace(points, loc, root)
        if root.shape[1] != size:
            root = xp.linalg.qr(root.T, mode="r").T
        logdet = 2 * xp.linalg.slogdet(root)[1] if root.shape[1] == size else -math.inf
        require(logdet > -math.inf, "A singular distribution has no density.")
        whitened = xp.linalg.solve(root, (points - loc).reshape(-1, size).T)
        distance = (whitened**2).sum(0).reshape(points.shape[:-1])
        return t_log_density(distance, logdet, df, size)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        loc, _, df = self._shape()
        root = self.root
        return loc + deviates.standard(key, n, root.shape[1:], df, joint=True) @ root.T


def _read_shape(loc: DataLike, matrix: DataLike, names: tuple[str, str]) -> tuple[Array, Array]:
    """A checked location and matrix. `names` are theirs, for messages."""
    loc_name, matrix_name = names
    centre = read_vector(loc, loc_name)
    S = read_numbers(matrix, matrix_name)
    square = (len(centre), len(centre))
    if S.shape != square:
        raise ValueError(f"{matrix_name} must have shape {square}, but has {S.shape}.")
    xp = namespace(centre, S)
    is_finite = xp.isfinite(centre).all() & xp.isfinite(S).all()
    valid = require(is_finite, f"{loc_name} and {matrix_name} must be finite.")

    size = xp.sqrt(xp.abs(xp.diagonal(S))) + TINY
    correlations = S / size / size[:, None]
    is_symmetric = (xp.abs(correlations - correlations.T) < ROUNDING).all()
    is_positive = (xp.linalg.eigvalsh(correlations) > -ROUNDING).all()
    rule = f"{matrix_name} must be symmetric and positive semi-definite."
    valid = valid * require(is_symmetric & is_positive, rule)
    return centre * valid, S * valid


class MultivariateNormal(Elliptical):
    """A multivariate normal distribution.

    Args:
        mean: Shape (p,).
        covariance: Shape (p, p), symmetric and positive semi-definite.

    Example:
        draws = MultivariateNormal([0, 1], np.eye(2)).sample(key, 100)
    """

    mean: Array
    covariance: Array

    def __init__(self, mean: DataLike, covariance: DataLike) -> None:
        centre, matrix = _read_shape(mean, covariance, ("mean", "covariance"))
        set_fields(self, mean=centre, covariance=matrix)

    @classmethod
    def from_root(cls, mean: Array, root: Array) -> Self:
        """The distribution of mean + root · z, for standard normal z."""
        return unchecked(cls, mean=mean, covariance=root @ root.T, _root=root)

    def _shape(self) -> _Shape:
        return _Shape(host(self.mean), host(self.covariance), math.inf)

    def _with_root(self, loc: Array, root: Array) -> Self:
        return self.from_root(loc, root)


class MultivariateT(Elliptical):
    """A multivariate t distribution: a normal draw divided by √(W/df), with W ~ χ²(df).

    Args:
        loc: The centre, of shape (p,).
        scale: The scale matrix, of shape (p, p). It is smaller than the covariance.
        df: The degrees of freedom.

    Example:
        lower, upper = MultivariateT([0, 1], np.eye(2), df=5).interval(0.95)
    """

    loc: Array
    scale: Array
    df: float = static()

    def __init__(self, loc: DataLike, scale: DataLike, df: float) -> None:
        freedom = read_numbers(df, "df")
        if is_traced(freedom) or freedom.ndim or not freedom > 0:
            raise ValueError(f"df must be one positive number, not traced, but is {quoted(df)}.")
        centre, matrix = _read_shape(loc, scale, ("loc", "scale"))
        set_fields(self, loc=centre, scale=matrix, df=float(freedom))

    @classmethod
    def from_root(cls, loc: Array, root: Array, df: float) -> Self:
        """The distribution of loc + root · t, for a standard multivariate t."""
        return unchecked(cls, loc=loc, scale=root @ root.T, df=df, _root=root)

    @property
    @boundary
    def mean(self) -> Array:
        """`loc`; NaN for df ≤ 1."""
        return self.coordinates().mean

    @property
    @boundary
    def covariance(self) -> Array:
        """scale · df/(df − 2); infinite for df ≤ 2."""
        return host(self.scale) * t_variance(self.df)

    def _shape(self) -> _Shape:
        return _Shape(host(self.loc), host(self.scale), self.df)

    def _with_root(self, loc: Array, root: Array) -> Self:
        return self.from_root(loc, root, self.df)
