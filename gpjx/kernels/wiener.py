"""The covariances of Brownian motion and its integrals, which many modules share."""

import math
from typing import NamedTuple

from gpjx.core.arrays import namespace
from gpjx.core.types import Array, Scalar


def wiener_covariance(s: Array, t: Array, order: int) -> Array:
    """The covariance at s, t ≥ 0 of Brownian motion integrated `order` times.

    It is a sum of positive terms in the earlier time and the gap, so nothing cancels.
    """
    # Unlike minimum(), where() differentiates from one side on the diagonal, which is right.
    where = namespace(s, t).where
    earlier = where(s < t, s, t)
    gap = where(s < t, t - s, s - t)
    terms = []
    for j in range(order + 1):
        power = 2 * order + 1 - j
        weight = math.comb(order, j) / (power * math.factorial(order) ** 2)
        terms.append(weight * gap**j * earlier**power)
    return sum(terms[1:], terms[0])


def unit_time_covariance(a: int, b: int) -> float:
    """The covariance of the a-fold and b-fold integrals of Brownian motion at time 1."""
    return 1 / (math.factorial(a) * math.factorial(b) * (a + b + 1))


class WienerForm(NamedTuple):
    """A process that is τ times Brownian motion in one column, integrated `order` times.

    With no `origin` it starts at 0. With one it starts there, and also runs leftwards from there
    as an independent mirror image.
    """

    tau: Array
    order: int
    column: int
    origin: Array | None

    def leftwards(self, t: Scalar) -> Array:
        """How far each t is to the left of the origin."""
        assert self.origin is not None
        return namespace(self, t).maximum(self.origin - t, 0.0)

    def mirror_covariance(self, s: Scalar, t: Scalar, derivative: int) -> Array:
        """The covariance of a derivative of the mirror image. Derivative −1 is its integral."""
        order = self.order - derivative
        return self.tau**2 * wiener_covariance(self.leftwards(s), self.leftwards(t), order)
