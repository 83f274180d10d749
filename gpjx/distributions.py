"""The distributions that results come as."""

import dataclasses
import math
import numbers
import statistics
from typing import Any, Self

import jax
import numpy as np

from gpjx import inputs, labels
from gpjx.arrays import Array, Internal, boundary, host, is_traced, namespace, random_array, require
from gpjx.optional import need
from gpjx.pytree import Pytree, static

RESULTS = ("mean", "std", "lower", "upper")


def _special() -> Any:
    import scipy.special  # A third of a second, which a Gaussian answer should not pay.

    return scipy.special


def probability(value: Any, what: str = "level") -> float:
    if isinstance(value, jax.Array | np.ndarray) and not is_traced(value) and not value.ndim:
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"{what} must be a number between 0 and 1, such as 0.95, but is {value!r}."
        )
    return float(value)


def _standard(key: Array, shape: tuple[int, ...], df: float = math.inf, shared: int = 0) -> Array:
    """Standard normal or t draws. The last `shared` axes share one χ² draw."""
    first, second = jax.random.split(inputs.random_key(key))
    draws = random_array(
        jax.random.normal, first, (inputs.whole_number(shape[0], "n", 1), *shape[1:])
    )
    if df == math.inf:
        return draws
    return draws * inverse_chi(second, df, (*shape[: len(shape) - shared], *[1] * shared))


def inverse_chi(key: Array, df: float, shape: tuple[int, ...]) -> Array:
    """Draws of √(ν/W), with W ~ χ²_ν."""
    return (df / random_array(jax.random.chisquare, key, shape, df)) ** 0.5


def _t_log_density(distance: Array, logdet: Array, df: float, size: int) -> Array:
    """The log density of a t, or at ν = ∞ a normal, from the squared Mahalanobis distance."""
    if df == math.inf:
        return -0.5 * (size * math.log(2 * math.pi) + logdet + distance)
    constant = math.lgamma(size / 2) - _special().betaln(df / 2, size / 2)
    tail = (df + size) * namespace(distance).log1p(distance / df)
    return constant - 0.5 * (size * math.log(df * math.pi) + logdet + tail)


def _inflation(df: float) -> float:
    """A t's variance over its squared scale."""
    return 1 + 2 / (df - 2) if df > 2 else math.inf if df > 1 else math.nan


def square_root(matrix: Array) -> Array:
    """The symmetric square root of a covariance, which may be singular."""
    return _traced_root(matrix) if isinstance(matrix, jax.Array) else _root(matrix)[0]


def _root(matrix: Array) -> tuple[Array, Array, Array]:
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    roots = xp.sqrt(xp.maximum(values, 0.0))
    return (vectors * roots) @ vectors.T, roots, vectors


@jax.custom_jvp
def _traced_root(matrix: Array) -> Array:
    return _root(matrix)[0]


@_traced_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Differentiating eigh itself fails at the repeated eigenvalues that covariances have.
    root, roots, V = _root(*primals)
    sums = roots + roots[:, None]
    weights = jax.numpy.where(sums > 1e-7 * roots[-1], 1 / sums, 0.0)
    return root, V @ (weights * (V.T @ tangents[0] @ V)) @ V.T


class Points(Internal):
    """Where predictions were made, for `to_frame`."""

    x: Array
    schema: inputs.Schema = static()
    index: labels.Index = static()


class Pointwise(Pytree):
    """One distribution for each entry of an array. Subclasses have `mean` and `variance`."""

    _points: Points | None = dataclasses.field(default=None, init=False)

    def _quantile(self, p: float) -> Array:
        raise NotImplementedError

    def _log_prob(self, y: Array) -> Array:
        raise NotImplementedError

    def _cdf(self, y: Array) -> Array:
        raise NotImplementedError

    def _values(self, y: Any) -> Array:
        """y, shaped to broadcast against this distribution. A column is read as a vector."""
        shape = np.shape(self.mean)  # type: ignore[attr-defined]
        if (shape and np.shape(y) == (*shape, 1)) or hasattr(y, "to_numpy") or np.ma.is_masked(y):
            y = inputs.vector(y, "y")
        y = inputs.number(y, "y")
        if any(a != b and 1 not in (a, b) for a, b in zip(np.shape(y)[::-1], shape[::-1])):
            raise ValueError(f"y must broadcast to shape {shape}, but has shape {np.shape(y)}.")
        return y

    @property
    @boundary
    def std(self) -> Array:
        """The standard deviation."""
        return host(self.variance) ** 0.5  # type: ignore[attr-defined]

    @boundary
    def quantile(self, p: float) -> Array:
        return host(self)._quantile(probability(p, "p"))

    @boundary
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central interval `(lower, upper)` that holds probability `level`."""
        tail = (1 - probability(level)) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    @boundary
    def log_prob(self, y: Any) -> Array:
        """The log density of each entry of `y`."""
        return host(self)._log_prob(self._values(y))

    @boundary
    def cdf(self, y: Any) -> Array:
        return host(self)._cdf(self._values(y))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas frame of x, `mean`, `std`, `lower` and `upper`, on the query's own index."""
        pd, at, columns = need("pandas", "pandas"), self._points, []
        for name, field, x in zip(at.schema.names, at.schema.fields, host(at.x)) if at else ():
            values = field.decode(x)
            if field.kind == inputs.INSTANT:
                values = pd.DatetimeIndex(values, tz="UTC").tz_convert(field.zone)
            columns.append((name + " (x)" * (name in RESULTS), values))
        results = host((self.mean, self.std, *self.interval(level)))  # type: ignore[attr-defined]
        columns += zip(RESULTS, map(np.atleast_1d, results))
        frame = pd.DataFrame(dict(enumerate(v for _, v in columns)), at and at.index.to_pandas())
        return frame.set_axis([name for name, _ in columns], axis=1)


class Normal(Pointwise):
    """Normal distributions."""

    mean: Array
    variance: Array

    def _quantile(self, p: float) -> Array:
        return self.mean + statistics.NormalDist().inv_cdf(p) * self.std

    def _log_prob(self, y: Array) -> Array:
        logdet = namespace(self).log(self.variance)
        return _t_log_density((y - self.mean) ** 2 / self.variance, logdet, math.inf, 1)

    def _cdf(self, y: Array) -> Array:
        z = (y - self.mean) / self.std
        return jax.lax.erfc(-z / math.sqrt(2)) / 2 if is_traced(z) else _special().ndtr(z)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        """Independent draws at each entry, shape (n, ...)."""
        return host(self.mean) + self.std * _standard(key, (n, *np.shape(self.mean)))


class StudentT(Pointwise):
    """Student t distributions: loc + scale · t_df."""

    loc: Array
    scale: Array
    df: float = static()

    @property
    @boundary
    def mean(self) -> Array:
        return host(self.loc) * (1.0 if self.df > 1 else math.nan)

    @property
    @boundary
    def variance(self) -> Array:
        return host(self.scale) ** 2 * _inflation(self.df)

    def _quantile(self, p: float) -> Array:
        return self.loc + _special().stdtrit(self.df, p) * self.scale

    def _log_prob(self, y: Array) -> Array:
        logdet = 2 * namespace(self).log(self.scale)
        return _t_log_density(((y - self.loc) / self.scale) ** 2, logdet, self.df, 1)

    def _cdf(self, y: Array) -> Array:
        return _special().stdtr(self.df, (y - self.loc) / self.scale)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        """Independent draws at each entry, shape (n, ...)."""
        return host(self.loc) + host(self.scale) * _standard(key, (n, *np.shape(self.loc)), self.df)


class InverseChi(Pointwise):
    """The posterior of a standard deviation σ: df · scale²/σ² ~ χ²_df."""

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
        return host(self.scale) ** 2 * _inflation(self.df) - self.mean**2

    def _quantile(self, p: float) -> Array:
        return self.scale * math.sqrt(self.df / _special().chdtri(self.df, p))

    def _log_prob(self, y: Array) -> Array:
        xp, half, w = namespace(self, y), self.df / 2, self.df / 2 * (self.scale / y) ** 2
        return xp.where(y > 0, xp.log(2 / y) + half * xp.log(w) - w - math.lgamma(half), -math.inf)

    def _cdf(self, y: Array) -> Array:
        return np.where(y > 0, _special().chdtrc(self.df, self.df * (self.scale / y) ** 2), 0.0)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        shape = (inputs.whole_number(n, "n", 1), *np.shape(self.scale))
        return host(self.scale) * inverse_chi(inputs.random_key(key), self.df, shape)


class Elliptical(Pytree):
    """What the multivariate normal and t share: a location, and a matrix that is root rootᵀ.

    A root, where the algebra gives one, keeps the digits that forming the matrix loses.
    """

    _root: Array = dataclasses.field(default=None, init=False)

    def _parts(self) -> tuple[Array, Array, float]:
        """The location, matrix and degrees of freedom."""
        raise NotImplementedError

    def _checked(self, location: str, matrix: str) -> None:
        loc = inputs.vector(getattr(self, location), location)
        S = inputs.number(getattr(self, matrix), matrix)
        if S.shape != (len(loc),) * 2:
            raise ValueError(f"{matrix} must have shape {(len(loc),) * 2}, but has {S.shape}.")
        xp = namespace(loc, S)
        finite = require(
            xp.isfinite(loc).all() & xp.isfinite(S).all(),
            lambda: f"{location} and {matrix} must be finite.",
        )
        size = xp.sqrt(xp.abs(xp.diagonal(S))) + 1e-150
        unit = S / size / size[:, None]
        sound = (xp.abs(unit - unit.T) < 1e-6).all() & (xp.linalg.eigvalsh(unit) > -1e-6).all()
        valid = finite * require(
            sound, lambda: f"{matrix} must be symmetric and positive semi-definite."
        )
        self._set(**{location: loc * valid, matrix: S * valid})

    @classmethod
    def from_root(cls, loc: Array, root: Array, *df: float) -> Self:
        return cls._unflatten(df, (root, loc, root @ root.T))

    def _factor(self) -> Array:
        if self._root is not None:
            return host(self._root)
        matrix = self._parts()[1]
        size = matrix.diagonal() ** 0.5 + 1e-150
        return size[:, None] * square_root(matrix / size / size[:, None])

    def _like(self, loc: Array, root: Array) -> Any:
        df = self._flatten()[1]
        if loc.ndim:
            return self.from_root(loc, root, *df)
        variance = (root**2).sum(-1)
        return StudentT(loc, variance**0.5, *df) if df else Normal(loc, variance)

    def _coordinates(self) -> Pointwise:
        loc, matrix, df = self._parts()
        variance = matrix.diagonal()
        return Normal(loc, variance) if df == math.inf else StudentT(loc, variance**0.5, df)

    @property
    @boundary
    def variance(self) -> Array:
        """The variance of each coordinate."""
        return self._coordinates().variance  # type: ignore[attr-defined]

    @property
    @boundary
    def std(self) -> Array:
        return self._coordinates().std

    @boundary
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)` for each coordinate on its own."""
        return self._coordinates().interval(level)

    @boundary
    def marginal(self, index: Any) -> Any:
        """Some coordinates. One integer gives a scalar distribution."""
        loc = self._parts()[0]
        try:
            chosen = np.arange(len(loc))[list(index) if isinstance(index, tuple) else index]
        except IndexError:
            raise ValueError(
                f"index must pick from {len(loc)} coordinates, but is {index!r}."
            ) from None
        return self._like(loc[chosen], self._factor()[chosen])

    @boundary
    def transform(self, A: Any) -> Any:
        """The distribution of A·T. A vector gives a scalar distribution."""
        A, loc = inputs.number(A, "A"), self._parts()[0]
        if A.ndim not in (1, 2) or A.shape[-1] != len(loc):
            raise ValueError(f"A must have shape (k, {len(loc)}), but has {A.shape}.")
        return self._like(A @ loc, A @ self._factor())

    @boundary
    def log_prob(self, x: Any) -> Array:
        """The joint log density at points along the last axis of `x`."""
        x, (loc, _, df) = inputs.number(x, "x"), self._parts()
        if x.shape[-1:] != loc.shape:
            raise ValueError(f"x must have shape (..., {len(loc)}), but has {x.shape}.")
        xp, root = namespace(x, loc, self._factor()), self._factor()
        if root.shape[1] != len(loc):
            root = xp.linalg.qr(root.T, mode="r").T
        logdet = 2 * xp.linalg.slogdet(root)[1] if root.shape[1] == len(loc) else -math.inf
        require(logdet > -math.inf, lambda: "A singular distribution has no density.")
        white = xp.linalg.solve(root, (x - loc).reshape(-1, len(loc)).T)
        return _t_log_density((white**2).sum(0).reshape(x.shape[:-1]), logdet, df, len(loc))

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        """Joint draws, shape (n, p). A t is a normal divided by √(W/ν), with W ~ χ²_ν."""
        (loc, _, df), root = self._parts(), self._factor()
        return loc + _standard(key, (n, root.shape[1]), df, shared=1) @ root.T


class MultivariateNormal(Elliptical):
    """A multivariate normal distribution."""

    mean: Array
    covariance: Array

    def __post_init__(self) -> None:
        self._checked("mean", "covariance")

    def _parts(self) -> tuple[Array, Array, float]:
        return host(self.mean), host(self.covariance), math.inf


class MultivariateT(Elliptical):
    """A multivariate t with location `loc`, scale matrix `scale` and `df` degrees of freedom."""

    loc: Array
    scale: Array
    df: float = static()

    def __post_init__(self) -> None:
        df = inputs.number(self.df, "df")
        if is_traced(df) or df.ndim or not df > 0:
            raise ValueError(f"df must be one positive number, not traced, but is {self.df!r}.")
        self._set(df=float(df))
        self._checked("loc", "scale")

    def _parts(self) -> tuple[Array, Array, float]:
        return host(self.loc), host(self.scale), self.df

    @property
    @boundary
    def mean(self) -> Array:
        """`loc`; NaN for df ≤ 1."""
        return self._coordinates().mean  # type: ignore[attr-defined]

    @property
    @boundary
    def covariance(self) -> Array:
        """scale · df/(df − 2); infinite for df ≤ 2."""
        return host(self.scale) * _inflation(self.df)
