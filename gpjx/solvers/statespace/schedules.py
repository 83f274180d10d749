"""How a recurrence runs over a block of steps, and the way that suits a CPU: in turn."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from gpjx.linalg.packed import ELEMENTWISE
from gpjx.linalg.small import Matrix
from gpjx.solvers.statespace.recurrences import Affine, State, Step, linear

Carry = TypeVar("Carry")
Input = TypeVar("Input")
Output = TypeVar("Output")
Recurrence: TypeAlias = Callable[[Carry, Input], tuple[Carry, Output]]

LONGEST_ARRAY = 12_000
"""In floats. XLA fuses a loop into one kernel only while each of its arrays is under 128 kB."""
LONGEST_UNROLLED_BLOCK = 4096
"""With each entry an array of its own, this many steps still keep them all in the cache."""
SHORTEST_BLOCK = 65
"""Every padded length is a multiple of it."""
CACHE_STRIDE = 64
"""Arrays a multiple of 4 kB apart share one set of the cache, and run three times slower."""


@functools.partial(jax.jit, static_argnames=("step", "reverse"))
def scan(
    step: Recurrence[Carry, Input, Output], carry: Carry, inputs: Input, reverse: bool
) -> tuple[Carry, Output]:
    return jax.lax.scan(step, carry, inputs, reverse=reverse)


class Schedule(abc.ABC):
    """A way to run recurrences over n rows, a block at a time.

    Args:
        n: The padded number of rows.
        states: The size of the state.
        width: The columns of the state's mean.
        is_unrolled: Whether the matrices are `Unrolled`.
    """

    block: int
    """The steps in a block. It divides n."""

    @abc.abstractmethod
    def __init__(self, n: int, states: int, width: int, is_unrolled: bool = False) -> None: ...

    @abc.abstractmethod
    def filter(
        self, step: Recurrence[State, Step, Output], state: State, steps: Step
    ) -> tuple[State, Output]:
        """Scan a Kalman step over a block."""

    @abc.abstractmethod
    def linear(
        self, values: list[Matrix], maps: Sequence[Affine], reverse: bool
    ) -> tuple[list[Matrix], list[Matrix]]:
        """Scan linear recurrences over a block: their last values, and those before each step."""


class Sequential(Schedule):
    """One step after another, in blocks that fit the cache."""

    def __init__(self, n: int, states: int, width: int, is_unrolled: bool = False) -> None:
        largest_matrix = states * max(states, width)
        fits = LONGEST_UNROLLED_BLOCK if is_unrolled else LONGEST_ARRAY // largest_matrix
        # A block must also be well longer than the triangle that it is reduced to.
        lengths = range(max(fits, SHORTEST_BLOCK, 4 * width), 0, -1)
        self.block = next(length for length in lengths if length % CACHE_STRIDE and not n % length)
        self.is_fused = self.block <= fits and states <= ELEMENTWISE

    def _run(
        self, step: Recurrence[Carry, Input, Output], carry: Carry, inputs: Input, reverse: bool
    ) -> tuple[Carry, Output]:
        if not self.is_fused:
            return scan(step, carry, inputs, reverse)
        # XLA would move constants into the loop, and then abort on the arguments left unused.
        carry, inputs = jax.lax.optimization_barrier((carry, inputs))
        result = scan(step, carry, inputs, reverse)
        # Ask XLA for one native loop. Left alone, it may dispatch every operation of every
        # step, which is thirty times slower. The hint changes no result.
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    def filter(
        self, step: Recurrence[State, Step, Output], state: State, steps: Step
    ) -> tuple[State, Output]:
        return self._run(step, state, steps, reverse=False)

    def linear(
        self, values: list[Matrix], maps: Sequence[Affine], reverse: bool
    ) -> tuple[list[Matrix], list[Matrix]]:
        return self._run(linear, values, maps, reverse)
