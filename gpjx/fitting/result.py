"""What a fit found, and how it ended."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from gpjx.core.arrays import host
from gpjx.core.pytree import Pytree, static
from gpjx.core.types import Array
from gpjx.fitting.coordinates import Frame
from gpjx.fitting.objective import log_prior_at
from gpjx.fitting.plan import LogPrior
from gpjx.fitting.runs import Run
from gpjx.fitting.search import Search
from gpjx.likelihoods.gaussian import SIGMA

LOUD = 5.0
"""An amplitude this many strides above its plausible range is beyond any noise…"""
SILENT = 1e-3
"""…and means that there is none, if σ is also under this share of the spread of y."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached a maximum."""


class FitResult(Pytree):
    """How a fit ended. It is `posterior.fit_result`.

    Attributes:
        converged: Whether it reached a maximum.
        steps: How many steps the winning run took.
        history: The log-likelihood, plus any log-prior, at its start and after each step.
        message: The same in words.
        noise_at_zero: Whether the best curve passes through the data.
        free: The names of the parameters that were tuned.
        at_limit: Those of them that ended at a bound, or as far as the search goes.
        pinned: The same for each number among the parameters, if that is known.
        prior_curvature: Minus the Hessian of any log-prior, in the parameters' coordinates.
    """

    history: Array
    prior_curvature: Array | None
    pinned: Array | None
    converged: bool = static()
    steps: int = static()
    message: str = static()
    noise_at_zero: bool = static()
    free: tuple[str, ...] = static()
    at_limit: tuple[str, ...] = static()

    def __repr__(self) -> str:
        return (
            f"FitResult(converged={self.converged}, steps={self.steps}, message={self.message!r})"
        )


class Profile(NamedTuple):
    """What an evaluation knows beside the objective."""

    log_likelihood: float
    scale: float
    """The factor on `Plan.scaled` at which the likelihood is that."""


class Optimum(NamedTuple):
    """The parameters at the maximum."""

    values: dict[str, Array]
    log_likelihood: float
    result: FitResult


def conclude(search: Search, run: Run[Profile]) -> Optimum:
    """Turn the winning run's θ into parameters, and say what is notable about them."""
    plan = search.plan
    theta = np.array(run.best.x)
    values = search.frame.values_at(theta)
    values |= {name: values[name] * run.best.details.scale for name in plan.scaled}

    is_at_edge = (theta <= search.limits.low) | (theta >= search.limits.high)
    at_limit = [name for name in search.moving if any(is_at_edge[search.entries[name]])]
    for name in plan.bounds.keys() & at_limit:  # At the bound, not a rounding error outside it.
        values[name] = search.slots[name].kind.transform.clip(values[name], plan.bounds[name])
    if search.pivot == SIGMA:  # σ cannot move, so amplitudes far above it stand for its fall.
        loud = _loud_amplitudes(search, theta)
        noise_at_zero = bool(loud and values[SIGMA] < SILENT * search.spread)
        at_limit = [name for name in at_limit if name not in loud]
        if noise_at_zero:
            at_limit.append(SIGMA)
    else:
        noise_at_zero = search.is_degenerate or _is_noise_at_floor(search, theta)

    pinned = np.zeros(len(theta), bool)
    for name in at_limit:
        pinned[search.entries[name]] = is_at_edge[search.entries[name]]
    steps = len(run.history) - 1
    result = FitResult(
        history=-np.array(run.history),
        prior_curvature=_prior_curvature(search, values),
        pinned=pinned,
        converged=run.is_converged,
        steps=steps,
        message=_message(run.is_converged, steps, noise_at_zero),
        noise_at_zero=noise_at_zero,
        free=plan.free,
        at_limit=tuple(at_limit),
    )
    return Optimum(values, run.best.details.log_likelihood, result)


def _loud_amplitudes(search: Search, theta: np.ndarray) -> list[str]:
    is_loud = theta >= np.minimum(search.limits.far + LOUD, search.limits.high)
    return [name for name in search.plan.amplitudes if any(is_loud[search.entries[name]])]


def _is_noise_at_floor(search: Search, theta: np.ndarray) -> bool:
    if SIGMA not in search.plan.free or SIGMA in search.plan.bounds:
        return False
    return bool((theta <= search.limits.low)[search.entries[SIGMA]].all())


def _prior_curvature(search: Search, values: dict[str, Array]) -> Array | None:
    log_prior = search.plan.options.log_prior
    if log_prior is None:
        return None
    frame = Frame.unscaled(search.system.with_values(values))
    return -host(_prior_hessian(np.zeros_like(frame.strides), frame, log_prior))


@functools.partial(jax.jit, static_argnames="log_prior")
def _prior_hessian(theta: Array, frame: Frame, log_prior: LogPrior) -> jax.Array:
    return jax.hessian(log_prior_at)(theta, frame, log_prior)


def _message(is_converged: bool, steps: int, noise_at_zero: bool) -> str:
    outcome = "converged" if is_converged else "did not converge"
    message = f"{outcome} in 1 step" if steps == 1 else f"{outcome} in {steps} steps"
    return f"{message}; the noise is at zero" if noise_at_zero else message
