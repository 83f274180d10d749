"""Pictures for judging a model: its residuals, the posterior of γ, and its coefficients."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from gpjx.core.arrays import host
from gpjx.core.checks import probability
from gpjx.plotting import axes
from gpjx.posterior.linear import LinearPosterior
from gpjx.posterior.marginal import MarginalPosterior
from gpjx.posterior.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INVISIBLE = 1e-4
"""A density under this share of its peak is less than a pixel high."""


def draw_residuals(ax: "Axes", posterior: Posterior, level: float) -> None:
    """Standardised leave-one-out residuals, against x or, with several columns, the prediction."""
    data = host(posterior.curve.problem.data)
    loo = posterior.loo()
    residuals = np.asarray((data.rows.y - loo.mean) / loo.std)
    if data.columns == 1:
        axes.scatter(ax, data.rows.x[0], residuals, data.schema.fields[0])
        x_label = axes.set_up_x_axis(ax, data.schema)
    else:
        axes.scatter(ax, loo.mean, residuals)
        x_label = f"predicted {data.name}"
    limit = NormalDist().inv_cdf((1 + probability(level)) / 2)
    inside = np.mean(np.abs(residuals[np.isfinite(residuals)]) <= limit)
    name = f"{axes.percent(level)} range: holds {inside:.1%}"
    ax.axhspan(-limit, limit, alpha=0.15, linewidth=0, label=name)
    axes.label(ax, x_label, "standardised leave-one-out residual")


def draw_gamma(ax: "Axes", posterior: Posterior) -> None:
    if not isinstance(posterior, MarginalPosterior):
        raise ValueError('kind="gamma" needs a posterior from GP.marginalize.')
    gamma, which = np.unique(host(posterior.gamma), return_inverse=True)
    masses = np.bincount(which, host(posterior.gamma_weights))
    density = masses / np.gradient(np.log(gamma)) if len(gamma) > 1 else masses
    visible = np.flatnonzero(density > INVISIBLE * density.max())
    drawn = slice(max(visible[0] - 1, 0), visible[-1] + 2)
    (line,) = ax.semilogx(gamma[drawn], density[drawn])
    ax.fill_between(gamma[drawn], density[drawn], color=line.get_color(), alpha=0.25, linewidth=0)
    axes.label(ax, "γ = τ/σ", "posterior density of log γ")


def draw_coefficients(ax: "Axes", posterior: LinearPosterior, level: float) -> None:
    places = np.arange(len(posterior.names))
    ax.hlines(places, *posterior.coefficients.interval(level))
    ax.plot(host(posterior.coefficients.loc), places, "o")
    ax.axvline(0, color=axes.GUIDE_COLOUR, linewidth=axes.GUIDE_WIDTH)
    ax.set_yticks(places, posterior.names, parse_math=False, usetex=False)
    ax.set_ylim(len(places) - 0.5, -0.5)
    name = f"coefficient for {posterior.design.name}, with its {axes.percent(level)} interval"
    axes.label(ax, name, "")
