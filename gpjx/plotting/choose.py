"""`plot`, which picks the picture that suits a posterior."""

from typing import TYPE_CHECKING

from gpjx.core.optional import need
from gpjx.core.precision import boundary
from gpjx.core.types import Array, DataLike
from gpjx.plotting.checks import draw_coefficients, draw_gamma, draw_residuals
from gpjx.plotting.curve import CurveOptions, draw_curve
from gpjx.posterior.components import ComponentName
from gpjx.posterior.linear import LinearPosterior
from gpjx.posterior.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_INCHES = (8, 4.2)


@boundary
def plot(
    posterior: Posterior | LinearPosterior,
    ax: "Axes | None" = None,
    *,
    kind: str | None = None,
    x: DataLike | None = None,
    level: float = 0.95,
    derivative: int = 0,
    component: ComponentName | None = None,
    draws: int = 0,
    key: Array | None = None,
) -> "Axes":
    """Draw a posterior, and return the matplotlib axes. It needs the `plot` extra.

    Args:
        posterior: That of a GP or of a linear regression.
        ax: Where to draw. By default, in a new figure.
        kind: "curve" for the data, mean and intervals; "loo" for leave-one-out residuals; "gamma"
            for the posterior of γ. By default the curve, or "loo" with several inputs. A linear
            regression shows its "coefficients".
        x: Where to draw the curve, as for a forecast. By default, across the data.
        level: The probability of the intervals.
        derivative, component: What to draw in place of the curve. See `Posterior`.
        draws: How many joint draws to add.
        key: A JAX key for those.

    Example:
        gpjx.plot(gpjx.GP().fit(x, y), draws=3).figure.savefig("curve.png")
    """
    kinds = _kinds(posterior)
    kind = kind or kinds[0]
    if kind not in kinds:
        raise ValueError(f"kind must be one of {kinds} for this posterior, but is {kind!r}.")
    if kind != "curve" and (x is not None or derivative or component is not None or draws):
        raise ValueError(
            'x, derivative, component and draws need kind="curve", and one input column.'
        )
    if ax is None:
        pyplot = need("matplotlib.pyplot", "plot")
        ax = pyplot.figure(figsize=FIGURE_INCHES, layout="constrained").add_subplot()

    if isinstance(posterior, LinearPosterior):
        draw_coefficients(ax, posterior, level)
    elif kind == "curve":
        draw_curve(ax, posterior, level, CurveOptions(x, derivative, component, draws, key))
    elif kind == "loo":
        draw_residuals(ax, posterior, level)
    else:
        draw_gamma(ax, posterior)
    return ax


def _kinds(posterior: object) -> list[str]:
    """The pictures that a posterior has, the default first."""
    if isinstance(posterior, LinearPosterior):
        return ["coefficients"]
    if not isinstance(posterior, Posterior):
        raise TypeError(
            f"plot needs a posterior, such as GP().fit(x, y), but got {type(posterior).__name__}."
        )
    if posterior.curve.problem.data.columns > 1:
        return ["loo", "gamma"]
    return ["curve", "loo", "gamma"]
