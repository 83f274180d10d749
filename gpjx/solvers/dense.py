"""The O(n³) solver, for any kernel in any dimension."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import (
    Array,
    host,
    largest_divisor,
    pad,
    random_array,
    require_memory,
    size_class,
)
from gpjx.distributions import square_root
from gpjx.kernels import Kernel
from gpjx.leastsquares import triangle
from gpjx.solvers import derivatives, quadrature
from gpjx.solvers.strips import Factor
from gpjx.system import Query, Reduction, Rows, System

MATRICES = 5
"""A bound on the n × n matrices alive at once."""
TILE = 128
"""The side of a square of V whose temporaries stay in a CPU's cache."""


def reduce(system: System) -> Reduction:
    """The factor is U, with UᵀU = V, and the whitened columns ZᵀU⁻¹."""
    x, (seen, noise) = system.rows.x, system.noise(system.rows)
    index = jnp.arange(len(seen))

    def rows(here: slice) -> Array:
        onward = slice(here.start, None)
        K = system.process._k(x[:, here, None], x[:, None, onward])
        K = jnp.where(seen[here, None] & seen[onward], K, 0.0)
        return jnp.where(index[here, None] == index[onward], K + noise[onward], K)

    U = Factor.of(rows, len(seen))
    white, pivots = U.forward(jnp.stack(system.columns(system.rows))), U.diagonal()
    # A pivot at the level of rounding error says that V is singular, whatever its sign.
    sound = pivots**2 > 4e-16 * system.process._k(x, x) * seen
    return Reduction(
        2 * jnp.log(jnp.where(sound, pivots, jnp.nan)).sum(), triangle(white), (U, white)
    )


def solve(system: System, reduction: Reduction) -> tuple[Array, Array]:
    U, white = reduction.factor
    return U.backward(white), jnp.diagonal(U.inverse())


def score(system: System, reduction: Reduction, T: Array) -> tuple[Any, Array, Rows]:
    """½ tr((AᵀA − V⁻¹) ∂V), with Aᵀ = V⁻¹ZT, summed over the upper tiles of V."""
    U, white = reduction.factor
    A, inverse, seen = U.backward(T.T @ white), U.inverse(), ~jnp.isnan(system.rows.y)
    n, index = len(seen), jnp.arange(len(seen))
    tile = min(TILE, n)

    def direct(sigma: Array, rows: Rows) -> Array:
        by_noise = (A**2).sum(0) - jnp.diagonal(inverse)
        return 0.5 * by_noise @ system._replace(sigma=sigma).noise(rows)[1] - jnp.vdot(
            T @ A, jnp.stack(system.columns(rows))
        )

    def add_tile(total: Any, corner: Array) -> tuple[Any, None]:
        # The last tiles slide back to fit, and give no weight to what they repeat.
        slid = jnp.minimum(corner, n - tile)

        def both(a: Array) -> tuple[Array, Array]:
            pieces = [jax.lax.dynamic_slice_in_dim(a, at, tile, -1) for at in slid]
            left, right = jax.lax.optimization_barrier(pieces)
            return left[..., :, None], right[..., None, :]

        left, right = both(jnp.where(seen, index, -1))
        weight = operator.mul(*both(A)).sum(0) - jax.lax.dynamic_slice(inverse, slid, (tile, tile))
        weight *= (left >= corner[0]) & (right >= corner[1])
        weight *= jnp.where(corner[0] == corner[1], 0.5, 1.0)

        def linearised(kernel: Kernel, x: Array) -> Array:
            return (weight * system._replace(kernel=kernel).process._k(*both(x))).sum()

        gradient = jax.grad(linearised, (0, 1))(system.kernel, system.rows.x)
        return jax.tree.map(jnp.add, total, gradient), None

    sigma, rows = jax.grad(direct, (0, 1))(system.sigma, system.rows)
    corners = tile * np.transpose(np.triu_indices(-(-n // tile)))
    (kernel, x), _ = jax.lax.scan(
        add_tile, (jax.tree.map(jnp.zeros_like, system.kernel), rows.x), corners
    )
    return kernel, sigma, rows._replace(x=x)


def _covariance(
    system: System, terms: tuple[int, ...], *orders: tuple[int, ...]
) -> Callable[[Array, Array], Array]:
    return derivatives.covariance([system.process.terms[i] for i in terms], *orders)


def _condition(system: System, reduction: Reduction, cross: Array) -> tuple[Array, Array]:
    U, white = reduction.factor
    explained = U.forward(jnp.where(jnp.isnan(system.rows.y), 0.0, cross))
    return white @ explained.T, explained


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _project(
    system: System, reduction: Reduction, x: Array, terms: Any, derivative: Any, joint: bool
) -> tuple[Array, Array]:
    cross, prior = (
        _covariance(system, terms, derivative),
        _covariance(system, terms, derivative, derivative),
    )

    def block(x: Array) -> tuple[Array, Array]:
        means, explained = _condition(
            system, reduction, cross(x[:, :, None], system.rows.x[:, None])
        )
        if joint:
            return means, prior(x[:, :, None], x[:, None]) - explained @ explained.T
        return means, prior(x, x) - (explained**2).sum(1)

    if joint:
        return block(x)
    means, variances = jax.lax.map(
        block, x.reshape(len(x), -1, largest_divisor(x.shape[1], 1040)).swapaxes(0, 1)
    )
    return means.swapaxes(0, 1).reshape(-1, x.shape[1]), variances.reshape(-1)


@functools.partial(jax.jit, static_argnums=(2, 5))
def _integrate(
    system: System, reduction: Reduction, terms: Any, a: Array, b: Array, panels: int
) -> Array:
    covariance = _covariance(system, terms)
    breaks = [points for _, leaf in system.process._leaves() for points in leaf._breaks()]
    cross, prior = quadrature.covariances(
        lambda s, t: covariance(s[None], t[None]), a, b, panels, breaks, system.rows.x[0]
    )
    means, explained = _condition(system, reduction, cross[None])
    x, ends = system.rows.x, jnp.stack([a, b])[None]
    size = (b - a) * jnp.sqrt(covariance(ends, ends).max())
    sizes = size * jnp.append(jnp.sqrt(covariance(x, x)), size)
    return jnp.append(means, prior - (explained**2).sum()), jnp.append(cross, prior), sizes


@dataclasses.dataclass
class Joint:
    """A Gaussian held as its covariance matrix."""

    matrix: Array

    @functools.cached_property
    def root(self) -> Array:
        return square_root(self.matrix)

    def covariance(self) -> Array:
        return self.matrix

    def sample(self, key: Array, count: int) -> Array:
        return random_array(jax.random.normal, key, (count, len(self.matrix))) @ self.root


def project(
    system: System, reduction: Reduction, query: Query, joint: bool
) -> tuple[Array, Array, Any]:
    system, m, R = system.padded(), query.x.shape[1], host(reduction.triangle)
    if query.lower is not None:
        integrate = functools.partial(_integrate, system, reduction, query.terms, query.lower)
        results = [quadrature.refine(functools.partial(integrate, b)) for b in query.x[0]]
        moments = jnp.stack(results, 1)
        return R, *host((moments[:-1], moments[-1]))
    if joint:
        require_memory(MATRICES * m**2, "A dense joint covariance", "Ask for fewer points.")
    x = pad(query.x, size_class(m, fine=m > 1024))
    means, spread = host(_project(system, reduction, x, query.terms, query.derivative, joint))
    return R, means[:, :m], Joint(spread[:m, :m]) if joint else spread[:m]
