"""The Brownian family and the polynomials, whose posterior means are splines."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, is_traced, namespace
from gpjx.kernels.base import Extent, Kernel, Simple
from gpjx.kernels.markov import Block, integrators, monomial, shift
from gpjx.pytree import static
from gpjx.small import Unrolled


def _integrated(s: Array, t: Array, order: int) -> Array:
    """The covariance of Brownian motion integrated `order` times, as a sum of positive terms."""
    # Unlike minimum(), where() differentiates from one side on the diagonal, which is right.
    where = namespace(s, t).where
    low, gap = where(s < t, s, t), where(s < t, t - s, s - t)
    total = 0.0
    for j in range(order + 1):
        power = 2 * order + 1 - j
        total += math.comb(order, j) / (power * math.factorial(order) ** 2) * gap**j * low**power
    return total


def _from_zero(s: Array, t: Array, order: int) -> Array:
    s, t = 1.0 * jnp.asarray(s), 1.0 * jnp.asarray(t)
    return jnp.where((s >= 0) & (t >= 0), _integrated(s, t, order), jnp.nan)


@jax.jit
def brownian(s: Array, t: Array) -> Array:
    """min(s, t), the covariance of Brownian motion. It is NaN for negative times."""
    return _from_zero(s, t, 0)


@jax.jit
def brownian_plus_constant(s: Array, t: Array, tau: Array, C: Array) -> Array:
    """C + τ² min(s, t): Brownian motion from a start with variance C."""
    return C + tau**2 * brownian(s, t)


@jax.jit
def integrated_brownian(s: Array, t: Array) -> Array:
    """hi·lo²/2 − lo³/6, with lo = min(s, t) and hi = max(s, t). It is NaN for negative times."""
    return _from_zero(s, t, 1)


@jax.jit
def integrated_brownian_plus_linear(s: Array, t: Array, tau: Array, C: Array) -> Array:
    """C (1 + st) + τ² (hi·lo²/2 − lo³/6): the same about a line with coefficients of variance C."""
    return C * (1.0 + 1.0 * jnp.asarray(s) * jnp.asarray(t)) + tau**2 * integrated_brownian(s, t)


def chain(order: int, integral: bool = False) -> list[int]:
    """The powers of the states f, f′, … and, on request, ∫ f."""
    return [*range(order, -1, -1), *[order + 1] * integral]


def noise_weight(a: int, b: int) -> float:
    """The covariance of the a-fold and b-fold integrals of Brownian motion at time 1."""
    return 1 / (math.factorial(a) * math.factorial(b) * (a + b + 1))


class Wiener(Simple):
    """Brownian motion integrated `_degree` times.

    It starts at 0. Once anchored it starts at `_origin`, and runs leftwards from there as an
    independent mirror image.
    """

    _origin: Array = dataclasses.field(default=None, init=False)

    _is_stationary = False
    _one_column = True

    @property
    def _smoothness(self) -> float:
        return self._degree

    @property
    def _states(self) -> float:
        return self._degree + 1

    def _unit(self, s: Array, t: Array) -> Array:
        if self._origin is None:
            return _from_zero(s[0], t[0], self._degree)
        s, t = s[0] - self._origin, t[0] - self._origin
        side = jnp.where(s < 0, -1.0, 1.0)
        return jnp.where(side * t >= 0, _integrated(side * s, side * t, self._degree), 0.0)

    def distance(self, t: Array) -> Array:
        """How far t is to the left of the origin."""
        return namespace(self, t).maximum(self._origin - t, 0.0)

    def mirror(self, s: Array, t: Array, derivative: int) -> Array:
        """The covariance of a derivative (−1: the integral) of the part left of the origin."""
        return self.tau**2 * _integrated(
            self.distance(s), self.distance(t), self._degree - derivative
        )

    def _blocks(self, integral: bool = False) -> list[Block]:
        powers = chain(self._degree, integral)
        start = 0.0 if self._origin is None else self._origin

        def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
            length = jnp.where(t < start, start, t) - jnp.where(s < start, start, s)

            def entry(i: int, j: int) -> Array:
                a, b = powers[i], powers[j]
                return self.tau**2 * noise_weight(a, b) * length ** (a + b + 1)

            return shift(powers, length), Unrolled.of_symmetric(len(powers), entry)

        return [Block(lambda t: step(start, t)[1], step, integrators(powers))]

    def _anchored(self, origin: Array, degree: int) -> Kernel:
        return self._replace(_origin=self._own(origin)[0]) if degree >= self._degree else self

    def _breaks(self) -> list[Array]:
        return [] if self._origin is None else [self._origin[None]]

    def _check_points(self, x: Array) -> Array:
        if self._origin is not None:
            return 1.0
        x = self._own(x)[0]
        rule = f"{type(self).__name__} starts at 0 here, so x must not be negative"
        remedy = 'Shift x. In a GP with trend="auto", a sum of such terms takes any x.'
        return inputs.check(x >= 0, x, rule, remedy)

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        return {"tau": _from_line_to_interpolant(extent, self._degree)}


def _from_line_to_interpolant(extent: Extent, order: int) -> tuple[float, float]:
    """τ/σ for a smoothing bandwidth from the whole span down to half a spacing."""
    smooth = (extent.count * extent.span[0] ** (2 * order + 1)) ** -0.5 * 2.0**order
    return smooth, extent.spacing[0] ** -(order + 0.5) * 3.0 * 2.0**order


class Brownian(Wiener):
    """Brownian motion: τ² min(s, t). The posterior mean is piecewise linear."""

    @property
    def _degree(self) -> int:
        return 0


class IntegratedBrownian(Wiener):
    """Brownian motion integrated `order` times.

    The posterior mean is the cubic smoothing spline for `order=1`, and the quintic for
    `order=2` (Wahba, 1978).
    """

    _: KW_ONLY
    order: int = static(default=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if inputs.whole_number(self.order, "order", 1) > 2:
            raise ValueError(f"order must be 1 or 2, but is {self.order}.")
        self._set(order=int(self.order))

    @property
    def _degree(self) -> int:
        return self.order


class ReLU(Simple):
    """τ² Σ_j (s − κ_j)₊ (t − κ_j)₊: a broken line with an N(0, τ²) change of slope at each knot.

    At a knot, the derivative is the slope to its right.
    """

    _: KW_ONLY
    knots: Array
    _dated: bool = static(default=False, init=False)

    _is_stationary = False
    _one_column = True
    _degree = 1
    _smoothness = 1
    _states = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = inputs.read(self.knots, "knots")
        if len(columns) > 1 or not columns[0].values.size or columns[0].kind == inputs.CATEGORY:
            raise ValueError("knots must be a list of at least one number or date.")
        field = inputs.Field(kind=columns[0].kind)
        knots = field.encode(columns[0], "knots", ...)[0].copy()
        if not is_traced(knots):
            inputs.check(np.isfinite(knots), knots, "knots must be finite", "")
            inputs.check(np.diff(knots) > 0, knots[1:], "knots must increase", "Use np.unique.")
        self._set(knots=knots, _dated=field.kind in (inputs.DATE, inputs.INSTANT))

    def _bound(self, schema: inputs.Schema) -> Self:
        bound = super()._bound(schema)
        field = schema.fields[bound.columns[0] if bound.columns else 0]
        if self._dated != (field.kind in (inputs.DATE, inputs.INSTANT)):
            raise TypeError(f"knots must be of the same kind as x, which holds {field.kind}.")
        return bound._replace(knots=self.knots - field.offset)

    def _unit(self, s: Array, t: Array) -> Array:
        a, b = (
            jnp.where(x[0, ..., None] >= self.knots, x[0, ..., None] - self.knots, 0.0)
            for x in (s, t)
        )
        return jnp.einsum("...k,...k->...", a, b)

    def _blocks(self, integral: bool = False) -> list[Block]:
        powers = chain(1, integral)

        def noise(s: Array, t: Array) -> Unrolled:
            # Each knot adds to the one step (s, t] that holds it.
            steps = jnp.searchsorted(t, self.knots)
            inside = (self.knots > s[0]) & (steps < len(t))
            past = jnp.where(inside, t[jnp.minimum(steps, len(t) - 1)] - self.knots, 0.0)

            def entry(i: int, j: int) -> Array:
                each = self.tau**2 * inside * monomial(past, powers[i]) * monomial(past, powers[j])
                return jnp.zeros_like(t).at[steps].add(each, mode="drop")

            return Unrolled.of_symmetric(len(powers), entry)

        def initial(t: Array) -> Unrolled:
            return jax.tree.map(jnp.squeeze, noise(jnp.array([-jnp.inf]), t[None]))

        return [
            Block(initial, lambda s, t: (shift(powers, t - s), noise(s, t)), integrators(powers))
        ]

    def _breaks(self) -> list[Array]:
        return [self.knots]

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        low, high = _from_line_to_interpolant(extent, 1)
        root_spacing = np.sqrt(extent.span[0] / len(self.knots))
        return {"tau": (low * root_spacing, high * root_spacing)}


def _rigid(degree: int, integral: bool, state: Callable[[Array], list[Array]]) -> Block:
    """A polynomial whose state at t is one standard normal times `state(t)`."""
    powers = chain(degree, integral)
    no_noise = Unrolled.of_symmetric(len(powers), lambda i, j: 0.0)

    def initial(t: Array) -> Unrolled:
        row = Unrolled([state(t) + [0.0] * integral])
        return row.T @ row

    return Block(initial, lambda s, t: (shift(powers, t - s), no_noise), integrators(powers))


class Constant(Simple):
    """τ²: a constant with a N(0, τ²) prior."""

    _states = 1

    def _unit(self, s: Array, t: Array) -> Array:
        return jnp.ones(jnp.broadcast_shapes(s.shape[1:], t.shape[1:]))

    def _stationary_blocks(self) -> list[Block]:
        return self._blocks()

    def _blocks(self, integral: bool = False) -> list[Block]:
        return [_rigid(0, integral, lambda t: [self.tau])]


class Linear(Simple):
    """τ² s·t: a line through the origin, with a N(0, τ²) prior on each slope."""

    _is_stationary = False
    _states = 2

    def _unit(self, s: Array, t: Array) -> Array:
        return sum(a * b for a, b in zip(s, t))

    def _blocks(self, integral: bool = False) -> list[Block]:
        return [_rigid(1, integral, lambda t: [self.tau * t, self.tau])]

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        size = np.linalg.norm(extent.magnitude)
        return {"tau": (0.5 / size, 20.0 / size)}
