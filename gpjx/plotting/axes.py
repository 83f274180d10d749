"""What every picture shares: labels, the x axis and the observations."""

from typing import TYPE_CHECKING

import numpy as np

from gpjx.core.optional import need
from gpjx.core.types import Array
from gpjx.tables.column import Kind
from gpjx.tables.schema import Field, Schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NUMBERS = Field()
GUIDE_COLOUR = "0.6"
GUIDE_WIDTH = 0.7
"""Of lines that only guide the eye."""
LEGEND_ENTRY_INCHES = 1.3
MOST_DOTS = 20_000
"""More observations than this are drawn as a density."""
MOST_ERROR_BARS = 500
"""More would hide each other."""
DENSITY_COLUMNS = 400
DENSITY_ROWS = 100


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def label(ax: "Axes", x: str, y: str) -> None:
    """Label the axes with text that is never read as mathematics, and add any legend above."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)
    handles, _ = ax.get_legend_handles_labels()
    if handles:
        inches = ax.bbox.width / ax.figure.dpi
        ax.legend(
            fontsize="small",
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=max(int(inches / LEGEND_ENTRY_INCHES), 1),
            frameon=False,
            borderaxespad=0.2,
        )


def shown(field: Field, x: Array) -> np.ndarray:
    """Values as an axis takes them. matplotlib has no durations, so those stay days."""
    return np.asarray(x) if field.kind is Kind.DURATION else field.decode(x)


def set_up_x_axis(ax: "Axes", schema: Schema) -> str:
    """Give the axis ticks that suit the one input, and return its label."""
    (field,) = schema.fields
    (name,) = schema.names
    if field.kind.is_dated:
        dates = need("matplotlib.dates", "plot")
        locator = dates.AutoDateLocator(tz=field.zone)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=field.zone))
    return f"{name} (days)" if field.kind is Kind.DURATION else name


def scatter(
    ax: "Axes", x: Array, y: Array, field: Field = NUMBERS, errors: Array | None = None
) -> None:
    """Draw observations as dots, which get smaller and fainter with their number."""
    is_known = np.isfinite(np.array([x, y])).all(axis=0)
    count = int(is_known.sum())
    if count > MOST_DOTS:
        _density(ax, x[is_known], y[is_known], field)
        return
    points = (shown(field, x[is_known]), y[is_known])
    if errors is not None and count <= MOST_ERROR_BARS:
        ax.errorbar(
            *points, errors[is_known], fmt="none", color=GUIDE_COLOUR, lw=GUIDE_WIDTH, zorder=0
        )
    size = np.clip(60 / count**0.5, 1.5, 6)
    alpha = np.clip(30 / count**0.5, 0.25, 0.8)
    ax.plot(*points, ".", color="0.25", markersize=size, alpha=alpha, label="data", zorder=1)


def _density(ax: "Axes", x: Array, y: Array, field: Field) -> None:
    counts, across, up = np.histogram2d(x, y, [_column_edges(x), DENSITY_ROWS])
    shade = np.ma.masked_equal(counts.T, 0) ** 0.5
    # The scale stops short of white and black, so that one row shows and the curve stays clear.
    darkest = shade.max()
    ax.pcolormesh(
        shown(field, across),
        up,
        shade,
        cmap="Greys",
        vmin=-0.25 * darkest,
        vmax=1.4 * darkest,
        rasterized=True,
        zorder=0,
    )
    ax.use_sticky_edges = False


def _column_edges(x: Array) -> int | np.ndarray:
    """Even columns or, if x has few distinct values, a column for each."""
    if len(np.unique(x[:: len(x) // MOST_DOTS])) >= DENSITY_COLUMNS:  # A quick look is enough.
        return DENSITY_COLUMNS
    levels = np.unique(x)
    if not 1 < len(levels) < DENSITY_COLUMNS:
        return DENSITY_COLUMNS
    extended = np.pad(levels, 1, "reflect", reflect_type="odd")
    return (extended[1:] + extended[:-1]) / 2
