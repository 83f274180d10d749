"""The posterior with σ and γ = τ/σ integrated out: a mixture of t processes over γ."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, Internal, boundary, host, in_threads, is_traced
from gpjx.data import Data
from gpjx.distributions import InverseChi, MultivariateT, StudentT, inverse_chi
from gpjx.fitting import SINGULAR, Objective
from gpjx.kernels import Kernel
from gpjx.mixtures import Mixture, MultivariateMixture, choose, stacked
from gpjx.posterior import Posterior, Solved
from gpjx.questions import Question
from gpjx.starts import Plan, Search, parameters, with_parameters
from gpjx.system import System

NEGLIGIBLE = 25.0
"""How far below its peak the log density is where the default grid ends."""
NODES = 64
"""The most values of γ that a prediction is made at, however long the grid."""


class Grid(Internal):
    """s(γ) on the whole grid, and the short rule (γ, s, weight) that predictions use."""

    scales: Array
    nodes: Array
    node_scales: Array
    node_weights: Array


def _at(system: System, gamma: Array, scale: Array) -> System:
    """The system with σ = scale and τ = γ·scale. Other amplitudes keep their ratios to τ."""
    values, names = parameters(system), system.kernel._amplitudes(lambda _: True)
    scaled = {name: values[name] / values[names[0]] * gamma * scale for name in names}
    return with_parameters(system, {**scaled, "sigma": np.float64(scale)})


def _gauss_rule(t: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A short rule that integrates smooth functions as the weighted points t do.

    It is Gaussian quadrature for that discrete measure, by Lanczos (Golub and Welsch, 1969).
    """
    kept = weights > 1e-16
    t, weights = t[kept], weights[kept] / weights[kept].sum()
    size = min(NODES, 8 + math.ceil(4 * np.ptp(t)))
    if len(t) <= size:
        return t, weights
    basis = np.sqrt(weights)[None]
    while len(basis) < size:
        vector = (t - t.mean()) * basis[-1]
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis
        if (norm := np.linalg.norm(vector)) <= 1e-10 * np.ptp(t) + 1e-15:
            break
        basis = np.vstack([basis, vector / norm])
    nodes, vectors = np.linalg.eigh((basis * t) @ basis.T)
    kept = vectors[0] ** 2 > 1e-16
    return nodes[kept], vectors[0, kept] ** 2


class _Curve:
    """The log posterior of log γ, up to a constant."""

    def __init__(self, system: System, log_prior: Any) -> None:
        plan = Plan(
            system.kernel,
            None,
            False,
            [k for k in system.kernel.parameters if not k.endswith("tau")],
        )
        if not plan.profile or not system.kernel.parameters[plan.amplitudes[0]]:
            raise ValueError(
                "marginalize needs a kernel whose first tau is positive and scales it."
            )
        system = _at(system, 1.0, 1.0)
        search = Search(system, plan)
        if search.degenerate:
            raise ValueError("y lies exactly on the trend, so σ has no proper posterior. Use fit.")
        self.moves = np.zeros(len(search.low))
        for name in plan.amplitudes:
            self.moves[search.slices[name]] = parameters(system)[name] > 0
        self.limits = search.low[self.moves > 0].min(), search.high[self.moves > 0].min()
        self.objective, self.log_prior = Objective([search.system], True), log_prior
        self.base = np.where(
            np.concatenate([np.ravel(v) for v in parameters(system).values()]) == 0, -np.inf, 0.0
        )

    def evaluate(self, t: np.ndarray) -> Any:
        return self.objective(self.base + t[:, None] * self.moves)

    def given_prior(self, t: np.ndarray) -> np.ndarray:
        if self.log_prior is None:
            return np.zeros_like(t)
        values = inputs.vector(self.log_prior(np.exp(t)), "log_prior(gamma)", len(t))
        inputs.check(values < np.inf, values, "log_prior(gamma) must be finite or -inf", "")
        return values

    def on(self, low: float, high: float, count: int) -> tuple[np.ndarray, ...]:
        """An even grid in log γ, with each point's log-likelihood, log prior mass and s."""
        t, step = np.linspace(low, high, count, retstep=True)
        if self.log_prior is not None:
            values = self.evaluate(t)
            return t, values.likelihood, self.given_prior(t) + np.log(step), values.scale
        # The default prior is uniform in the effective degrees of freedom. They are p plus half
        # the slope of the penalty in log γ, so the density is the penalty's curvature.
        k = min(math.ceil(0.05 / step), count // 4)
        values = self.evaluate(low + step * np.arange(-k, count + k))
        curvature = values.penalty[2 * k :] - 2 * values.penalty[k:-k] + values.penalty[: -2 * k]
        rounding = 1e-14 * np.abs(values.penalty[k:-k]) + 1e-13
        mass = np.where(curvature > rounding, curvature, 0.0) / (2 * k**2 * step)
        return t, values.likelihood[k:-k], np.log(mass), values.scale[k:-k]

    def adaptive(self, points: int) -> tuple[np.ndarray, ...]:
        """Zoom in on where the posterior lies, and cover that with at least `points` points."""
        (low, high), total = self.limits, None
        count = math.ceil(high - low) + 1
        while True:
            t, likelihood, prior, _ = self.on(low, high, count)
            total = np.logaddexp.reduce(prior) if total is None else total
            if total == -np.inf and self.log_prior is None:
                raise ValueError(
                    "marginalize needs more distinct x than the trend has coefficients, or the "
                    "data say nothing of γ. Lower the trend, or use linear_regression."
                )
            density = _checked(likelihood + prior)
            inside = np.flatnonzero(density > density.max() - NEGLIGIBLE)
            first, last = max(int(inside[0]) - 1, 0), min(int(inside[-1]) + 1, count - 1)
            low, high, count = t[first], t[last], 17
            if last - first >= 8:
                break
        while True:
            t, likelihood, prior, scale = self.on(low, high, points)
            density = _checked(likelihood + prior)
            if np.logaddexp.reduce(density) - density.max() > 1.5 or points > 4000:
                return t, likelihood, prior - total, scale
            points *= 4  # Narrow peaks, far apart.


def _checked(density: np.ndarray) -> np.ndarray:
    """The log density, with points that could not be factorised left out if that is harmless."""
    failed = np.isnan(density)
    density = np.where(failed, -np.inf, density)
    if density.max() == -np.inf:
        raise ValueError(
            SINGULAR if failed.any() else "The prior must put some mass on the grid of gamma."
        )
    return density


class MarginalPosterior(Posterior):
    """The posterior of f with σ and γ integrated out.

    `kernel` and `sigma` are at the posterior medians of τ and σ. `log_marginal_likelihood` is
    averaged over the prior of γ and integrated over log σ.
    """

    gamma: Array
    gamma_weights: Array
    _grid: Grid

    @classmethod
    def _integrated(
        cls, kernel: Kernel, data: Data, system: System, gamma: Any, log_prior: Any
    ) -> "MarginalPosterior":
        curve = _Curve(system, log_prior)
        if gamma is None:
            cost = system.size * (1 + system.size**2 / 3e4 * (system.solver == "dense"))
            t, likelihood, prior, scales = curve.adaptive(int(np.clip(1e6 / cost, 49, 1025)))
            gamma = np.exp(t)
        else:
            gamma = np.array(inputs.vector(gamma, "gamma"))
            inputs.check(
                (gamma > 0) & (gamma < np.inf), gamma, "gamma must be positive and finite", ""
            )
            if not len(gamma):
                raise ValueError("gamma must hold at least one value, but is empty.")
            t = np.log(gamma)
            _, scales, _, likelihood, _ = curve.evaluate(t)
            inputs.check(
                ~np.isnan(likelihood),
                gamma,
                "gamma must leave the covariance non-singular",
                "Lower it.",
            )
            prior = curve.given_prior(t)
            prior = prior - np.logaddexp.reduce(_checked(prior))
        density = _checked(likelihood + prior)
        evidence, half = np.logaddexp.reduce(density), (system.count - system.width) / 2
        weights = np.exp(density - evidence)
        nodes, node_weights = _gauss_rule(t, weights)
        grid = Grid(
            np.nan_to_num(scales, nan=1.0), np.exp(nodes), curve.evaluate(nodes).scale, node_weights
        )
        evidence += math.lgamma(half) - math.log(2) + half * (1 - math.log(half))
        self = cls(kernel, np.nan, evidence, None, data, Solved(system, None), gamma, weights, grid)
        tau, sigma = (each.quantile(0.5) for each in (self.tau_posterior, self.sigma_posterior))
        system = _at(system, tau / sigma, sigma)
        return self._replace(
            kernel=kernel._with(system.kernel.parameters), sigma=sigma, _solved=Solved(system, None)
        )

    @property
    def _df(self) -> float:
        if is_traced(self._solved):
            raise TypeError("A marginalised posterior cannot be traced. Call it outside jit.")
        return float(self._system.count - self._system.width)

    @property
    @boundary
    def sigma_posterior(self) -> Mixture:
        return Mixture(self.gamma_weights, InverseChi(self._grid.scales, self._df))

    @property
    @boundary
    def tau_posterior(self) -> Mixture:
        return Mixture(
            self.gamma_weights, InverseChi(host(self.gamma) * self._grid.scales, self._df)
        )

    def _node(self, i: int) -> Posterior:
        """Given γ, f is a t process whose location and scale are this Gaussian's."""
        system = _at(self._system, self._grid.nodes[i], self._grid.node_scales[i])
        return Posterior(
            self.kernel, system.sigma, np.float64(0), None, self._data, Solved.of(system)
        )

    def _each(self, ask: Callable[[Posterior], Any]) -> list[Any]:
        nodes, system = range(len(self._grid.nodes)), self._system
        if system.solver == "dense" or system.size < 8192:
            return [ask(self._node(i)) for i in nodes]
        return in_threads(lambda i: ask(self._node(i)), nodes)

    def _pointwise(self, question: Question, noise: Callable[[Array], Array]) -> Any:
        if is_traced(question):
            raise TypeError("A marginalised posterior cannot be traced. Call it outside jit.")
        parts = stacked(self._each(lambda node: node._pointwise(question, noise)))
        weights = np.broadcast_to(self._grid.node_weights[:, None], (len(parts.mean), 1))
        return Mixture(weights, StudentT(parts.mean, parts.std, self._df))

    def _moments(self, question: Question) -> tuple[Array, Array]:
        weights, within, means = self._grid.node_weights, 0.0, []
        for i, weight in enumerate(weights):
            mean, matrix = self._node(i)._moments(question)
            within = within + weight * matrix
            means.append(mean)
        mean = weights @ np.array(means)
        offsets = np.array(means) - mean
        return mean, within * StudentT(0.0, 1.0, self._df).variance + (
            offsets.T * weights
        ) @ offsets

    def _draws(self, question: Question, key: Array, count: int, batch: int) -> Iterator[Array]:
        if is_traced(question, key):
            raise TypeError("A marginalised posterior cannot be traced. Call it outside jit.")
        first, second, key = jax.random.split(key, 3)
        stretches = iter(inverse_chi(first, self._df, (count,)))
        for i, n in zip(
            *np.unique(choose(second, self._grid.node_weights, count), return_counts=True)
        ):
            node = self._node(i)
            mean = node._project(question, False)[0]
            for draws in node._draws(question, jax.random.fold_in(key, i), int(n), batch):
                yield mean + np.fromiter(stretches, float, len(draws))[:, None] * (draws - mean)

    def _leave_one_out(self) -> Any:
        """Leaving a row out changes the posterior of σ and of γ as well as that of f."""
        parts, df, y = (
            stacked(self._each(Posterior._leave_one_out)),
            self._df,
            host(self._data.rows.y),
        )
        if df < 2:
            raise ValueError("loo needs two more observations than flat coefficients.")
        parts = parts._replace(_points=None)
        rest = np.maximum(df - (y - parts.mean) ** 2 / parts.variance, 0.0) / (df - 1)
        absent = np.isnan(rest)
        components = StudentT(
            parts.mean, np.sqrt(parts.variance * np.where(absent, 1.0, rest)), df - 1
        )
        logs = np.log(self._grid.node_weights)[:, None] - np.where(
            absent, 0.0, components._log_prob(y)
        )
        return Mixture(np.exp(logs - np.logaddexp.reduce(logs)), components)

    def _mixed(self, name: str) -> MultivariateMixture:
        def as_t(node: Posterior) -> MultivariateT:
            normal = getattr(node, name)
            return MultivariateT.from_root(normal.mean, normal._factor(), self._df)

        return MultivariateMixture(self._grid.node_weights, self._each(as_t))

    @property
    @boundary
    def edf(self) -> Array:
        """The posterior mean of the effective degrees of freedom."""
        return self._grid.node_weights @ np.array(self._each(lambda node: node.edf))

    @property
    @boundary
    def coefficients(self) -> Any:
        return self._mixed("coefficients")

    @property
    @boundary
    def knot_coefficients(self) -> Any:
        return self._mixed("knot_coefficients")
