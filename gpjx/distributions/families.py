"""The normal, Student t and inverse chi families, entry by entry."""

import math
import statistics
from types import ModuleType

import jax
import numpy as np

from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.checks import random_key, whole_number
from gpjx.core.precision import boundary
from gpjx.core.pytree import static
from gpjx.core.types import Array, Numbers
from gpjx.distributions import deviates
from gpjx.distributions.pointwise import Pointwise


def _special() -> ModuleType:
    import scipy.special  # A third of a second, which a Gaussian answer should not pay.

    return scipy.special


def t_log_density(distance: Array, logdet: Numbers, df: float, size: int) -> Array:
    """The log density of a t in `size` dimensions, or of a normal if `df` is infinite.

    `distance` is the squared Mahalanobis distance, and `logdet` that of the scale matrix.
    """
    if df == math.inf:
        return -0.5 * (size * math.log(2 * math.pi) + logdet + distance)
    constant = math.lgamma(size / 2) - _special().betaln(df / 2, size / 2)
    tail = (df + size) * namespace(distance).log1p(distance / df)
    return constant - 0.5 * (size * math.log(df * math.pi) + logdet + tail)


def t_variance(df: float) -> float:
    """The variance of a t of scale 1."""
    if df > 2:
        return 1 + 2 / (df - 2)
    return math.inf if df > 1 else math.nan


class Normal(Pointwise):
    """A normal distribution for each entry.

    Args:
        mean: The means, of any shape.
        variance: The variances, of the same shape.

    Example:
        lower, upper = Normal(np.zeros(3), np.ones(3)).interval(0.95)
    """

    mean: Array
    variance: Array

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        return host(self.mean) + self.std * deviates.standard(key, n, np.shape(self.mean))

    def inverse_cdf(self, p: float) -> Array:
        return self.mean + statistics.NormalDist().inv_cdf(p) * self.std

    def log_density(self, y: Array) -> Array:
        distance = (y - self.mean) ** 2 / self.variance
        return t_log_density(distance, namespace(self).log(self.variance), math.inf, size=1)

    def mass_below(self, y: Array) -> Array:
        z = (y - self.mean) / self.std
        return jax.lax.erfc(-z / math.sqrt(2)) / 2 if is_traced(z) else _special().ndtr(z)


class StudentT(Pointwise):
    """A Student t distribution for each entry: loc + scale · t(df).

    Args:
        loc: The centres, of any shape.
        scale: The scales, of the same shape. They are smaller than the standard deviations.
        df: The degrees of freedom, which all entries share.

    Example:
        lower, upper = StudentT(np.zeros(3), np.ones(3), df=4).interval(0.95)
    """

    loc: Array
    scale: Array
    df: float = static()

    @property
    @boundary
    def mean(self) -> Array:
        """`loc`; NaN for df ≤ 1."""
        return host(self.loc) * (1.0 if self.df > 1 else math.nan)

    @property
    @boundary
    def variance(self) -> Array:
        """scale² · df/(df − 2); infinite for df ≤ 2."""
        return host(self.scale) ** 2 * t_variance(self.df)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        standard = deviates.standard(key, n, np.shape(self.loc), self.df)
        return host(self.loc) + host(self.scale) * standard

    def inverse_cdf(self, p: float) -> Array:
        return self.loc + _special().stdtrit(self.df, p) * self.scale

    def log_density(self, y: Array) -> Array:
        distance = ((y - self.loc) / self.scale) ** 2
        return t_log_density(distance, 2 * namespace(self).log(self.scale), self.df, size=1)

    def mass_below(self, y: Array) -> Array:
        return _special().stdtr(self.df, (y - self.loc) / self.scale)


class InverseChi(Pointwise):
    """The posterior of a standard deviation σ, for which df · scale²/σ² ~ χ²(df)."""

    scale: Array
    df: float = static()

    @property
    @boundary
    def mean(self) -> Array:
        if self.df <= 1:
            return host(self.scale) * math.inf
        return host(self.scale) * math.sqrt(self.df / 2) / _special().poch((self.df - 1) / 2, 0.5)

    @property
    @boundary
    def variance(self) -> Array:
        return host(self.scale) ** 2 * t_variance(self.df) - self.mean**2

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        shape = (whole_number(n, "n", 1), *np.shape(self.scale))
        return host(self.scale) * deviates.inverse_chi(random_key(key), self.df, shape)

    def inverse_cdf(self, p: float) -> Array:
        return self.scale * math.sqrt(self.df / _special().chdtri(self.df, p))

    def log_density(self, y: Array) -> Array:
        xp = namespace(self, y)
        shape = self.df / 2
        w = shape * (self.scale / y) ** 2  # It has a Gamma(shape) distribution.
        density = xp.log(2 / y) + shape * xp.log(w) - w - math.lgamma(shape)
        return xp.where(y > 0, density, -math.inf)

    def mass_below(self, y: Array) -> Array:
        chi_squared = self.df * (self.scale / y) ** 2
        return np.where(y > 0, _special().chdtrc(self.df, chi_squared), 0.0)
