"""Finite mixtures, which is what integrating over a grid of γ gives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, boundary, host, in_threads, random_array
from gpjx.distributions import MultivariateT, Pointwise
from gpjx.pytree import Pytree


def stacked(parts: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)


def choose(key: Array, weights: np.ndarray, n: int) -> np.ndarray:
    """For n draws, which component each comes from; weights have shape (components, ...)."""
    shape = (inputs.whole_number(n, "n", 1), *weights.shape[1:])
    uniform = random_array(jax.random.uniform, inputs.random_key(key), shape)
    return sum((uniform > edge for edge in np.cumsum(weights, 0)[:-1]), np.zeros(shape, int))


def mixed_draws(
    key: Array, weights: np.ndarray, n: int, draw: Callable[[int, Array, int], Array]
) -> Array:
    """n joint draws, of which `draw(component, key, count)` makes each component's share."""
    first, second = jax.random.split(inputs.random_key(key))
    chosen = choose(first, weights, n)
    used, counts = np.unique(chosen, return_counts=True)
    parts = [draw(i, jax.random.fold_in(second, i), int(k)) for i, k in zip(used, counts)]
    return np.concatenate(parts)[np.argsort(np.argsort(chosen, kind="stable"))]


class Mixture(Pointwise):
    """Pointwise mixtures of `components`, which are stacked on the first axis, as are `weights`."""

    weights: Array
    components: Any

    def _average(self, values: Array) -> Array:
        weights = host(self.weights)
        return (weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim)) * values).sum(
            0
        )

    def _each(self, y: Array) -> Any:
        """The components, shaped to broadcast against y."""
        axes = tuple(range(1, 2 + np.ndim(y) - np.ndim(self.components.scale)))
        return jax.tree.map(lambda leaf: np.expand_dims(leaf, axes) if leaf.ndim else leaf, self)

    @property
    @boundary
    def mean(self) -> Array:
        return self._average(self.components.mean)

    @property
    @boundary
    def variance(self) -> Array:
        return self._average(self.components.variance + (self.components.mean - self.mean) ** 2)

    def _cdf(self, y: Array) -> Array:
        each = self._each(y)
        return each._average(each.components._cdf(y))

    def _log_prob(self, y: Array) -> Array:
        each = self._each(y)
        logs = each.components._log_prob(y)
        top = np.nan_to_num(logs.max(0), neginf=0.0)
        return top + np.log(each._average(np.exp(logs - top)))

    def _quantile(self, p: float) -> Array:
        shape = self.components.scale.shape
        if len(shape) < 2 or shape[1] <= 4096:
            return self._solve(p)

        def part(start: int) -> Array:
            def cut(a: Array) -> Array:
                return a[:, start : start + 4096] if a.shape[1:] == shape[1:] else a

            return jax.tree.map(cut, bare)._solve(p)

        bare = self._replace(_points=None)
        return np.concatenate(in_threads(part, range(0, shape[1], 4096)))

    def _solve(self, p: float) -> Array:
        """Newton's method, kept between the smallest and largest of the components' quantiles."""
        quantiles = self.components._quantile(p)
        low, high, q = quantiles.min(0), quantiles.max(0), self._average(quantiles)
        for _ in range(200):
            excess, density = self._cdf(q) - p, np.exp(self._log_prob(q))
            low, high = np.where(excess < 0, q, low), np.where(excess > 0, q, high)
            newton = q - excess / density
            inside = (low <= newton) & (newton <= high)
            q = np.where(inside, newton, (low + high) / 2)
            # One step from within 1e-5 of the tail's mass leaves about 1e-10 of it.
            settled = inside & (np.abs(excess) < 1e-5 * min(p, 1 - p))
            if (settled | ~(high - low > 1e-14 * np.abs(q)) | np.isnan(excess)).all():
                break
        return q

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        """Independent draws at each entry, shape (n, ...)."""
        first, second = jax.random.split(inputs.random_key(key))
        components, weights = host((self.components, self.weights))
        weights = np.broadcast_to(weights.T, components.scale.T.shape).T
        chosen = choose(first, weights, n)
        picked = jax.tree.map(lambda leaf: np.take_along_axis(leaf, chosen, 0), components)
        return picked.sample(second)[0]


class MultivariateMixture(Pytree):
    """A mixture of multivariate t distributions, with the methods of one."""

    weights: Array
    components: Sequence[MultivariateT]

    def _mix(self, parts: list[Any]) -> Any:
        if isinstance(parts[0], MultivariateT):
            return MultivariateMixture(self.weights, parts)
        return Mixture(self.weights, stacked(parts))

    def _coordinates(self) -> Mixture:
        return self._mix([part._coordinates() for part in self.components])

    @property
    @boundary
    def mean(self) -> Array:
        return self._coordinates().mean

    @property
    @boundary
    def variance(self) -> Array:
        return self._coordinates().variance

    @property
    @boundary
    def std(self) -> Array:
        return self._coordinates().std

    @property
    @boundary
    def covariance(self) -> Array:
        mean = self.mean
        each = (c.covariance + np.outer(c.mean - mean, c.mean - mean) for c in self.components)
        return sum(weight * matrix for weight, matrix in zip(host(self.weights), each))

    @boundary
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        return self._coordinates().interval(level)

    @boundary
    def marginal(self, index: Any) -> Any:
        return self._mix([part.marginal(index) for part in self.components])

    @boundary
    def transform(self, A: Any) -> Any:
        return self._mix([part.transform(A) for part in self.components])

    @boundary
    def log_prob(self, x: Any) -> Array:
        each = zip(np.log(host(self.weights)), self.components)
        return np.logaddexp.reduce([weight + part.log_prob(x) for weight, part in each])

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        return mixed_draws(key, host(self.weights), n, lambda i, *a: self.components[i].sample(*a))
