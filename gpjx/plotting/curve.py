"""The picture of a curve in one column, with its data and intervals."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from gpjx.core.arrays import host
from gpjx.core.types import Array, DataLike
from gpjx.distributions.pointwise import Pointwise
from gpjx.model.data import Data
from gpjx.plotting import axes
from gpjx.posterior.components import ComponentName
from gpjx.posterior.posterior import Posterior
from gpjx.tables.column import Column, Kind
from gpjx.tables.matrices import read_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_POINTS = 1500
"""More than a picture has pixels across."""
MOST_CORNERS = 500
"""Up to this many observed x join the grid, so that a curve's corners at them stay sharp."""


class CurveOptions(NamedTuple):
    """The options of `plot` that only a curve takes."""

    x: DataLike | None
    derivative: int
    component: ComponentName | None
    draws: int
    key: Array | None

    @property
    def is_whole(self) -> bool:
        """Whether the curve is on the scale of y."""
        return self.component is None and not self.derivative


def draw_curve(ax: "Axes", posterior: Posterior, level: float, options: CurveOptions) -> None:
    data = host(posterior.curve.problem.data)
    x = _across_data(data) if options.x is None else options.x
    (grid,), _ = read_points(x, data.schema)
    order = np.argsort(grid)
    t = axes.shown(data.schema.fields[0], grid[order])
    component = "smooth" if options.component is None else options.component

    curve = posterior.predict(x, derivative=options.derivative, component=component)
    (line,) = ax.plot(t, curve.mean[order], linewidth=1.4, label="mean", zorder=4)
    colour = line.get_color()

    def shade(distribution: Pointwise, of_what: str, alpha: float, zorder: int) -> None:
        lower, upper = (end[order] for end in distribution.interval(level))
        name = f"{axes.percent(level)} for {of_what}"
        ax.fill_between(t, lower, upper, color=colour, lw=0, alpha=alpha, label=name, zorder=zorder)

    shade(curve, "the curve", alpha=0.35, zorder=3)
    has_one_noise = data.rows.weights is None and data.rows.variances is None
    if options.is_whole and has_one_noise and posterior.sigma > 0:
        shade(posterior.predict(x, component=component, noise=True), "new data", 0.12, zorder=2)
    if options.draws:
        key = jax.random.key(0) if options.key is None else options.key
        paths = posterior.sample(
            key, x, options.draws, derivative=options.derivative, component=component
        )
        first, *_ = ax.plot(t, paths[:, order].T, color=colour, lw=0.6, alpha=0.6, zorder=3)
        first.set_label("draws")

    if options.is_whole:
        _draw_data(ax, posterior, data)
    if options.derivative:
        ax.axhline(0, color=axes.GUIDE_COLOUR, linewidth=axes.GUIDE_WIDTH, zorder=0)
    axes.label(ax, axes.set_up_x_axis(ax, data.schema), _y_label(data, options))


def _across_data(data: Data) -> Column:
    (observed,) = data.rows.x
    (field,) = data.schema.fields
    grid = np.linspace(observed.min(), observed.max(), GRID_POINTS)
    if len(observed) <= MOST_CORNERS:
        grid = np.union1d(grid, observed)
    return Column(field.decode(grid), field.kind)


def _draw_data(ax: "Axes", posterior: Posterior, data: Data) -> None:
    """The observations, less the effect of any covariates."""
    rows = data.rows
    y = rows.y
    if rows.covariates is not None:
        first = len(posterior.curve.problem.system.trend.monomials)
        y = y - posterior.coefficients.mean[first:] @ rows.covariates
    errors = None if rows.variances is None else rows.variances**0.5
    axes.scatter(ax, rows.x[0], y, data.schema.fields[0], errors)


def _y_label(data: Data, options: CurveOptions) -> str:
    name = data.name
    if options.is_whole and data.rows.covariates is not None:
        name += ", less the covariates"
    if options.component is not None and str(options.component) != "smooth":
        name += f", component {options.component}"
    if not options.derivative:
        return name
    derivative = "slope" if options.derivative == 1 else f"derivative {options.derivative}"
    unit = "" if data.schema.fields[0].kind is Kind.NUMBER else " per day"
    return f"{derivative}{unit} of\n{name}"
