"""The curve averaged over weighted parameter values: a mixture of t processes.

At each node, the scale of V has been integrated out. The curve is then a t process whose
location and scale are the mean and the covariance of the Gaussian curve at that node.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

from gpjx.core.arrays import host, is_traced
from gpjx.core.threads import in_threads
from gpjx.core.types import Array, Scalar
from gpjx.distributions import deviates
from gpjx.distributions.families import StudentT, t_variance
from gpjx.distributions.mixtures import Mixture, MultivariateMixture, stacked
from gpjx.distributions.multivariate import MultivariateNormal, MultivariateT
from gpjx.model.data import Precision
from gpjx.posterior.curve import Curve
from gpjx.posterior.gaussian import GaussianCurve
from gpjx.posterior.quantities import Quantity

Answer = TypeVar("Answer")

THREADED_ROWS = 8192
"""With fewer rows, a node's work is mostly Python, and threads would not help."""


def require_concrete(*trees: object) -> None:
    if is_traced(*trees):
        raise TypeError("A marginalised posterior cannot be traced. Call it outside jit.")


class MixtureCurve(Curve):
    """The posterior process over some nodes.

    Attributes:
        nodes: By name, the parameters that differ from the problem's. Each has the nodes along
            its first axis.
        weights: The nodes' posterior masses, which sum to 1.
    """

    nodes: dict[str, Array]
    weights: Array

    @property
    def df(self) -> float:
        """ν = n − p."""
        require_concrete(self)
        return float(self.problem.system.count - self.problem.system.trend.width)

    def _node(self, i: int) -> GaussianCurve:
        require_concrete(self.weights)
        values = {name: each[i] for name, each in host(self.nodes).items()}
        return GaussianCurve.of(self.problem.with_values(values))

    def _at_each(self, ask: Callable[[GaussianCurve], Answer]) -> list[Answer]:
        """The answers of the nodes, each of whose factors is dropped as soon as it has served."""
        system = self.problem.system
        indexes = range(len(self.weights))
        if system.solver.uses_one_core and system.padded_length >= THREADED_ROWS:
            return in_threads(lambda i: ask(self._node(i)), indexes)
        return [ask(self._node(i)) for i in indexes]

    def pointwise(self, quantity: Quantity, noise: Precision | None = None) -> Mixture:
        require_concrete(quantity)
        parts = stacked(self._at_each(lambda node: node.pointwise(quantity, noise)))
        return Mixture(host(self.weights)[:, None], StudentT(parts.mean, parts.std, self.df))

    def moments(self, quantity: Quantity) -> tuple[Array, Array]:
        weights = host(self.weights)
        means = np.empty((len(weights), quantity.length))
        within = np.zeros(())
        for i, weight in enumerate(weights):  # One at a time, for each matrix may be large.
            means[i], matrix = self._node(i).moments(quantity)
            within = within + weight * matrix
        mean = weights @ means
        between = ((means - mean).T * weights) @ (means - mean)
        return mean, within * t_variance(self.df) + between

    def draws(self, quantity: Quantity, key: Array, count: int, batch: int) -> Iterator[Array]:
        require_concrete(quantity, key)
        scale_key, choice_key, draw_key = jax.random.split(key, 3)
        stretches = iter(deviates.inverse_chi(scale_key, self.df, (count,)))
        chosen = deviates.choices(choice_key, host(self.weights), count)
        for i, share in zip(*np.unique(chosen, return_counts=True)):
            node = self._node(i)
            mean = node.pointwise(quantity).mean
            for draws in node.draws(quantity, jax.random.fold_in(draw_key, i), int(share), batch):
                stretch = np.fromiter(stretches, float, len(draws))
                yield mean + stretch[:, None] * (draws - mean)

    def leave_one_out(self) -> Mixture:
        """Leaving a row out changes each node's scale and weight, as well as the curve."""
        df = self.df
        if df < 2:
            raise ValueError("loo needs two more observations than flat coefficients.")
        y = self.problem.data.rows.y
        parts = stacked(self._at_each(GaussianCurve.leave_one_out))
        squared_residual = (y - parts.mean) ** 2 / parts.variance
        rescaling = np.maximum(df - squared_residual, 0.0) / (df - 1)
        is_absent = np.isnan(rescaling)
        scales = np.sqrt(parts.variance * np.where(is_absent, 1.0, rescaling))
        components = StudentT(parts.mean, scales, df - 1)

        own_evidence = np.where(is_absent, 0.0, components.log_density(y))
        log_weights = np.log(self.weights)[:, None] - own_evidence
        return Mixture(np.exp(log_weights - np.logaddexp.reduce(log_weights)), components)

    def edf(self) -> Scalar:
        """The posterior mean of the effective degrees of freedom."""
        return host(self.weights) @ np.array(self._at_each(GaussianCurve.edf))

    def _joint(self, ask: Callable[[GaussianCurve], MultivariateNormal]) -> MultivariateMixture:
        parts = [MultivariateT.from_root(at.mean, at.root, self.df) for at in self._at_each(ask)]
        return MultivariateMixture(self.weights, parts)

    def coefficients(self) -> MultivariateMixture:
        return self._joint(GaussianCurve.coefficients)

    def knot_coefficients(self) -> MultivariateMixture:
        return self._joint(GaussianCurve.knot_coefficients)
