"""The restricted marginal likelihood and its gradient, from either solver."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from gpjx.arrays import Array
from gpjx.leastsquares import COLLINEAR, Regression
from gpjx.solvers import SOLVERS
from gpjx.system import Reduction, System


class Evaluation(NamedTuple):
    """log p(y) = −½ [(n − p) log 2πs² + penalty + rss/s²], where all of V is scaled by s²."""

    value: Array
    scale: Array
    penalty: Array
    reduction: Reduction


def _tied(system: System, sigma: Array) -> tuple[Array, Array]:
    """What collapsed ties add to log|V| and to the residual sum of squares."""
    variance = jnp.where(system.ties.count > 0, sigma**2, 1.0)
    return system.ties.count * jnp.log(
        variance
    ) + system.ties.log_weights, system.ties.squares / variance


def evaluate(system: System, profile: Array = False) -> Evaluation:
    """The likelihood of a padded system, at s = 1 or, with `profile`, at the best s."""
    reduction = SOLVERS[system.solver].reduce(system)
    R, freedom = reduction.triangle, system.count - system.width
    pivots, norms = jnp.diagonal(R)[:-1] ** 2, (R[:, :-1] ** 2).sum(0)
    logdet, squares = _tied(system, system.sigma)
    penalty, rss = reduction.logdet + logdet + jnp.log(pivots).sum(), R[-1, -1] ** 2 + squares
    variance = jnp.where(profile, rss / freedom, 1.0)
    value = -0.5 * (freedom * jnp.log(2 * math.pi * variance) + penalty + rss / variance)
    sound = (pivots > COLLINEAR**2 * norms).all() & (freedom > 0) & (system.sigma >= 0)
    valid = jnp.where(
        sound & jnp.isfinite(value), system.valid * system.kernel._validity(), jnp.nan
    )
    return Evaluation(value * valid, jnp.sqrt(variance) * valid, penalty, reduction)


def gradient(system: System, evaluation: Evaluation) -> tuple[Any, ...]:
    """The gradient in the kernel, σ and the rows. At the best s, s adds nothing to it."""
    estimate, root, _ = Regression.of(evaluation.reduction.triangle)
    residual = jnp.append(-estimate, 1.0) / evaluation.scale
    T = jnp.column_stack([jnp.pad(root, ((0, 1), (0, 0))), residual])
    kernel, sigma, rows = SOLVERS[system.solver].score(system, evaluation.reduction, T)
    _, (logdet, squares) = jax.jvp(lambda s: _tied(system, s), (system.sigma,), (jnp.ones(()),))
    return kernel, sigma - 0.5 * (logdet + squares / evaluation.scale**2), rows


@jax.custom_jvp
def log_likelihood(system: System, profile: Array) -> Array:
    """`evaluate(...).value`, with a derivative that does not go through the factorisation."""
    return evaluate(system, profile).value


def _log_likelihood_jvp(primals: tuple[System, Array], tangents: tuple[System, Array]) -> Array:
    evaluation, moved = evaluate(*primals), tangents[0]
    pairs = zip(
        *map(
            jax.tree.leaves,
            (gradient(primals[0], evaluation), (moved.kernel, moved.sigma, moved.rows)),
        )
    )
    changes = [(slope * step).sum() for slope, step in pairs if not isinstance(step, SymbolicZero)]
    return evaluation.value, sum(changes, jnp.zeros(()))


log_likelihood.defjvp(_log_likelihood_jvp, symbolic_zeros=True)
