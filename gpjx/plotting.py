"""Pictures of a posterior, with matplotlib."""

from typing import Any

import jax
import numpy as np

from gpjx import inputs
from gpjx.arrays import boundary, host
from gpjx.distributions import Normal
from gpjx.linear import LinearPosterior
from gpjx.optional import need
from gpjx.posterior import Posterior

NUMBERS = inputs.Field()
DOTS = 20_000
"""More observations than this are drawn as a density."""
PLAIN = {"parse_math": False, "usetex": False}


def _label(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            fontsize="small",
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=max(int(ax.bbox.width / ax.figure.dpi / 1.3), 1),
            frameon=False,
            borderaxespad=0.2,
        )


def _shown(field: inputs.Field, x: np.ndarray) -> np.ndarray:
    return x if field.kind == inputs.DURATION else field.decode(x)


def _x_axis(ax: Any, schema: inputs.Schema) -> str:
    """Give the axis ticks that suit the one input, and return its label."""
    field = schema.fields[0]
    if field.kind in (inputs.DATE, inputs.INSTANT):
        dates = need("matplotlib.dates", "plot")
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(tz=field.zone))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=field.zone))
    return schema.names[0] + " (days)" * (field.kind == inputs.DURATION)


def _scatter(
    ax: Any, x: np.ndarray, y: np.ndarray, field: inputs.Field = NUMBERS, errors: Any = None
) -> None:
    seen = np.isfinite(x) & np.isfinite(y)
    x, y = x[seen], y[seen]
    if len(x) > DOTS:
        columns: Any = 400
        if len(np.unique(x[:: len(x) // DOTS])) < 400 and 1 < len(levels := np.unique(x)) < 400:
            edges = np.pad(levels, 1, "reflect", reflect_type="odd")  # A column for each level.
            columns = (edges[1:] + edges[:-1]) / 2
        counts, across, up = np.histogram2d(x, y, [columns, 100])
        shade = np.ma.masked_equal(counts.T, 0) ** 0.5
        ax.pcolormesh(
            _shown(field, across),
            up,
            shade,
            cmap="Greys",
            vmin=-0.25 * shade.max(),
            vmax=1.4 * shade.max(),
            rasterized=True,
            zorder=0,
        )
        ax.use_sticky_edges = False
        return
    if errors is not None and len(x) <= 500:
        ax.errorbar(
            _shown(field, x), y, errors[seen], fmt="none", color="0.6", linewidth=0.7, zorder=0
        )
    size, alpha = np.clip(60 / len(x) ** 0.5, 1.5, 6), np.clip(30 / len(x) ** 0.5, 0.25, 0.8)
    ax.plot(
        _shown(field, x), y, ".", color="0.25", markersize=size, alpha=alpha, label="data", zorder=1
    )


def _curve(
    ax: Any,
    posterior: Posterior,
    x: Any,
    level: float,
    derivative: int,
    component: Any,
    draws: int,
    key: Any,
) -> None:
    data, rows = posterior._data, host(posterior._data.rows)
    field, observed = data.schema.fields[0], rows.x[0]
    if x is None:
        grid = np.linspace(observed.min(), observed.max(), 1500)
        x = field.decode(np.union1d(grid, observed) if len(observed) <= 500 else grid)
        x = inputs.Column(x, field.kind)
    grid = posterior._points(x)[0]
    order = np.argsort(grid)
    t, whole = _shown(field, grid[order]), component is None and not derivative
    component = "smooth" if component is None else component
    curve = posterior.predict(x, derivative=derivative, component=component)

    (line,) = ax.plot(t, curve.mean[order], linewidth=1.4, label="mean", zorder=4)
    style = {"color": line.get_color(), "linewidth": 0}
    ax.fill_between(
        t,
        *(end[order] for end in curve.interval(level)),
        alpha=0.35,
        label=f"{100 * level:g}% for the curve",
        zorder=3,
        **style,
    )
    if whole and rows.weights is None and rows.variances is None and posterior.sigma > 0:
        ends = posterior.predict(x, component=component, noise=True).interval(level)
        ax.fill_between(
            t,
            *(end[order] for end in ends),
            alpha=0.12,
            label=f"{100 * level:g}% for new data",
            zorder=2,
            **style,
        )
    if draws:
        paths = posterior.sample(
            jax.random.key(0) if key is None else key,
            x,
            draws,
            derivative=derivative,
            component=component,
        )
        ax.plot(t, paths[:, order].T, color=line.get_color(), linewidth=0.6, alpha=0.6, zorder=3)[
            0
        ].set_label("draws")

    name = data.name
    if whole and rows.covariates is not None:
        name += ", less the covariates"
        effect = (
            posterior.coefficients.mean[posterior._system.width - len(rows.covariates) :]
            @ rows.covariates
        )
        rows = rows._replace(y=rows.y - effect)
    if whole:
        _scatter(
            ax, observed, rows.y, field, None if rows.variances is None else rows.variances**0.5
        )
    elif component != "smooth":
        name += f", component {component}"
    if derivative:
        order_name = "slope" if derivative == 1 else f"derivative {derivative}"
        name = f"{order_name}{' per day' * (field.kind != inputs.NUMBER)} of\n{name}"
        ax.axhline(0, color="0.6", linewidth=0.7, zorder=0)
    _label(ax, _x_axis(ax, data.schema), name)


def _leave_one_out(ax: Any, posterior: Posterior, level: float) -> None:
    data, rows, loo = posterior._data, host(posterior._data.rows), posterior.loo()
    residuals, limit = (rows.y - loo.mean) / loo.std, Normal(0.0, 1.0).interval(level)[1]
    if len(rows.x) == 1:
        _scatter(ax, rows.x[0], residuals, data.schema.fields[0])
    else:
        _scatter(ax, loo.mean, residuals)
    inside = np.mean(np.abs(residuals[np.isfinite(residuals)]) <= limit)
    ax.axhspan(
        -limit, limit, alpha=0.15, linewidth=0, label=f"{100 * level:g}% range: holds {inside:.1%}"
    )
    _label(
        ax,
        _x_axis(ax, data.schema) if len(rows.x) == 1 else f"predicted {data.name}",
        "standardised leave-one-out residual",
    )


def _gamma(ax: Any, posterior: Any) -> None:
    if not hasattr(posterior, "gamma"):
        raise ValueError('kind="gamma" needs a posterior from GP.marginalize.')
    gamma, inverse = np.unique(host(posterior.gamma), return_inverse=True)
    density = np.bincount(inverse, host(posterior.gamma_weights)) / (
        np.gradient(np.log(gamma)) if len(gamma) > 1 else 1
    )
    first, last = np.flatnonzero(density > 1e-4 * density.max())[[0, -1]]
    shown = slice(max(first - 1, 0), last + 2)
    (line,) = ax.semilogx(gamma[shown], density[shown])
    ax.fill_between(gamma[shown], density[shown], color=line.get_color(), alpha=0.25, linewidth=0)
    _label(ax, "γ = τ/σ", "posterior density of log γ")


def _coefficients(ax: Any, posterior: LinearPosterior, level: float) -> None:
    places = np.arange(len(posterior.names))
    ax.hlines(places, *posterior.coefficients.interval(level))
    ax.plot(host(posterior.coefficients.loc), places, "o")
    ax.axvline(0, color="0.6", linewidth=0.7)
    ax.set_yticks(places, posterior.names, **PLAIN)
    ax.set_ylim(len(places) - 0.5, -0.5)
    _label(ax, f"coefficient for {posterior._design.name}, with its {100 * level:g}% interval", "")


@boundary
def plot(
    posterior: Posterior | LinearPosterior,
    ax: Any = None,
    *,
    kind: str | None = None,
    x: Any = None,
    level: float = 0.95,
    derivative: int = 0,
    component: Any = None,
    draws: int = 0,
    key: Any = None,
) -> Any:
    """Draw a posterior on `ax`, or in a new figure, and return the axes.

    Args:
        kind: "curve" for the data, mean and intervals; "loo" for leave-one-out residuals; "gamma"
            for the posterior of γ. By default the curve, or "loo" with several inputs. A linear
            regression shows its coefficients.
        x: Where to draw the curve, as for a forecast; by default across the data.
        draws: How many joint draws to add, made with `key`.
    """
    pyplot = need("matplotlib.pyplot", "plot") if ax is None else None
    if not isinstance(posterior, Posterior | LinearPosterior):
        raise TypeError(
            f"plot needs a posterior, such as GP().fit(x, y), but got {type(posterior).__name__}."
        )
    kinds = (
        ["coefficients"]
        if isinstance(posterior, LinearPosterior)
        else ["curve", "loo", "gamma"][len(posterior._data.schema.fields) > 1 :]
    )
    if (kind := kind or kinds[0]) not in kinds:
        raise ValueError(f"kind must be one of {kinds} for this posterior, but is {kind!r}.")
    if kind != "curve" and (x is not None or derivative or component is not None or draws):
        raise ValueError(
            'x, derivative, component and draws need kind="curve", and one input column.'
        )
    ax = ax if pyplot is None else pyplot.subplots(figsize=(8, 4.2), layout="constrained")[1]
    if isinstance(posterior, LinearPosterior):
        _coefficients(ax, posterior, level)
    elif kind == "curve":
        _curve(ax, posterior, x, level, derivative, component, draws, key)
    elif kind == "loo":
        _leave_one_out(ax, posterior, level)
    else:
        _gamma(ax, posterior)
    return ax
