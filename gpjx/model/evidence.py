"""The restricted marginal likelihood and its gradient, from any solver.

With V scaled by s², and ν = n − p:

    log p(y) = −½ [ν log 2πs² + penalty + rss/s²],   penalty = log|V| + log|HᵀV⁻¹H|

All of that is in log|V| and the solver's triangle R, whose last entry is √rss.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from gpjx.core.precision import numpy_rules
from gpjx.core.types import Array, Flags
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.solvers.base import Gradient, Reduction
from gpjx.solvers.system import System
from gpjx.trend.regression import COLLINEAR, Regression

SINGULAR = (
    "The covariance matrix is singular to working precision, so there is no exact answer. This "
    "happens when sigma is zero or tiny and the kernel is very smooth or of low rank, or is zero "
    "at an observed x. Use a larger sigma or a rougher kernel; no jitter is added for you."
)


class Evidence(NamedTuple):
    """The likelihood, and the parts that it was made of."""

    value: Array
    """log p(y). It is NaN if the system is singular or invalid."""
    scale: Array
    """s."""
    penalty: Array
    reduction: Reduction


def evaluate(system: System, profile: Flags = False) -> Evidence:
    """The evidence of a padded system, at s = 1 or, with `profile`, at the best s."""
    reduction = system.solver.reduce(system)
    R = reduction.triangle
    pivots = jnp.diagonal(R)[:-1] ** 2
    tied_logdet, tied_squares = system.likelihood.within_ties(system.ties)
    penalty = reduction.logdet + tied_logdet + jnp.log(pivots).sum()
    rss = R[-1, -1] ** 2 + tied_squares
    freedom = system.count - system.trend.width
    variance = jnp.where(profile, rss / freedom, 1.0)
    value = -0.5 * (freedom * jnp.log(2 * math.pi * variance) + penalty + rss / variance)

    has_full_rank = (pivots > COLLINEAR**2 * (R[:, :-1] ** 2).sum(0)).all()
    is_sound = has_full_rank & (freedom > 0) & jnp.isfinite(value)
    valid = system.valid * system.kernel.validity() * system.likelihood.validity()
    valid = jnp.where(is_sound, valid, jnp.nan)
    return Evidence(value * valid, jnp.sqrt(variance) * valid, penalty, reduction)


def gradient(system: System, evidence: Evidence) -> Gradient:
    """The gradient of the evidence at its s. At the best s, a change in s adds nothing."""
    # For these T, tr(TᵀZᵀV⁻¹ZT) changes as log|HᵀV⁻¹H| + rss/s² does.
    regression = Regression.of(evidence.reduction.triangle)
    by_trend = jnp.pad(regression.root, ((0, 1), (0, 0)))
    by_residual = jnp.append(-regression.estimate, 1.0) / evidence.scale
    T = jnp.column_stack([by_trend, by_residual])
    score = system.solver.score(system, evidence.reduction, T)

    def within_ties(likelihood: Gaussian) -> Array:
        logdet, squares = likelihood.within_ties(system.ties)
        return -0.5 * (logdet + squares / evidence.scale**2)

    from_ties = jax.grad(within_ties)(system.likelihood)
    return score._replace(likelihood=jax.tree.map(jnp.add, score.likelihood, from_ties))


@jax.custom_jvp
def log_evidence(system: System) -> Array:
    """log p(y), with a derivative that does not go through the factorisation."""
    return evaluate(system).value


@numpy_rules()  # JAX may call it after the public call has returned.
def _log_evidence_jvp(primals: tuple[System], tangents: tuple[System]) -> tuple[Array, Array]:
    (system,) = primals
    (change,) = tangents
    evidence = evaluate(system)
    slopes = jax.tree.leaves(gradient(system, evidence))
    steps = jax.tree.leaves(Gradient(change.kernel, change.likelihood, change.rows))
    # XLA drops the work behind a slope that no step needs, such as that in x.
    pairs = [(slope, step) for slope, step in zip(slopes, steps) if type(step) is not SymbolicZero]
    return evidence.value, sum(((slope * step).sum() for slope, step in pairs), jnp.zeros(()))


log_evidence.defjvp(_log_evidence_jvp, symbolic_zeros=True)
