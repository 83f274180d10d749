"""Bands that hold the curve at many points at once."""

import math

from gpjx.core import limits
from gpjx.core.arrays import is_traced, namespace
from gpjx.core.types import Array
from gpjx.posterior.curve import Curve
from gpjx.posterior.quantities import Quantity

DRAWS_OUTSIDE = 20
"""At any level, enough are drawn that this many are expected to leave the band."""
BATCH_VALUES = 2**19
GROUP = 16
"""Draws come in batches of `GROUP` times as many as fill `BATCH_VALUES`, to bound the memory."""
KNOWN_WIDTH = 1e-6
KNOWN_VALUE = 1e-13
"""f is known exactly where its interval is under these shares of the widest and of its value."""


def simultaneous_band(
    curve: Curve, quantity: Quantity, key: Array, level: float, draws: int
) -> tuple[Array, Array]:
    """The pointwise band, widened by the `level` quantile of a draw's worst relative deviation."""
    count = max(draws, math.ceil(DRAWS_OUTSIDE / (1 - level)))
    limits.BAND_DRAWS.check(count)
    lower, upper = curve.pointwise(quantity).interval(level)
    xp = namespace(lower, key if is_traced(key) else None)
    centre = (lower + upper) / 2
    half = (upper - lower) / 2
    # Where f is known exactly, deviations are rounding error.
    is_uncertain = half > KNOWN_WIDTH * half.max() + KNOWN_VALUE * abs(centre)
    weights = xp.where(is_uncertain, 1 / half, 0.0)

    batches = curve.draws(quantity, key, count, GROUP * max(BATCH_VALUES // len(half), 1))
    largest = xp.concatenate([(abs(batch - centre) * weights).max(axis=1) for batch in batches])
    widened = half * xp.maximum(xp.quantile(largest, level), 1.0)
    return centre - widened, centre + widened
