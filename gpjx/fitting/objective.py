"""What a fit maximises: the log-likelihood plus any log-prior, as a function of θ.

`Objective` is that function. `Scorer` compiles it for the host's loops, and `Loss` offers it to
an optimiser that wants to differentiate it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import aligned
from gpjx.core.threads import compile_during, in_threads
from gpjx.core.types import Array, Flags
from gpjx.fitting.coordinates import Frame
from gpjx.fitting.plan import LogPrior
from gpjx.model import evidence

Column = TypeVar("Column", bound=Array)

BATCH = 128
"""Several series are stacked and padded to this many, so that they share one compilation."""
FEWEST_POINTS = 64
POINTS_PER_SERIES = 20
"""One call takes as many points as the larger of these gives, which holds a grid for each."""
THREADED_WORK = 2**15
"""From this many rows × states², one evaluation is worth a thread of its own."""


def log_prior_at(theta: Array, frame: Frame, log_prior: LogPrior | None) -> jax.Array:
    return jnp.zeros(()) if log_prior is None else jnp.sum(log_prior(frame.values_at(theta)))


class Objective:
    """The objective at one θ, under a trace. With `profile`, the scale of V is at its best."""

    def __init__(
        self, frame: Frame, theta: Array, profile: Flags, log_prior: LogPrior | None
    ) -> None:
        self.frame = frame
        self.system = frame.system_at(theta)
        self.evidence = evidence.evaluate(self.system, profile)
        prior, self.prior_gradient = jax.value_and_grad(log_prior_at)(theta, frame, log_prior)
        self.value = self.evidence.value + prior

    def gradient(self) -> jax.Array:
        in_parameters = evidence.gradient(self.system, self.evidence)
        return self.frame.in_theta(in_parameters, self.system) + self.prior_gradient


class Scores(NamedTuple, Generic[Column]):
    """The objective and its parts, with a row for each of some points."""

    value: Column
    log_likelihood: Column
    scale: Column
    penalty: Column
    """See `Evidence` for these two."""
    gradient: Column
    """Zero, unless it was asked for."""


class _Request(NamedTuple):
    """Points at which to evaluate. Rows `edges[i]` up to `edges[i + 1]` are for series i."""

    theta: Array
    edges: Array
    profile: Flags
    wants_gradient: Flags


@functools.partial(jax.jit, static_argnames="log_prior")
def _score(log_prior: LogPrior | None, frames: Frame, request: _Request) -> Scores[Array]:
    """Values and gradients, for any number of points, share this one compilation."""
    points, size = request.theta.shape

    def at_point(frame: Frame, i: jax.Array, scores: Scores[Array]) -> Scores[Array]:
        objective = Objective(frame, request.theta[i], request.profile, log_prior)
        row = Scores(
            value=objective.value,
            log_likelihood=objective.evidence.value,
            scale=objective.evidence.scale,
            penalty=objective.evidence.penalty,
            gradient=jax.lax.cond(
                request.wants_gradient, objective.gradient, lambda: jnp.zeros(size)
            ),
        )
        return jax.tree.map(lambda column, entry: column.at[i].set(entry), scores, row)

    def of_series(
        scores: Scores[Array], series: tuple[Frame, Array, Array]
    ) -> tuple[Scores[Array], None]:
        frame, first, stop = series
        return jax.lax.fori_loop(first, stop, functools.partial(at_point, frame), scores), None

    zeros = jnp.zeros(points)
    blank = Scores[Array](zeros, zeros, zeros, zeros, gradient=jnp.zeros((points, size)))
    scores, _ = jax.lax.scan(of_series, blank, (frames, request.edges[:-1], request.edges[1:]))
    return scores


class Scorer:
    """The compiled objective of some series that have one structure and one size class."""

    def __init__(
        self, frames: Sequence[Frame], profile: bool, log_prior: LogPrior | None = None
    ) -> None:
        self.profile = profile
        self.log_prior = log_prior
        self.series = 1 if len(frames) == 1 else BATCH
        self.capacity = max(FEWEST_POINTS, POINTS_PER_SERIES * self.series)
        self.size = len(frames[0].strides)
        self.frames = jax.device_put(_stacked(frames, self.series))
        system = frames[0].base
        work = system.padded_length * system.kernel.states**2
        self.is_threaded = system.solver.uses_one_core and work > THREADED_WORK

    def frame(self, series: int) -> Frame:
        """One series' padded frame, on the device."""
        return jax.tree.map(lambda stack: stack[series], self.frames)

    def compile_during(self, work: Callable[[], object]) -> None:
        """If the objective has yet to compile, do other work meanwhile."""
        request = self._request(np.zeros((0, self.size)), np.zeros(0, int), wants_gradient=False)
        compile_during(work, _score, self.log_prior, self.frames, request)

    def __call__(
        self, theta: np.ndarray, series: np.ndarray | None = None, wants_gradient: bool = False
    ) -> Scores[np.ndarray]:
        """At each row of θ, for the series that it belongs to. Those must not fall."""
        owners = np.zeros(len(theta), int) if series is None else series
        step = 1 if self.is_threaded else self.capacity

        def score_from(first: int) -> list[np.ndarray]:
            part = slice(first, first + step)
            request = self._request(theta[part], owners[part], wants_gradient)
            scores = _score(self.log_prior, self.frames, request)
            return [np.asarray(column)[: len(owners[part])] for column in scores]

        firsts = range(0, len(theta), step)
        parts = in_threads(score_from, firsts) if self.is_threaded else [*map(score_from, firsts)]
        return Scores(*(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))))

    def _request(self, theta: np.ndarray, owners: np.ndarray, wants_gradient: bool) -> _Request:
        padded = np.zeros((self.capacity, self.size))
        padded[: len(theta)] = theta
        edges = owners.searchsorted(np.arange(self.series + 1))
        return _Request(padded, edges, np.bool_(self.profile), np.bool_(wants_gradient))


def _stacked(frames: Sequence[Frame], count: int) -> Frame:
    """Padded frames along a new first axis of that length. No request reaches any spare places."""

    def stack(*leaves: Array) -> np.ndarray:
        if count == 1:  # A view, for there may be many millions of rows.
            return np.asarray(leaves[0])[None]
        places = aligned((count, *np.shape(leaves[0])))
        places[: len(leaves)] = leaves
        places[len(leaves) :] = np.nan
        return places

    return jax.tree.map(stack, *(Frame(frame.base.padded(), frame.strides) for frame in frames))


@dataclasses.dataclass(frozen=True)
class Loss:
    """Minus the objective, as a function of a frame and θ that JAX can differentiate in θ."""

    profile: bool
    log_prior: LogPrior | None

    def __call__(self, frame: Frame, theta: Array) -> Array:
        return -_differentiable(self, frame, theta)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(loss: Loss, frame: Frame, theta: Array) -> Array:
    return Objective(frame, theta, loss.profile, loss.log_prior).value


@_differentiable.defjvp
def _objective_jvp(
    loss: Loss, primals: tuple[Frame, Array], tangents: tuple[Frame, Array]
) -> tuple[Array, Array]:
    objective = Objective(*primals, loss.profile, loss.log_prior)
    _, change = tangents
    return objective.value, objective.gradient() @ change
