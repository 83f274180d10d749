"""The broken line whose slope changes at given knots."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import is_traced, namespace
from gpjx.core.checks import require_each
from gpjx.core.pytree import replace, set_fields, static
from gpjx.core.types import Array, DataLike, Scalar
from gpjx.kernels.base import KernelFunction, Knots
from gpjx.kernels.markov import (
    Block,
    Transition,
    chain_depths,
    chain_drift,
    chain_shift,
    taylor_term,
)
from gpjx.kernels.simple import Simple
from gpjx.kernels.splines import line_to_interpolant
from gpjx.linalg.unrolled import Unrolled
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.parameter import Parameter
from gpjx.tables.column import Kind, check_unit
from gpjx.tables.read import read_columns
from gpjx.tables.schema import Schema

UNSEEN_NOISE = 1e-8
"""Relative to the process's change over a spacing. Its square is below rounding error."""


class ReLU(Simple):
    """A broken line with an N(0, τ²) change of slope at each knot. It is O(n).

    Its kernel is τ² Σ (s − κ)₊ (t − κ)₊ over the knots κ. At a knot, the derivative is the slope
    to its right.

    Args:
        knots: Increasing numbers or, if x holds dates, dates.
        tau: The standard deviation of each change of slope.
        columns: The one input that it reads, by name or position.

    Example:
        posterior = gpjx.GP(ReLU(knots=[10, 20, 30])).fit(x, y)
        changes = posterior.knot_coefficients
    """

    _: KW_ONLY
    knots: Array
    _is_dated: bool = static(default=False, init=False)

    reads_one_column = True

    def __init__(
        self,
        *,
        knots: DataLike,
        tau: DataLike | Parameter = Simple.declared["tau"],
        columns: int | str | Sequence[int | str] | None = None,
    ) -> None:
        set_fields(self, tau=tau, columns=columns)
        self.__post_init__()
        column, *others = read_columns(knots, "knots")
        if others or not column.values.size or column.kind is Kind.CATEGORY:
            raise ValueError("knots must be a list of at least one number or date.")
        check_unit("knots", column.unit, None, of="the kernel")
        places = column.as_float().copy()
        if not is_traced(places):
            require_each(np.isfinite(np.asarray(places)), places, "knots must be finite")
            require_each(np.diff(places) > 0, places[1:], "knots must increase", "Use np.unique.")
        set_fields(self, knots=places, _is_dated=column.kind.is_dated)

    @property
    def null_degree(self) -> int:
        return 1

    @property
    def smoothness(self) -> float:
        return 1

    @property
    def states(self) -> float:
        return 2

    def plausible(self, key: str, extent: Extent) -> Range:
        # With knots δ apart, this is nearly the cubic spline whose τ² is this one's over δ.
        spacing = extent.span[0] / len(self.knots)
        return line_to_interpolant(extent, order=1).times(np.sqrt(spacing))

    def bound(self, schema: Schema) -> Self:
        kernel = super().bound(schema)
        field = schema.fields[kernel.column]
        if self._is_dated != field.kind.is_dated:
            raise TypeError(f"knots must be of the same kind as x, which holds {field.kind}.")
        return replace(kernel, knots=self.knots - field.offset)

    def unit_covariance(self, s: Array, t: Array) -> Array:
        return jnp.einsum("...k,...k->...", self._ramps(s[0]), self._ramps(t[0]))

    def _ramps(self, x: Array) -> jax.Array:
        """(x − κ)₊ for each knot, along a new last axis."""
        return jnp.where(x[..., None] >= self.knots, x[..., None] - self.knots, 0.0)

    def kinks(self) -> list[Array]:
        return [self.knots]

    def slope_changes(self) -> Knots:
        return Knots(self.column, self.knots)

    def noise_floor(self, x: Array, spacing: Array) -> Array:
        # Left of the first knot this process is zero, so an exact row there fixes the trend.
        # Such a constraint is a row whose variance is below the rounding error of the others.
        floor = (UNSEEN_NOISE * self.tau * spacing[self.column]) ** 2
        return namespace(self, x, spacing).where(x[self.column] <= self.knots[0], floor, 0.0)

    def blocks(self, integral: bool = False) -> list[Block]:
        depths = chain_depths(1, integral)

        def noise(s: Array, t: Array) -> Unrolled:
            # Each knot adds to the one step (s, t] that holds it.
            steps = jnp.searchsorted(t, self.knots)
            is_inside = (self.knots > s[0]) & (steps < len(t))
            step_ends = t[jnp.minimum(steps, len(t) - 1)]
            past = jnp.where(is_inside, step_ends - self.knots, 0.0)

            def entry(i: int, j: int) -> jax.Array:
                variance = self.tau**2 * is_inside
                by_knot = variance * taylor_term(past, depths[i]) * taylor_term(past, depths[j])
                return jnp.zeros_like(t).at[steps].add(by_knot, mode="drop")

            return Unrolled.of_symmetric(len(depths), entry)

        def initial(t: Scalar) -> Unrolled:
            return jax.tree.map(jnp.squeeze, noise(jnp.array([-jnp.inf]), jnp.expand_dims(t, 0)))

        def step(s: Array, t: Array) -> Transition:
            return Transition(chain_shift(depths, t - s), noise(s, t))

        return [Block(initial, step, chain_drift(depths))]

    def saved_fields(self) -> dict[str, object]:
        return {**super().saved_fields(), "knots": self.knots, "dated": self._is_dated}

    @classmethod
    def from_saved(cls, fields: dict[str, object], functions: Iterator[KernelFunction]) -> Self:
        is_dated = fields.pop("dated")
        return replace(super().from_saved(fields, functions), _is_dated=is_dated)
