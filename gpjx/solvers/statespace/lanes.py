"""The schedules for a GPU or a mesh: short runs of steps side by side.

Each lane is summarised as a function of its entry state, the summaries are joined in logarithmic
depth, and each lane then runs again from its true entry state. No loop's length grows with n.

Reference: Särkkä and García-Fernández, IEEE Transactions on Automatic Control 66 (2021).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from gpjx.core.sizes import ceiling_division, largest_divisor
from gpjx.linalg.packed import Packed
from gpjx.linalg.small import Matrix
from gpjx.solvers.statespace.recurrences import Affine, State, Step, kalman, linear
from gpjx.solvers.statespace.schedules import Carry, Input, Output, Recurrence, Schedule, scan

Tree = TypeVar("Tree")

DEPTH = 64
"""The most steps in a lane."""
BLOCK_VALUES = 2**26
"""The most floats in a block's matrices, which bounds the temporaries on a GPU."""


class Summary(NamedTuple):
    """A run of filter steps as a function of its unknown entry state x.

    It ends in N(A x + b, C), and its observations have the likelihood exp(ηᵀx − ½ xᵀJx).
    """

    A: Matrix
    b: Matrix
    C: Matrix
    eta: Matrix
    J: Matrix

    def extended(self, step: Step) -> "Summary":
        """With one more step. A is filtered as a mean whose observations are zero."""
        by_entry, blind = kalman(State(self.A, self.C), step._replace(z=self.A.row(0) * 0.0))
        state, update = kalman(State(self.b, self.C), step)
        weighted = blind.innovation.value.T * (step.present * update.innovation.precision)
        return Summary(
            A=by_entry.mean,
            b=state.mean,
            C=state.covariance,
            eta=self.eta - weighted @ update.innovation.value,
            J=(self.J + weighted @ blind.innovation.value).symmetrised(),
        )

    def then(self, later: "Summary") -> "Summary":
        """This run followed by a later one. Both are packed."""
        coupling = Packed.convert(self.C.eye(self.C.shape[0]) + self.C @ later.J)
        W: Matrix = Packed(jnp.linalg.inv(coupling.array))
        forward = later.A @ W
        backward = (W @ self.A).T
        return Summary(
            A=forward @ self.A,
            b=forward @ (self.b + self.C @ later.eta) + later.b,
            C=(forward @ self.C @ later.A.T + later.C).symmetrised(),
            eta=backward @ (later.eta - later.J @ self.b) + self.eta,
            J=(backward @ later.J @ self.A + self.J).symmetrised(),
        )


def _where(lanes: jax.Array, chosen: Tree, others: Tree) -> Tree:
    """`chosen` in some lanes, and `others` in the rest."""

    def select(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(lanes, range(1, b.ndim)), a, b)

    return jax.tree.map(select, chosen, others)


def _matrixwise(function: Callable[[Matrix], Matrix], tree: Tree) -> Tree:
    return jax.tree.map(function, tree, is_leaf=lambda node: isinstance(node, Matrix))


def _prefixes(first: Tree, runs: Tree, join: Callable[[Tree, Tree], Tree], reverse: bool) -> Tree:
    """For each lane, `first` joined with the runs of all earlier lanes, in log₂(lanes) rounds."""
    first, runs = _matrixwise(Packed.convert, (first, runs))
    lanes = len(jax.tree.leaves(runs)[0])
    sign = -1 if reverse else 1
    rank = jnp.arange(lanes)[::sign]

    def from_earlier(tree: Tree, distance: int | jax.Array) -> Tree:
        return jax.tree.map(lambda leaf: jnp.roll(leaf, sign * distance, 0), tree)

    def double(level: jax.Array, joined: Tree) -> Tree:
        distance = 1 << level
        return _where(rank >= distance, join(from_earlier(joined, distance), joined), joined)

    start = _where(rank == 0, first, from_earlier(runs, 1))
    return jax.lax.fori_loop(0, (lanes - 1).bit_length(), double, start)


def _join_maps(earlier: Sequence[Affine], later: Sequence[Affine]) -> list[Affine]:
    return [a.then(b) for a, b in zip(earlier, later)]


class Lanes(Schedule):
    """Lanes of up to `DEPTH` steps, in blocks as large as memory allows."""

    def __init__(self, n: int, states: int, width: int, is_unrolled: bool = False) -> None:
        fits = max(BLOCK_VALUES // (states * (states + width)), DEPTH)
        blocks = next(k for k in range(ceiling_division(n, fits), n + 1) if n % k == 0)
        self.block = n // blocks
        self.depth = largest_divisor(self.block, min(DEPTH, math.isqrt(self.block)))

    @property
    def lanes(self) -> int:
        return self.block // self.depth

    def _split(self, tree: Tree) -> Tree:
        """From shape (block, ...) to (depth, lanes, ...)."""

        def split(leaf: jax.Array) -> jax.Array:
            return leaf.reshape(self.lanes, self.depth, *leaf.shape[1:]).swapaxes(0, 1)

        return jax.tree.map(split, tree)

    def _in_each_lane(self, tree: Tree) -> Tree:
        return _matrixwise(lambda matrix: matrix.filled((self.lanes,)), tree)

    def _like(self, model: Matrix, packed: Matrix) -> Matrix:
        """A packed matrix in the form of `model`."""
        matrix = model.from_entries(packed.entries((self.lanes,)))
        return matrix.symmetrised() if model.symmetric else matrix

    def _run(
        self, step: Recurrence[Carry, Input, Output], entries: Carry, inputs: Input, reverse: bool
    ) -> tuple[Carry, Output]:
        """Run each lane from its entry, and give what one long scan would."""

        def in_order(leaf: jax.Array) -> jax.Array:
            return leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:])

        exits, outputs = scan(step, entries, inputs, reverse)
        last = 0 if reverse else -1
        return jax.tree.map(lambda leaf: leaf[last], exits), jax.tree.map(in_order, outputs)

    def filter(
        self, step: Recurrence[State, Step, Output], state: State, steps: Step
    ) -> tuple[State, Output]:
        steps = self._split(steps)
        mean, P = state
        no_mean = mean * 0.0
        no_spread = (P * 0.0).symmetrised()
        known = Summary(A=P * 0.0, b=mean, C=P, eta=no_mean, J=no_spread)
        unknown = Summary(A=P.eye(P.shape[0]), b=no_mean, C=no_spread, eta=no_mean, J=no_spread)
        known, unknown = self._in_each_lane((known, unknown))

        # The first lane's entry is known. It has a step of length zero, which σ = 0 could not bear.
        starts = _where(jnp.arange(self.lanes) == 0, known, unknown)
        runs, _ = jax.lax.scan(lambda run, each: (run.extended(each), None), starts, steps)
        before = _prefixes(known, runs, Summary.then, reverse=False)
        entries = State(self._like(mean, before.b), self._like(P, before.C))
        return self._run(step, entries, steps, reverse=False)

    def linear(
        self, values: list[Matrix], maps: Sequence[Affine], reverse: bool
    ) -> tuple[list[Matrix], list[Matrix]]:
        maps = self._split(maps)
        known = [Affine(X.eye(X.shape[0]) * 0.0, X) for X in values]
        identities = [Affine(X.eye(X.shape[0]), jax.tree.map(jnp.zeros_like, X)) for X in values]

        def extend(run: list[Affine], step: Sequence[Affine]) -> tuple[list[Affine], None]:
            return _join_maps(run, step), None

        runs, _ = jax.lax.scan(extend, self._in_each_lane(identities), maps, reverse=reverse)
        before = _prefixes(known, runs, _join_maps, reverse)
        entries = [self._like(X, each.offset) for X, each in zip(values, before)]
        return self._run(linear, entries, maps, reverse)


class Sharded(Lanes):
    """All lanes at once. Each stays on the device that has its rows; only summaries move."""

    def __init__(self, n: int, states: int, width: int, is_unrolled: bool = False) -> None:
        self.block = n
        self.depth = DEPTH
