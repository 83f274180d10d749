"""Maximise the marginal likelihood, for one series or for many side by side."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import likelihood, optimise
from gpjx.arrays import Array, host, in_threads, while_compiling
from gpjx.pytree import Pytree, static
from gpjx.starts import Search, layout, moved, parameters, with_parameters
from gpjx.system import System

BATCH = 128
"""The most series that are stacked."""

SINGULAR = (
    "The covariance matrix is singular to working precision, so there is no exact answer. This "
    "happens when sigma is zero or tiny and the kernel is very smooth or of low rank, or is zero "
    "at an observed x. Use a larger sigma or a rougher kernel; no jitter is added for you."
)
NO_GRADIENT = (
    "The likelihood is finite, but its gradient is not, or else the log_prior is not. In a Custom "
    "function, jnp.sqrt(r2) has no gradient where s = t; write jnp.sqrt(r2 + 1e-30)."
)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached a maximum."""


class FitResult(Pytree):
    """How a fit ended. `history` is the log-likelihood, plus any log-prior, at each step."""

    history: Array
    prior_curvature: Array
    converged: bool = static()
    steps: int = static()
    message: str = static()
    noise_at_zero: bool = static()
    free: tuple[str, ...] = static()
    at_limit: tuple[str, ...] = static()
    _pinned: Array = None
    """Which coordinates of θ are at a limit. Files of format 1 do not say."""

    def __repr__(self) -> str:
        return (
            f"FitResult(converged={self.converged}, steps={self.steps}, message={self.message!r})"
        )


class Fitted(NamedTuple):
    values: dict[str, Array]
    log_likelihood: Array
    result: FitResult


def _prior(log_prior: Any, system: System, theta: Array) -> Array:
    if log_prior is None:
        return jnp.zeros(())
    return jnp.sum(log_prior(parameters(moved(system, theta))))


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(log_prior: Any, systems: System, request: Array) -> Array:
    """Serve rows (θ, series, profile, want gradient) of `request`, which are sorted by series.

    A row of the result is (objective, scale, penalty, likelihood, gradient). Values and gradients
    for any number of points share this one compilation.
    """

    def serve(base: System, i: Array, results: Array) -> Array:
        theta, (profile, wanted) = request[i, :-3], request[i, -2:]
        system = moved(base, theta)
        evaluation = likelihood.evaluate(system, profile > 0)
        prior, prior_slope = jax.value_and_grad(functools.partial(_prior, log_prior, base))(theta)

        def slope() -> Array:
            kernel, sigma, _ = likelihood.gradient(system, evaluation)
            slopes = parameters(system._replace(kernel=kernel, sigma=sigma))
            pieces = [
                jnp.ravel(jnp.where(jnp.isinf(v), 0.0, v * slopes[k]))
                for k, v in parameters(system).items()
            ]
            return jnp.concatenate(pieces) + prior_slope

        gradient = jax.lax.cond(wanted > 0, slope, lambda: prior_slope)
        head = jnp.stack(
            [evaluation.value + prior, evaluation.scale, evaluation.penalty, evaluation.value]
        )
        return results.at[i].set(jnp.concatenate([head, gradient]))

    def serve_series(results: Array, each: tuple[System, Array, Array]) -> tuple[Array, None]:
        base, first, end = each
        return jax.lax.fori_loop(first, end, functools.partial(serve, base), results), None

    edges = (request[:, -3] < jnp.arange(len(systems.sigma) + 1)[:, None]).sum(1)
    results = jnp.zeros((len(request), request.shape[1] + 1))
    return jax.lax.scan(serve_series, results, (systems, edges[:-1], edges[1:]))[0]


class Values(NamedTuple):
    objective: np.ndarray
    scale: np.ndarray
    penalty: np.ndarray
    likelihood: np.ndarray
    gradient: np.ndarray


class Objective:
    """The likelihood of systems of one structure and size class, as a function of θ."""

    def __init__(self, systems: Sequence[System], profile: bool, log_prior: Any = None) -> None:
        padded = [system.padded() for system in systems]
        padded += padded[:1] * (BATCH - len(padded)) * (len(padded) > 1)
        stack: Any = np.stack if len(padded) > 1 else lambda leaves: np.asarray(leaves[0])[None]
        self.systems = jax.device_put(jax.tree.map(lambda *leaves: stack(leaves), *padded))
        self.profile, self.log_prior = profile, log_prior
        self.capacity = max(64, 20 * len(padded))  # The points that one call can evaluate.
        # A long filter uses one core, and dense algebra all of them.
        first = systems[0]
        filtered = first.solver != "dense" and first.schedule == "sequential"
        self.parallel = filtered and first.size * first.kernel._states**2 > 2**15

    def compile_beside(self, size: int, work: Callable[[], Any]) -> None:
        """Do other work while the objective of `size` coordinates compiles, if it has yet to."""
        request = np.empty((self.capacity, size + 3))
        while_compiling(_evaluate, (self.log_prior, self.systems, request), work)

    def __call__(self, theta: np.ndarray, series: Array = 0, gradient: bool = False) -> Values:
        request = np.empty((len(theta), theta.shape[1] + 3))
        request[:, :-3], request[:, -3], request[:, -2:] = theta, series, (self.profile, gradient)

        def call(part: np.ndarray) -> np.ndarray:
            full = np.full((self.capacity, part.shape[1]), np.inf)
            full[: len(part)] = part
            return np.asarray(_evaluate(self.log_prior, self.systems, full))[: len(part)]

        step = 1 if self.parallel else self.capacity
        parts = [request[i : i + step] for i in range(0, len(request), step)]
        results = np.concatenate(in_threads(call, parts) if self.parallel else [*map(call, parts)])
        return Values(*results.T[:4], results[:, 4:])  # type: ignore[call-arg]


@dataclasses.dataclass(frozen=True)
class _Loss:
    """The objective as a function that JAX can differentiate, for the user's optimiser."""

    profile: bool
    log_prior: Any

    def __call__(self, system: System, theta: Array) -> Array:
        return -likelihood.log_likelihood(moved(system, theta), self.profile) - _prior(
            self.log_prior, system, theta
        )


@contextlib.contextmanager
def progress_bar(progress: bool | None, **options: Any) -> Iterator[Callable[..., None]]:
    """Yield `report(status, count)`. By default, only long jobs that someone watches show."""
    watched = getattr(sys.stderr, "isatty", bool)() or "ipykernel" in sys.modules
    if not (watched if progress is None else progress):
        yield lambda *_: None
        return
    from tqdm import tqdm

    with tqdm(desc="gpjx", delay=0 if progress else 2, leave=bool(progress), **options) as bar:

        def report(status: str = "", count: int = 1) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(count)

        yield report


def fit(
    searches: Sequence[Search],
    log_prior: Any = None,
    optimizer: Any = None,
    report: Callable[..., None] = lambda *_: None,
    warm_up: Callable[[], None] = lambda: None,
) -> list[Fitted | None]:
    """Fit series that share a plan, a structure and a size class. None marks a failure.

    `warm_up` runs while the objective compiles, if it has to.
    """
    profile = searches[0].pivot is not None
    objective = Objective([search.system for search in searches], profile, log_prior)
    size = len(searches[0].low)

    def compile_the_rest() -> None:
        if optimizer is None and len(searches) == 1:
            optimise.preconditioner(optimise.FEW, size)
        warm_up()

    objective.compile_beside(size, compile_the_rest)
    sizes = [len(search.candidates) for search in searches]
    values = objective(
        np.vstack([s.candidates for s in searches]), np.repeat(range(len(sizes)), sizes)
    )
    each = np.split(values.objective, np.cumsum(sizes[:-1]))
    starts = [(i, start) for i, search in enumerate(searches) for start in search.starts(each[i])]
    table = [
        (
            start.theta,
            *((start.theta,) * 2 if s.degenerate else (s.low, s.high)),
            start.units,
            i,
            start.protected,
        )
        for i, start in starts
        for s in [searches[i]]
    ]
    runs = optimise.Runs(*map(np.array, zip(*table)))
    seen: dict[tuple[int, bytes], tuple[Array, Array]] = {}

    def evaluate(theta: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = objective(theta, runs.group[which], gradient=True)
        seen.update(
            zip(zip(which, map(np.ndarray.tobytes, theta)), zip(values.scale, values.likelihood))
        )
        return -values.objective, np.where(
            runs.low[which] < runs.high[which], -values.gradient, 0.0
        )

    def show(loss: float) -> None:
        report(f"log-likelihood {-loss:.3f}")

    if optimizer is None:
        optimise.lbfgs(evaluate, runs, show)
    else:
        for i, group in enumerate(runs.group):
            system = jax.tree.map(lambda a, group=group: a[group], objective.systems)  # type: ignore[misc]
            tolerance = 3e-5 * math.sqrt(searches[group].system.count)
            optimise.descend(optimizer, _Loss(profile, log_prior), system, runs, i, tolerance, show)
        evaluate(runs.x, np.arange(len(runs.x)))

    fits: list[Fitted | None] = []
    for group, search in enumerate(searches):
        own = np.flatnonzero(runs.group == group)
        best = int(own[np.argmin(runs.value[own] - 1e-4 * runs.converged[own])])
        found = np.isfinite(runs.value[best])
        fits.append(
            _conclude(search, runs, best, *seen[best, runs.x[best].tobytes()], log_prior)
            if found
            else None
        )
    return fits


def failure(search: Search) -> str:
    """Why a fit found no start with a finite value and gradient."""
    values = Objective([search.system], search.pivot is not None)(search.candidates)
    return NO_GRADIENT if np.isfinite(values.objective).any() else SINGULAR


def _conclude(
    search: Search, runs: optimise.Runs, i: int, scale: Array, value: Array, log_prior: Any
) -> Fitted:
    theta, plan = runs.x[i], search.plan
    values = parameters(moved(search.system, theta))
    values.update({name: values[name] * scale for name in plan.scaled})
    low, high = theta <= search.low, theta >= search.high
    limits = [k for k in search.searched if (low | high)[search.slices[k]].any()]
    for name in limits:  # Exactly at a bound, not a rounding error outside it.
        values[name] = np.clip(np.abs(values[name]), *plan.bounds.get(name, (0, np.inf))) * np.sign(
            values[name]
        )
    silent = search.degenerate or (
        "sigma" in limits and "sigma" not in plan.bounds and bool(low[-1])
    )
    if search.pivot == "sigma":  # An amplitude far above the noise is the noise at zero.
        beyond = theta >= np.minimum(search.far + 5, search.high)
        loud = [k for k in plan.amplitudes if beyond[search.slices[k]].any()]
        silent = bool(loud) and values["sigma"] < 1e-3 * search.spread
        limits = [k for k in limits if k not in loud] + ["sigma"] * bool(silent)
    pinned = np.zeros(len(theta), bool)
    for name in limits:
        pinned[search.slices[name]] = (low | high)[search.slices[name]]
    converged, steps = bool(runs.converged[i]), len(runs.history[i]) - 1
    message = (
        f"{'converged' if converged else 'did not converge'} in {steps} step{'s' * (steps != 1)}"
    )
    message += "; the noise is at zero" * bool(silent)
    curvature = None
    if log_prior is not None:
        at = with_parameters(search.system, values)
        curvature = -host(jax.hessian(functools.partial(_prior, log_prior, at))(0 * theta))
    result = FitResult(
        -np.array(runs.history[i]),
        curvature,
        converged,
        steps,
        message,
        bool(silent),
        tuple(plan.free),
        tuple(limits),
        pinned,
    )
    return Fitted(values, value, result)


def standard_errors(system: System, result: FitResult) -> dict[str, np.ndarray]:
    """Of the logs of the free parameters, from the curvature at the maximum; inf if it is flat."""
    slices = layout(parameters(system))
    size = slices["sigma"].stop
    free = np.array([j for name in result.free for j in range(size)[slices[name]]], int)
    free = free if result._pinned is None else free[~host(result._pinned)[free]]
    errors = np.full(size, np.inf)
    if len(free):
        step = 1e-4 * np.array(
            [
                0.01 if k.endswith("period") else 1.0
                for k, at in slices.items()
                for _ in range(size)[at]
            ]
        )
        shifts = np.diag(step)[free]
        gradients = Objective([system], False)(
            np.vstack([0 * step, shifts]), gradient=True
        ).gradient[:, free]
        curvature = np.nan_to_num((gradients[0] - gradients[1:]) / step[free, None])
        if result.prior_curvature is not None:
            curvature += host(result.prior_curvature)[np.ix_(free, free)]
        strengths, directions = np.linalg.eigh((curvature + curvature.T) / 2)
        errors[free] = np.sqrt(directions**2 @ (1 / np.maximum(strengths, 1e-4)))
    return {name: errors[slices[name]] for name in result.free}


def check_prior(log_prior: Any, values: dict[str, Array]) -> None:
    try:
        jax.eval_shape(log_prior, values)
    except (KeyError, AttributeError, TypeError) as error:
        raise TypeError(
            f"log_prior must be a jax.numpy function of one dict, with the keys {list(values)}, "
            f"but it failed with {type(error).__name__}: {str(error).splitlines()[0]}"
        ) from None
