"""Independent Gaussian noise, and its parameter σ."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array, Numbers, Scalar
from gpjx.parameters.extent import Range
from gpjx.parameters.parameter import NotNegative, Role
from gpjx.parameters.parametric import Parametric, Tunable, tunable

ZERO = np.float64(0)
SIGMA = "sigma"
"""The name of σ among a model's parameters."""


class NoiseScale(NotNegative):
    """σ. Its plausible range comes from y, so the fit works that out."""

    role = Role.NOISE
    reach = Range(1e-9, 1e3)  # Far enough down that exact data are fitted as exact.


class Ties(NamedTuple):
    """What is left over when the rows at each x are replaced by their weighted mean."""

    removed: Scalar = ZERO
    """How many fewer rows there are."""
    squares: Scalar = ZERO
    """The weighted sum of squares about the means."""
    log_weights: Scalar = ZERO
    """The sum of the logs of the new weights, less that of the old."""


NO_TIES = Ties()


class Gaussian(Parametric):
    """Row i has independent noise of variance σ²/weight + yerr²."""

    sigma: Tunable = tunable(NoiseScale())

    def variance(self, weights: Array | None, known: Array | None) -> Numbers:
        """The noise variance of rows with those weights and `known` variances, yerr²."""
        variance = self.sigma**2
        if weights is not None:
            variance = variance / weights
        return variance if known is None else variance + known

    def within_ties(self, ties: Ties) -> tuple[Array, Array]:
        """What the scatter within ties adds to log|V| and to the residual sum of squares."""
        variance = jnp.where(ties.removed > 0, self.sigma**2, 1.0)
        return ties.removed * jnp.log(variance) + ties.log_weights, ties.squares / variance
