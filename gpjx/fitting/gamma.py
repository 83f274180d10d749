"""Integrate over σ in closed form, and over γ = τ/σ on a grid. Below, t is log γ.

Given γ, with s² the scale that maximises the likelihood, ν s²/σ² has a χ²(ν) distribution.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpjx.core import limits
from gpjx.core.checks import require_each
from gpjx.core.pytree import Internal
from gpjx.core.types import Array, DataLike, Numbers
from gpjx.fitting.objective import Scorer, Scores
from gpjx.fitting.plan import Options, make_plan
from gpjx.fitting.search import prepare
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import SIGMA, Gaussian
from gpjx.linalg.rules import gauss_rule, without_negligible
from gpjx.model.evidence import SINGULAR
from gpjx.parameters.parameter import Role
from gpjx.solvers.base import Shape
from gpjx.solvers.system import System
from gpjx.tables.read import read_vector

GammaPrior: TypeAlias = Callable[[np.ndarray], DataLike]
"""At each γ, the log density of log γ or, on a given grid, the log of that point's mass."""

NEGLIGIBLE = 25.0
"""The default grid ends where the log density is this far below its peak."""
GRID_WORK = 1e6
GRID_POINTS = (49, 1025)
"""It has as many points as `GRID_WORK` filter steps allow, within these limits…"""
RESOLVED = 1.5
MOST_POINTS = 4000
"""…and more while the log of the whole mass is within `RESOLVED` of that of its largest point."""
ZOOM_POINTS = 17
"""The points of each coarse pass. Zooming stops when the posterior covers half of them."""
CURVATURE_STEP = 0.05
"""Over a shorter step in t, the penalty's second difference drowns in rounding error."""
FEWEST_NODES = 8
NODES_PER_UNIT = 4
MOST_NODES = 64
"""Predictions use a rule of this many values of γ for the grid's width in t, however fine it is."""


class GammaGrid(Internal):
    """The posterior of γ and, given γ, of σ.

    Attributes:
        gamma, weights, scales: The grid, its posterior masses, and s at each point.
        nodes, node_weights, node_scales: The same for the short rule that predictions use.
    """

    gamma: Array
    weights: Array
    scales: Array
    nodes: Array
    node_weights: Array
    node_scales: Array


def values_at(kernel: Kernel, gamma: Numbers, sigma: Numbers) -> dict[str, Array]:
    """The parameters with τ = γσ for the first amplitude. The others keep their ratios to it."""
    values = kernel.parameters
    names = kernel.amplitudes(values)
    scaled = {name: values[name] / values[names[0]] * gamma * sigma for name in names}
    return {**scaled, SIGMA: np.asarray(sigma, float)[()]}


class _Points(NamedTuple):
    """Some values of t, with what is known at each."""

    t: np.ndarray
    log_likelihood: np.ndarray
    log_mass: np.ndarray
    """That of the prior."""
    scale: np.ndarray

    def log_posterior(self) -> np.ndarray:
        """Up to a constant. A point that could not be factorised has no mass."""
        return _with_some_mass(self.log_likelihood + self.log_mass)


def _with_some_mass(log_mass: np.ndarray) -> np.ndarray:
    has_failed = np.isnan(log_mass)
    log_mass = np.where(has_failed, -np.inf, log_mass)
    if log_mass.max() == -np.inf:
        no_mass = "The prior must put some mass on the grid of gamma."
        raise ValueError(SINGULAR if has_failed.any() else no_mass)
    return log_mass


class _Line:
    """The likelihood and prior along t. `kernel` is the user's, and so knows what was given."""

    def __init__(self, kernel: Kernel, system: System, log_prior: GammaPrior | None) -> None:
        others = [slot.name for slot in kernel.slots() if slot.role is not Role.AMPLITUDE]
        plan = make_plan(kernel, Gaussian(), has_yerr=False, options=Options(fixed=others))
        if not plan.can_profile or not system.parameters[plan.amplitudes[0]]:
            raise ValueError(
                "marginalize needs a kernel whose first tau is positive and scales it."
            )
        system = system.with_values(values_at(system.kernel, gamma=1.0, sigma=1.0))
        search = prepare(system, plan)
        if search.is_degenerate:
            raise ValueError("y lies exactly on the trend, so σ has no proper posterior. Use fit.")

        # θ is t in each amplitude, and 0 elsewhere. An amplitude of zero stays at zero.
        self.moves = np.zeros(len(search.limits.low), bool)
        for name in plan.amplitudes:
            self.moves[search.entries[name]] = system.parameters[name] > 0
        self.low = search.limits.low[self.moves].min()
        self.high = search.limits.high[self.moves].min()
        self.scorer = Scorer([search.frame._replace(base=system)], profile=True)
        self.log_prior = log_prior

    def scores(self, t: np.ndarray) -> Scores[np.ndarray]:
        return self.scorer(t[:, None] * self.moves)

    def given_prior(self, t: np.ndarray) -> np.ndarray:
        if self.log_prior is None:
            return np.zeros_like(t)
        values = np.asarray(read_vector(self.log_prior(np.exp(t)), "log_prior(gamma)", len(t)))
        require_each(values < np.inf, values, "log_prior(gamma) must be finite or -inf")
        return values

    def on_given_grid(self, gamma: np.ndarray) -> _Points:
        t = np.log(gamma)
        scores = self.scores(t)
        is_sound = ~np.isnan(scores.log_likelihood)
        require_each(is_sound, gamma, "gamma must leave the covariance non-singular", "Lower it.")
        log_mass = self.given_prior(t)
        log_mass = log_mass - np.logaddexp.reduce(_with_some_mass(log_mass))
        return _Points(t, scores.log_likelihood, log_mass, scores.scale)

    def on_even_grid(self, low: float, high: float, count: int) -> _Points:
        t, step = np.linspace(low, high, count, retstep=True)
        if self.log_prior is not None:
            scores = self.scores(t)
            log_mass = self.given_prior(t) + np.log(step)
            return _Points(t, scores.log_likelihood, log_mass, scores.scale)
        # The default prior is uniform in the effective degrees of freedom. They are p plus half
        # the slope of the penalty in t, so the density is half the penalty's curvature.
        k = min(math.ceil(CURVATURE_STEP / step), count // 4)
        scores = self.scores(low + step * np.arange(-k, count + k))
        inner = slice(k, -k)
        penalty = scores.penalty
        difference = penalty[2 * k :] - 2 * penalty[inner] + penalty[: -2 * k]
        rounding = 1e-14 * np.abs(penalty[inner]) + 1e-13
        mass = np.where(difference > rounding, difference, 0.0) / (2 * k**2 * step)
        return _Points(t, scores.log_likelihood[inner], np.log(mass), scores.scale[inner])

    def on_adaptive_grid(self, count: int) -> _Points:
        """Zoom in on where the posterior lies, and cover that with at least `count` points."""
        points = self.on_even_grid(self.low, self.high, math.ceil(self.high - self.low) + 1)
        log_total = np.logaddexp.reduce(points.log_mass)
        if log_total == -np.inf and self.log_prior is None:
            raise ValueError(
                "marginalize needs more distinct x than the trend has coefficients, or the "
                "data say nothing of γ. Lower the trend, or use linear_regression."
            )
        while len(bulk := _bulk(points)) <= ZOOM_POINTS // 2:
            points = self.on_even_grid(bulk[0], bulk[-1], ZOOM_POINTS)
        while True:
            points = self.on_even_grid(bulk[0], bulk[-1], count)
            density = points.log_posterior()
            if np.logaddexp.reduce(density) - density.max() > RESOLVED or count > MOST_POINTS:
                return points._replace(log_mass=points.log_mass - log_total)
            count *= 4  # There are narrow peaks, far apart.


def _bulk(points: _Points) -> np.ndarray:
    """The stretch of t that holds the posterior, with a point to spare at each end."""
    density = points.log_posterior()
    inside = np.flatnonzero(density > density.max() - NEGLIGIBLE)
    return points.t[max(inside[0] - 1, 0) : inside[-1] + 2]


def _read_grid(gamma: DataLike) -> np.ndarray:
    grid = np.array(read_vector(gamma, "gamma"))
    limits.GAMMAS.check(len(grid))
    require_each((grid > 0) & (grid < np.inf), grid, "gamma must be positive and finite")
    if not len(grid):
        raise ValueError("gamma must hold at least one value, but is empty.")
    return grid


def integrate(
    kernel: Kernel, system: System, gamma: DataLike | None, log_prior: GammaPrior | None
) -> tuple[GammaGrid, float]:
    """The posterior of γ, and the log of the likelihood's integral over γ and log σ."""
    line = _Line(kernel, system, log_prior)
    if gamma is None:
        affordable = GRID_WORK / system.solver.cost(Shape.of(system))
        points = line.on_adaptive_grid(int(np.clip(affordable, *GRID_POINTS)))
        grid = np.exp(points.t)
    else:
        grid = _read_grid(gamma)
        points = line.on_given_grid(grid)
    density = points.log_posterior()
    log_total = np.logaddexp.reduce(density)
    weights = np.exp(density - log_total)

    t, masses = without_negligible(points.t, weights)
    size = min(FEWEST_NODES + math.ceil(NODES_PER_UNIT * np.ptp(t)), MOST_NODES)
    nodes, node_weights = gauss_rule(t, masses, size)
    posterior = GammaGrid(
        gamma=grid,
        weights=weights,
        scales=np.nan_to_num(points.scale, nan=1.0),
        nodes=np.exp(nodes),
        node_weights=node_weights,
        node_scales=line.scores(nodes).scale,
    )
    # The integral over log σ, relative to the likelihood at the best σ.
    half = float(system.count - system.trend.width) / 2
    over_sigma = math.lgamma(half) - math.log(2) + half * (1 - math.log(half))
    return posterior, log_total + over_sigma
