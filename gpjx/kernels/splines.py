"""Brownian motion and its integrals, whose posterior means are smoothing splines.

Reference: Wahba, Journal of the Royal Statistical Society B 40 (1978).
"""

import dataclasses
from collections.abc import Collection
from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp

from gpjx.core.checks import require_each, whole_number
from gpjx.core.pytree import replace, set_fields, static
from gpjx.core.types import Array, Numbers, Scalar, Validity
from gpjx.kernels.functions import from_zero
from gpjx.kernels.markov import Block, Transition, chain_depths, chain_drift, chain_shift
from gpjx.kernels.simple import Simple
from gpjx.kernels.wiener import WienerForm, unit_time_covariance, wiener_covariance
from gpjx.linalg.unrolled import Unrolled
from gpjx.parameters.extent import Extent, Range
from gpjx.trend.monomials import Monomial


def line_to_interpolant(extent: Extent, order: int) -> Range:
    """τ/σ for a smoothing bandwidth from the whole span down to half a spacing."""
    smoothest = (extent.rows * extent.span[0] ** (2 * order + 1)) ** -0.5
    roughest = 3.0 * extent.spacing[0] ** -(order + 0.5)
    return Range(smoothest, roughest).times(2.0**order)


class Wiener(Simple):
    """Brownian motion integrated `null_degree` times.

    It starts at 0. Once `anchored` it starts at that origin instead, and runs leftwards from
    there as an independent mirror image.
    """

    _origin: Array | None = dataclasses.field(default=None, init=False)

    reads_one_column = True

    @property
    def smoothness(self) -> float:
        return self.null_degree

    @property
    def shift_degree(self) -> float:
        return self.null_degree

    @property
    def states(self) -> float:
        return self.null_degree + 1

    def plausible(self, key: str, extent: Extent) -> Range:
        return line_to_interpolant(extent, self.null_degree)

    def unit_covariance(self, s: Array, t: Array) -> Array:
        if self._origin is None:
            return from_zero(s[0], t[0], self.null_degree)
        first = s[0] - self._origin
        second = t[0] - self._origin
        side = jnp.where(first < 0, -1.0, 1.0)
        on_that_side = wiener_covariance(side * first, side * second, self.null_degree)
        return jnp.where(side * second >= 0, on_that_side, 0.0)

    def kinks(self) -> list[Array]:
        return [] if self._origin is None else [self._origin[None]]

    def blocks(self, integral: bool = False) -> list[Block]:
        """The process right of its start. The solver adds the mirror image."""
        depths = chain_depths(self.null_degree, integral)
        start = 0.0 if self._origin is None else self._origin

        def step(s: Scalar, t: Scalar) -> Transition:
            length = jnp.where(t < start, start, t) - jnp.where(s < start, start, s)

            def entry(i: int, j: int) -> Numbers:
                weight = unit_time_covariance(depths[i], depths[j])
                return self.tau**2 * weight * length ** (depths[i] + depths[j] + 1)

            Q = Unrolled.of_symmetric(len(depths), entry)
            return Transition(chain_shift(depths, length), Q)

        block = Block(
            initial=lambda t: step(start, t).Q,
            step=step,
            drift=chain_drift(depths),
            holds_curvature=self.null_degree == 2,
        )
        return [block]

    def anchored(self, origin: Array, trend: Collection[Monomial]) -> Self:
        if all(monomial in trend for monomial in self.null_space()):
            return replace(self, _origin=origin[self.column])
        return self

    def as_wiener(self) -> WienerForm:
        return WienerForm(self.tau, self.null_degree, self.column, self._origin)

    def check_points(self, x: Array) -> Validity:
        if self._origin is not None:
            return 1.0
        t = x[self.column]
        rule = f"{type(self).__name__} starts at 0 here, so x must not be negative"
        remedy = 'Shift x. In a GP with trend="auto", a sum of such terms takes any x.'
        return require_each(t >= 0, t, rule, remedy)


class Brownian(Wiener):
    """Brownian motion, τ² min(s, t). The posterior mean is a broken line. It is O(n).

    Args:
        tau: The standard deviation of the change over one unit of x.
        columns: The one input that it reads, by name or position.

    Example:
        gpjx.GP(Brownian()).fit(year, flow)  # The local level model.
    """

    @property
    def null_degree(self) -> int:
        return 0


class IntegratedBrownian(Wiener):
    """Brownian motion integrated once or twice: the default for one column. It is O(n).

    Args:
        tau: The standard deviation of the change in derivative `order` over one unit of x.
        order: 1 makes the posterior mean the cubic smoothing spline, and 2 the quintic.
        columns: The one input that it reads, by name or position.

    Example:
        gpjx.GP(IntegratedBrownian()).fit(x, y)
    """

    _: KW_ONLY
    order: int = static(default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        order = whole_number(self.order, "order", 1)
        if order > 2:
            raise ValueError(f"order must be 1 or 2, but is {order}.")
        set_fields(self, order=order)

    @property
    def null_degree(self) -> int:
        return self.order

    def outline(self) -> str:
        return "IntegratedBrownian" if self.order == 1 else "IntegratedBrownian(order=2)"

    def saved_fields(self) -> dict[str, object]:
        return {**super().saved_fields(), "order": self.order}
