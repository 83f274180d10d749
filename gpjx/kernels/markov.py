"""The state-space form of a kernel: dx = F x dt + noise, with the curve f as the first state.

Reference: Särkkä and Solin, Applied Stochastic Differential Equations (2019), chapters 6 and 12.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpjx.core.types import Array, Numbers, Scalar
from gpjx.linalg.unrolled import Unrolled


class Transition(NamedTuple):
    """x(t) = A x(s) + N(0, Q)."""

    A: Unrolled
    Q: Unrolled


class Block(NamedTuple):
    """One Markov process. A kernel's process is the sum of its blocks' first states.

    The covariances are whole: unlike `unit_covariance`, they include τ².

    Attributes:
        initial: Gives the covariance of the state at a time.
        step: Gives the transitions for consecutive steps from s to t, which are arrays. Q must
            not cancel at short steps.
        drift: F. Row 0 of its k-th power reads the k-th derivative from the state.
        rate: A bound on the size of F's eigenvalues.
        holds_curvature: Whether a state is the second derivative, for which the filter takes a
            safer update.
    """

    initial: Callable[[Scalar], Unrolled]
    step: Callable[[Array, Array], Transition]
    drift: Unrolled
    rate: Scalar = 0.0
    holds_curvature: bool = False

    @property
    def size(self) -> int:
        return self.drift.shape[0]


def product(a: Block, b: Block) -> Block:
    """The block whose kernel is the product of two stationary blocks' kernels."""

    def initial(t: Scalar) -> Unrolled:
        return a.initial(t).kron(b.initial(t))

    def step(s: Array, t: Array) -> Transition:
        first = a.step(s, t)
        second = b.step(s, t)
        # P⊗P′ − (P − Q)⊗(P′ − Q′), in a form that does not cancel when Q and Q′ are small.
        Q = first.Q.kron(b.initial(0.0)) + (a.initial(0.0) - first.Q).kron(second.Q)
        return Transition(first.A.kron(second.A), Q)

    drift = a.drift.kron(Unrolled.eye(b.size)) + Unrolled.eye(a.size).kron(b.drift)
    return Block(initial, step, drift, a.rate + b.rate, a.holds_curvature or b.holds_curvature)


# A chain of integrators has states that are each the integral of the next. It is described by
# `depths`: state i is the `depths[i]`-fold integral of the roughest state.


def chain_depths(order: int, integral: bool = False) -> list[int]:
    """The depths of the states f, f′, … up to derivative `order` and, on request, then ∫ f."""
    depths = list(range(order, -1, -1))
    return [*depths, order + 1] if integral else depths


def taylor_term(x: Numbers, power: int) -> Numbers:
    """x^power / power!."""
    return x if power == 1 else x**power * (1 / math.factorial(power))


def chain_shift(depths: Sequence[int], step: Numbers) -> Unrolled:
    """A for a chain of integrators: the Taylor series of each state."""

    def entry(i: int, j: int) -> Numbers:
        power = depths[i] - depths[j]
        return taylor_term(step, power) if power > 0 else float(power == 0)

    return Unrolled.of(len(depths), len(depths), entry)


def chain_drift(depths: Sequence[int]) -> Unrolled:
    """F for a chain of integrators."""
    return Unrolled.of(len(depths), len(depths), lambda i, j: float(depths[i] == depths[j] + 1))
