"""Finite mixtures, which is what averaging over weighted parameter values gives."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np

from gpjx.core.arrays import host
from gpjx.core.checks import random_key
from gpjx.core.ordering import ranks
from gpjx.core.precision import boundary
from gpjx.core.threads import in_threads
from gpjx.core.types import Array, DataLike
from gpjx.distributions import deviates
from gpjx.distributions.multivariate import Multivariate
from gpjx.distributions.pointwise import Pointwise

Part = TypeVar("Part", bound=Pointwise)

CHUNK = 4096
"""Quantiles are found for this many entries at a time, so that the work stays in the cache."""
MOST_STEPS = 200
"""Bisection alone reaches the last digit of a quantile in fewer."""
SETTLED = 1e-5
"""A Newton step from within this share of the tail's mass leaves about 1e-10 of it."""
RESOLUTION = 1e-14
"""A bracket this narrow, relative to the quantile, is rounding error."""


def stacked(parts: Sequence[Part]) -> Part:
    """Distributions of one family as one, along a new first axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)


class Mixture(Pointwise):
    """A mixture for each entry.

    Attributes:
        weights: Their first axis runs over the components, and they sum to 1 along it. Any
            further axes let the weights differ between entries.
        components: The components, stacked along the first axis.
    """

    weights: Array
    components: Pointwise

    @property
    def _stacked_shape(self) -> tuple[int, ...]:
        """(components, *entries)."""
        return jax.tree.leaves(self.components)[0].shape

    def _against(self, y: Array) -> "Mixture":
        """This mixture, with room after its first axis for any further axes that y has."""
        extra = np.ndim(y) - (len(self._stacked_shape) - 1)
        axes = tuple(range(1, 1 + extra))
        return jax.tree.map(lambda leaf: np.expand_dims(leaf, axes) if leaf.ndim else leaf, self)

    @property
    @boundary
    def mean(self) -> Array:
        return _average(self.weights, self.components.mean)

    @property
    @boundary
    def variance(self) -> Array:
        between = (self.components.mean - self.mean) ** 2
        return _average(self.weights, self.components.variance + between)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        choice_key, draw_key = jax.random.split(random_key(key))
        weights = np.broadcast_to(host(self.weights).T, self._stacked_shape[::-1]).T
        chosen = deviates.choices(choice_key, weights, n)
        picked = jax.tree.map(
            lambda leaf: np.take_along_axis(leaf, chosen, 0), host(self.components)
        )
        return picked.sample(draw_key)[0]

    def mass_below(self, y: Array) -> Array:
        mixture = self._against(y)
        return _average(mixture.weights, mixture.components.mass_below(y))

    def log_density(self, y: Array) -> Array:
        mixture = self._against(y)
        logs = mixture.components.log_density(y)
        largest = np.nan_to_num(logs.max(0), neginf=0.0)
        return largest + np.log(_average(mixture.weights, np.exp(logs - largest)))

    def inverse_cdf(self, p: float) -> Array:
        _, *entries = self._stacked_shape
        if not entries or entries[0] <= CHUNK:
            return _quantile(self, p)
        whole = self.located(None)

        def solve_chunk(start: int) -> Array:
            def cut(leaf: Array) -> Array:
                return leaf[:, start : start + CHUNK] if [*leaf.shape[1:]] == entries else leaf

            return _quantile(jax.tree.map(cut, whole), p)

        return np.concatenate(in_threads(solve_chunk, range(0, entries[0], CHUNK)))


def _quantile(mixture: Mixture, p: float) -> Array:
    """Newton's method, kept between the smallest and largest of the components' quantiles."""
    quantiles = mixture.components.inverse_cdf(p)
    low = quantiles.min(0)
    high = quantiles.max(0)
    q = _average(mixture.weights, quantiles)
    for _ in range(MOST_STEPS):
        excess = np.asarray(mixture.mass_below(q)) - p
        low = np.where(excess < 0, q, low)
        high = np.where(excess > 0, q, high)
        newton = q - excess / np.exp(mixture.log_density(q))
        is_inside = (low <= newton) & (newton <= high)
        q = np.where(is_inside, newton, (low + high) / 2)

        is_settled = is_inside & (np.abs(excess) < SETTLED * min(p, 1 - p))
        has_room = (high - low > RESOLUTION * np.abs(q)) & ~np.isnan(excess)
        if (is_settled | ~has_room).all():
            break
    return q


def _average(weights: Array, values: Array) -> Array:
    """The weighted sum over the first axis."""
    trailing = (1,) * (values.ndim - weights.ndim)
    return (host(weights).reshape(weights.shape + trailing) * values).sum(0)


class MultivariateMixture(Multivariate):
    """A mixture of joint distributions.

    Attributes:
        weights: One for each component. They sum to 1.
        components: Distributions of the same p numbers.
    """

    weights: Array
    components: Sequence[Multivariate]

    def coordinates(self) -> Mixture:
        return Mixture(self.weights, stacked([part.coordinates() for part in self.components]))

    @property
    @boundary
    def mean(self) -> Array:
        return self.coordinates().mean

    @property
    @boundary
    def covariance(self) -> Array:
        mean = self.mean
        about_mean = [
            part.covariance + np.outer(part.mean - mean, part.mean - mean)
            for part in self.components
        ]
        return _average(self.weights, np.array(about_mean))

    def mapped(self, linear_map: Callable[[Array], Array]) -> "Pointwise | MultivariateMixture":
        parts = [part.mapped(linear_map) for part in self.components]
        if joint := [part for part in parts if isinstance(part, Multivariate)]:
            return MultivariateMixture(self.weights, joint)
        return Mixture(self.weights, stacked([p for p in parts if isinstance(p, Pointwise)]))

    @boundary
    def log_prob(self, x: DataLike) -> Array:
        logs = np.array([part.log_prob(x) for part in self.components])
        return np.logaddexp.reduce((np.log(host(self.weights)) + logs.T).T)

    @boundary
    def sample(self, key: Array, n: int = 1) -> Array:
        choice_key, draw_key = jax.random.split(random_key(key))
        chosen = deviates.choices(choice_key, host(self.weights), n)
        by_component = [
            self.components[i].sample(jax.random.fold_in(draw_key, i), int(count))
            for i, count in zip(*np.unique(chosen, return_counts=True))
        ]
        return np.concatenate(by_component)[ranks(np.argsort(chosen, kind="stable"))]
