"""The posterior with σ and γ = τ/σ integrated out."""

from typing import TYPE_CHECKING

from gpjx.core.arrays import host
from gpjx.core.precision import boundary
from gpjx.core.types import Array, Scalar
from gpjx.distributions.families import InverseChi
from gpjx.distributions.mixtures import Mixture
from gpjx.distributions.pointwise import Pointwise
from gpjx.fitting.gamma import GammaGrid, values_at
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.model.build import Problem
from gpjx.posterior.mixture import MixtureCurve
from gpjx.posterior.posterior import Posterior, model_at
from gpjx.report.parameters import Integrated

if TYPE_CHECKING:
    from gpjx.gp import GP


class MarginalPosterior(Posterior):
    """The posterior of the curve with σ and γ integrated out. `GP.marginalize` returns one.

    It has all of `Posterior`'s methods. Its distributions are mixtures of t's, and its intervals
    are their true quantiles. `model`, `kernel` and `sigma` are at the posterior medians of τ and
    σ. `log_marginal_likelihood` is averaged over the prior of γ and integrated over log σ.

    Example:
        posterior = gpjx.GP().marginalize(x, y)
        low, high = posterior.sigma_posterior.interval(0.95)
    """

    curve: MixtureCurve
    grid: GammaGrid

    @property
    @boundary
    def gamma(self) -> Array:
        """The grid of γ = τ/σ."""
        return self.grid.gamma

    @property
    @boundary
    def gamma_weights(self) -> Array:
        """The posterior mass of each point of `gamma`."""
        return self.grid.weights

    @property
    @boundary
    def sigma_posterior(self) -> Pointwise:
        """The distribution of σ."""
        return _noise_times(1.0, self.grid, self.curve.df)

    @property
    @boundary
    def tau_posterior(self) -> Pointwise:
        """The distribution of τ or, in a sum, of the first term's."""
        return _noise_times(host(self.grid.gamma), self.grid, self.curve.df)

    def _integrated(self) -> Integrated:
        tau, *_ = self.kernel.amplitudes(self.kernel.parameters)
        by_name = {tau: self.tau_posterior, SIGMA: self.sigma_posterior}
        return Integrated(by_name, host(self.grid.gamma), host(self.grid.weights))


def _noise_times(factor: float | Array, grid: GammaGrid, df: float) -> Mixture:
    """The distribution of σ times a factor, which may differ along the grid."""
    return Mixture(grid.weights, InverseChi(factor * host(grid.scales), df))


def at_medians(problem: Problem, grid: GammaGrid) -> Problem:
    """The problem at the posterior medians of τ and σ."""
    df = float(problem.system.count - problem.system.trend.width)
    sigma = _noise_times(1.0, grid, df).quantile(0.5)
    tau = _noise_times(grid.gamma, grid, df).quantile(0.5)
    return problem.with_values(values_at(problem.system.kernel, tau / sigma, sigma))


def over_grid(
    model: "GP", problem: Problem, grid: GammaGrid, evidence: Scalar
) -> MarginalPosterior:
    """The posterior over a grid of γ, whose `model` has the problem's parameters."""
    nodes = values_at(problem.system.kernel, grid.nodes, grid.node_scales)
    curve = MixtureCurve(problem, nodes, grid.node_weights)
    return MarginalPosterior(model_at(model, problem), evidence, None, curve, grid)
