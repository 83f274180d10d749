"""The O(n³) solver, for any kernel in any dimension: V = UᵀU by Cholesky."""

import dataclasses
import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import host
from gpjx.core.memory import require_memory
from gpjx.core.pytree import replace
from gpjx.core.sizes import ceiling_division, largest_divisor, pad, size_class
from gpjx.core.types import Array, Scalar
from gpjx.distributions import deviates
from gpjx.kernels.base import Kernel
from gpjx.kernels.derivatives import Covariance, covariance_of
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.linalg import quadrature
from gpjx.linalg.roots import square_root
from gpjx.linalg.strips import Factor
from gpjx.linalg.triangles import triangle
from gpjx.solvers.base import Gradient, Joint, Projection, Query, Reduction, Shape, Solution, Solver
from gpjx.solvers.system import Rows, System

MATRICES = 5
"""A bound on the n × n matrices alive at once."""
TILE = 128
"""The side of a square of V whose temporaries stay in a CPU's cache."""
QUERY_BLOCK = 1040
"""Variances are found for this many points at a time, so that memory does not grow with them."""
ROUNDING = 4e-16
"""A squared pivot under this share of its row's variance is rounding error."""
OPERATIONS_PER_STEP = 3e4
"""Factorising n rows takes as long as n³ over this many steps of a small Kalman filter."""
LARGEST_SIGNAL = 5e4
"""Times 1/√n, it keeps τ/σ well below 1/√(n·eps), beyond which V is singular in float64."""


class _Factorisation(NamedTuple):
    U: Factor
    whitened: jax.Array
    """ZᵀU⁻¹."""


def _factorisation(reduction: Reduction | None) -> _Factorisation:
    assert reduction is not None, "This solver keeps its factor."
    return cast(_Factorisation, reduction.factor)


class Dense(Solver):
    """Factorise V as a matrix."""

    name = "dense"
    keeps_factor = True
    cheap_rows = 640
    window_rows = 512

    def cost(self, shape: Shape) -> float:
        return shape.rows * (1 + shape.rows**2 / OPERATIONS_PER_STEP)

    def memory(self, shape: Shape) -> int:
        return MATRICES * shape.rows**2

    def admit(self, shape: Shape) -> None:
        remedy = (
            "On one input column, the Matérn, SHO, Seasonal and Brownian kernels need O(n) with "
            'solver="auto". Otherwise, fit a subset or average the data in bins.'
        )
        require_memory(self.memory(shape), f"The dense solver on {shape.rows:,} rows", remedy)

    def signal_limit(self, rows: int) -> float:
        return LARGEST_SIGNAL / math.sqrt(rows)

    def padded_length(self, rows: int) -> int:
        return size_class(rows, fine=True)

    def reduce(self, system: System) -> Reduction:
        x = system.rows.x
        is_present, noise = system.noise(system.rows)
        index = jnp.arange(system.length)

        def rows_of_V(here: slice) -> jax.Array:
            onward = slice(here.start, None)
            K = system.process.covariance(x[:, here, None], x[:, None, onward])
            K = jnp.where(is_present[here, None] & is_present[onward], K, 0.0)
            return jnp.where(index[here, None] == index[onward], K + noise[onward], K)

        U = Factor.of(rows_of_V, system.length)
        whitened = U.forward(jnp.stack(system.columns(system.rows)))
        pivots = U.diagonal()
        # A pivot at the level of rounding error says that V is singular, whatever its sign.
        is_sound = pivots**2 > ROUNDING * system.process.covariance(x, x) * is_present
        logdet = 2 * jnp.log(jnp.where(is_sound, pivots, jnp.nan)).sum()
        return Reduction(logdet, triangle(whitened), _Factorisation(U, whitened))

    def solve(self, system: System, kept: Reduction | None, columns: Array) -> Solution:
        U = _factorisation(kept).U
        whitened = U.forward(columns)
        return Solution(U.backward(whitened), jnp.diagonal(U.inverse()), triangle(whitened))

    def score(self, system: System, reduction: Reduction, T: Array) -> Gradient:
        """With Aᵀ = V⁻¹ZT, the differential is ½ tr((AᵀA − V⁻¹) ∂V) − tr(A ∂Z T)."""
        U, whitened = _factorisation(reduction)
        A = U.backward(T.T @ whitened)
        inverse = U.inverse()

        def through_noise_and_columns(likelihood: Gaussian, rows: Rows) -> jax.Array:
            by_noise = (A**2).sum(0) - jnp.diagonal(inverse)
            noise = replace(system, likelihood=likelihood).noise(rows).variance
            return 0.5 * by_noise @ noise - jnp.vdot(T @ A, jnp.stack(system.columns(rows)))

        likelihood, rows = jax.grad(through_noise_and_columns, (0, 1))(
            system.likelihood, system.rows
        )
        kernel, x = _score_through_kernel(system, A, inverse, rows.x)
        return Gradient(kernel, likelihood, rows._replace(x=x))

    def project(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        assert kept is not None
        means, variances = _at_padded_points(system, kept, query, is_joint=False)
        m = query.x.shape[1]
        return Projection(host(kept.triangle), means[:, :m], variances[:m])

    def project_jointly(
        self, system: System, kept: Reduction | None, query: Query
    ) -> Projection[Joint]:
        assert kept is not None
        m = query.x.shape[1]
        require_memory(MATRICES * m**2, "A dense joint covariance", "Ask for fewer points.")
        means, matrix = _at_padded_points(system, kept, query, is_joint=True)
        return Projection(host(kept.triangle), means[:, :m], MatrixJoint(matrix[:m, :m]))

    def integrate(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        assert kept is not None
        limits.DENSE_INTEGRALS.check(query.x.shape[1])
        from_lower = functools.partial(_integral, system.padded(), kept, query.terms, query.lower)
        results = [quadrature.refine(functools.partial(from_lower, upper)) for upper in query.x[0]]
        moments = host(jnp.stack(results, axis=1))
        return Projection(host(kept.triangle), means=moments[:-1], spread=moments[-1])


@dataclasses.dataclass
class MatrixJoint:
    """A `Joint` that is held as its covariance matrix."""

    matrix: Array

    @functools.cached_property
    def root(self) -> Array:
        return square_root(self.matrix)

    def covariance(self) -> Array:
        return self.matrix

    def sample(self, key: Array, count: int) -> Array:
        return deviates.normal(key, (count, len(self.matrix))) @ self.root


def _score_through_kernel(
    system: System, A: jax.Array, inverse: jax.Array, by_x: Array
) -> tuple[Kernel, Array]:
    """The gradient of ½ tr((AᵀA − V⁻¹) K) in the kernel, and that in x added to `by_x`.

    It is summed over the upper tiles of K, so that no n × n × d array exists.
    """
    n = system.length
    side = min(TILE, n)
    present_index = jnp.where(system.rows.is_absent, -1, jnp.arange(n))

    def add_tile(
        total: tuple[Kernel, Array], corner: jax.Array
    ) -> tuple[tuple[Kernel, Array], None]:
        # The last tiles slide back to fit, and give no weight to what they repeat.
        slid = jnp.minimum(corner, n - side)

        def down_and_across(values: Array) -> tuple[jax.Array, jax.Array]:
            pieces = [jax.lax.dynamic_slice_in_dim(values, start, side, -1) for start in slid]
            down, across = jax.lax.optimization_barrier(pieces)
            return down[..., :, None], across[..., None, :]

        row, column = down_and_across(present_index)
        weight = jnp.multiply(*down_and_across(A)).sum(0)
        weight -= jax.lax.dynamic_slice(inverse, slid, (side, side))
        weight *= (row >= corner[0]) & (column >= corner[1])
        weight *= jnp.where(corner[0] == corner[1], 0.5, 1.0)  # Others stand for their mirror too.

        def weighted_sum(kernel: Kernel, x: Array) -> jax.Array:
            process = replace(system, kernel=kernel).process
            return (weight * process.covariance(*down_and_across(x))).sum()

        gradient = jax.grad(weighted_sum, (0, 1))(system.kernel, system.rows.x)
        return jax.tree.map(jnp.add, total, gradient), None

    corners = side * np.transpose(np.triu_indices(ceiling_division(n, side)))
    start: tuple[Kernel, Array] = (jax.tree.map(jnp.zeros_like, system.kernel), by_x)
    total, _ = jax.lax.scan(add_tile, start, jnp.asarray(corners))
    return total


def _covariance(system: System, terms: tuple[int, ...], *orders: tuple[int, ...]) -> Covariance:
    return covariance_of([system.process.terms[i] for i in terms], *orders)


def _explain(system: System, reduction: Reduction, cross: Array) -> tuple[jax.Array, jax.Array]:
    """For covariances with the rows, of shape (m, n): the means, and cross · U⁻¹."""
    U, whitened = _factorisation(reduction)
    explained = U.forward(jnp.where(system.rows.is_absent, 0.0, cross))
    return whitened @ explained.T, explained


def _at_padded_points(
    system: System, reduction: Reduction, query: Query, is_joint: bool
) -> tuple[Array, Array]:
    m = query.x.shape[1]
    x = pad(query.x, size_class(m, fine=m > QUERY_BLOCK))
    return host(_at_points(system.padded(), reduction, x, query.terms, query.orders, is_joint))


@functools.partial(jax.jit, static_argnames=("terms", "orders", "is_joint"))
def _at_points(
    system: System,
    reduction: Reduction,
    x: Array,
    terms: tuple[int, ...],
    orders: tuple[int, ...],
    is_joint: bool,
) -> tuple[Array, Array]:
    """The means, and the variances or the covariance matrix."""
    with_rows = _covariance(system, terms, orders)
    prior = _covariance(system, terms, orders, orders)

    def at_block(x: Array) -> tuple[Array, Array]:
        cross = with_rows(x[:, :, None], system.rows.x[:, None])
        means, explained = _explain(system, reduction, cross)
        if is_joint:
            return means, prior(x[:, :, None], x[:, None]) - explained @ explained.T
        return means, prior(x, x) - (explained**2).sum(1)

    if is_joint:
        return at_block(x)
    columns, m = x.shape
    blocks = x.reshape(columns, -1, largest_divisor(m, QUERY_BLOCK)).swapaxes(0, 1)
    means, variances = jax.lax.map(at_block, blocks)
    return means.swapaxes(0, 1).reshape(-1, m), variances.reshape(-1)


@functools.partial(jax.jit, static_argnames=("terms", "panels"))
def _integral(
    system: System, reduction: Reduction, terms: tuple[int, ...], a: Scalar, b: Scalar, panels: int
) -> quadrature.Estimate:
    """An estimate whose result is the integral's means, followed by its variance."""
    k = _covariance(system, terms)
    x = system.rows.x
    cross, prior = quadrature.kernel_integrals(
        lambda s, t: k(s[None], t[None]), a, b, x[0], panels, system.process.kinks()
    )
    means, explained = _explain(system, reduction, cross[None])
    ends = jnp.stack([a, b])[None]
    size = (b - a) * jnp.sqrt(k(ends, ends).max())  # About the integral's standard deviation.
    return quadrature.Estimate(
        result=jnp.append(means, prior - (explained**2).sum()),
        integrals=jnp.append(cross, prior),
        sizes=size * jnp.append(jnp.sqrt(k(x, x)), size),
    )
