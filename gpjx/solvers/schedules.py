"""Two ways to run a recurrence over a block of steps: in turn on a CPU, or in lanes on a GPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from gpjx.arrays import Array, largest_divisor
from gpjx.small import ELEMENTWISE, Matrix, Packed
from gpjx.solvers.recurrences import Affine, State, Step, kalman, linear

BUFFER = 12_000
"""XLA fuses a loop into one kernel only while each of its arrays is under 128 kB."""
DEPTH = 64
"""The most steps in a lane."""


@functools.partial(jax.jit, static_argnums=(0, 3))
def _scan(step: Callable[..., Any], carry: Any, inputs: Any, reverse: bool) -> Any:
    return jax.lax.scan(step, carry, inputs, reverse=reverse)


class Sequential:
    """One step after another, in blocks that fit the cache."""

    def __init__(self, n: int, states: int, width: int, unrolled: bool = False) -> None:
        fits = 4096 if unrolled else BUFFER // (states * max(states, width))
        # Arrays a multiple of 4 kB apart share one set of the cache, and a loop over a dozen of
        # them runs three times slower.
        self.block = next(d for d in range(max(fits, 65, 4 * width), 0, -1) if d % 64 and not n % d)
        self.fused = self.block <= fits and states <= ELEMENTWISE

    def _run(self, step: Callable[..., Any], carry: Any, inputs: Any, reverse: bool) -> Any:
        if not self.fused:
            return _scan(step, carry, inputs, reverse)
        # XLA would move constants into the loop, and then abort on the arguments left unused.
        result = _scan(step, *jax.lax.optimization_barrier((carry, inputs)), reverse)
        # Ask XLA for one native loop. Left alone, it may dispatch every operation of every
        # step, which is thirty times slower. The hint changes no result.
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    def filter(self, step: Callable[..., Any], state: State, steps: Step) -> Any:
        return self._run(step, state, steps, False)

    def linear(self, values: list[Matrix], maps: Sequence[Affine], reverse: bool) -> Any:
        return self._run(linear, values, maps, reverse)


class Summary(NamedTuple):
    """A run of filter steps as a function of its unknown entry state x.

    It ends in N(A x + b, C), and its observations have the likelihood exp(ηᵀx − ½ xᵀJx).
    Reference: Särkkä and García-Fernández, IEEE Trans. Automatic Control 66 (2021).
    """

    A: Matrix
    b: Matrix
    C: Matrix
    eta: Matrix
    J: Matrix

    def extended(self, step: Step) -> "Summary":
        (A, _), blind = kalman(State(self.A, self.C), step._replace(z=self.A.row(0) * 0.0))
        (b, C), update = kalman(State(self.b, self.C), step)
        weighted = blind.innovation.T * (step.seen * update.inverse)
        eta, J = self.eta - weighted @ update.innovation, self.J + weighted @ blind.innovation
        return Summary(A, b, C, eta, J.symmetrised())

    def then(self, later: "Summary") -> "Summary":
        W = Packed(jnp.linalg.inv((self.C.eye(self.C.shape[0]) + self.C @ later.J).array))
        forward, backward = later.A @ W, (W @ self.A).T
        return Summary(
            forward @ self.A,
            forward @ (self.b + self.C @ later.eta) + later.b,
            (forward @ self.C @ later.A.T + later.C).symmetrised(),
            backward @ (later.eta - later.J @ self.b) + self.eta,
            (backward @ later.J @ self.A + self.J).symmetrised(),
        )


def _choose(lanes: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(lanes.reshape(-1, *[1] * (b.ndim - 1)), a, b), a, b)


def _prefixes(first: Any, runs: Any, join: Callable[[Any, Any], Any], reverse: bool) -> Any:
    """For each lane, `first` joined with the runs of all earlier lanes, in log₂(lanes) rounds."""
    lanes, sign = len(jax.tree.leaves(runs)[0]), -1 if reverse else 1
    rank = jnp.arange(lanes)[::sign]

    def moved(tree: Any, distance: Array) -> Any:
        return jax.tree.map(lambda a: jnp.roll(a, sign * distance, 0), tree)

    def double(level: Array, joined: Any) -> Any:
        return _choose(rank >= 1 << level, join(moved(joined, 1 << level), joined), joined)

    start = _choose(rank == 0, first, moved(runs, 1))
    return jax.lax.fori_loop(0, (lanes - 1).bit_length(), double, start)


class Lanes:
    """Short runs of steps side by side, so that no loop's length grows with n.

    Each lane is summarised as a function of its entry state, the summaries are joined, and
    each lane then runs again from its true entry state.
    """

    def __init__(self, n: int, states: int, width: int, unrolled: bool = False) -> None:
        fits = max(2**26 // (states * (states + width)), 64)
        self.block = n // next(k for k in range(-(-n // fits), n + 1) if n % k == 0)
        self.depth = largest_divisor(self.block, min(DEPTH, math.isqrt(self.block)))

    def _split(self, tree: Any) -> Any:
        return jax.tree.map(lambda a: a.reshape(-1, self.depth, *a.shape[1:]).swapaxes(0, 1), tree)

    def _run(self, step: Callable[..., Any], entries: Any, inputs: Any, reverse: bool) -> Any:
        exits, outputs = _scan(step, entries, inputs, reverse)
        joined = jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(-1, *a.shape[2:]), outputs)
        return jax.tree.map(lambda a: a[0 if reverse else -1], exits), joined

    def _fill(self, matrices: Sequence[Matrix]) -> list[Matrix]:
        return [matrix.filled((self.block // self.depth,)) for matrix in matrices]

    def _like(self, model: Matrix, packed: Packed) -> Matrix:
        matrix = model.from_entries(packed.entries((self.block // self.depth,)))
        return matrix.symmetrised() if model.symmetric else matrix

    def filter(self, step: Callable[..., Any], state: State, steps: Step) -> Any:
        steps, (mean, P) = self._split(steps), state
        identity, zero = P.eye(P.shape[0]), (P * 0.0).symmetrised()
        first = Summary(*self._fill([P * 0.0, mean, P, mean * 0.0, zero]))
        empty = Summary(*self._fill([identity, mean * 0.0, zero, mean * 0.0, zero]))
        # The first lane's entry is known. It has a step of length zero, which σ = 0 could not bear.
        empty = _choose(jnp.arange(self.block // self.depth) == 0, first, empty)
        runs, _ = jax.lax.scan(lambda run, each: (run.extended(each), None), empty, steps)
        first, runs = (Summary(*map(Packed.convert, each)) for each in (first, runs))
        entry = _prefixes(first, runs, Summary.then, False)
        return self._run(
            step, State(self._like(mean, entry.b), self._like(P, entry.C)), steps, False
        )

    def linear(self, values: list[Matrix], maps: Sequence[Affine], reverse: bool) -> Any:
        maps = self._split(maps)

        def join(earlier: Sequence[Affine], later: Sequence[Affine]) -> list[Affine]:
            return [a.then(b) for a, b in zip(earlier, later)]

        def pack(each: Sequence[Any]) -> list[Affine]:
            return [Affine(*map(Packed.convert, pair)) for pair in each]

        empty = [
            Affine(*self._fill([X.eye(X.shape[0]), jax.tree.map(jnp.zeros_like, X)]))
            for X in values
        ]
        runs, _ = jax.lax.scan(
            lambda run, step: (join(run, step), None), empty, maps, reverse=reverse
        )
        first = pack([(X.eye(X.shape[0]) * 0.0, X) for X in values])
        entries = _prefixes(first, pack(runs), join, reverse)
        return self._run(
            linear, [self._like(X, e.offset) for X, e in zip(values, entries)], maps, reverse
        )


class Sharded(Lanes):
    """All lanes at once. Each stays on the device that has its rows; only summaries move."""

    def __init__(self, n: int, *_: Any) -> None:
        self.block, self.depth = n, DEPTH


SCHEDULES: dict[str, Any] = {"sequential": Sequential, "lanes": Lanes, "sharded": Sharded}
