"""The state-space form of a kernel: dx = F x dt + noise, with f the first state.

Reference: Särkkä and Solin, Applied Stochastic Differential Equations (2019), chapters 6 and 12.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gpjx.arrays import Array
from gpjx.small import Packed, Unrolled


class Block(NamedTuple):
    """One Markov process. A kernel is a sum of independent blocks."""

    initial: Callable[[Array], Unrolled]
    """The covariance of the state at a time t."""
    step: Callable[[Array, Array], tuple[Unrolled, Unrolled]]
    """(A, Q) with x(t) = A x(s) + N(0, Q), for consecutive steps from s to t."""
    drift: Unrolled
    """F. Row 0 of its k-th power reads the k-th derivative from the state."""
    rate: Array = 0.0
    """A bound on the size of F's eigenvalues."""


def shift(powers: Sequence[int], step: Array) -> Unrolled:
    """The transition of a chain whose state j is the `powers[j]`-fold integral of its last."""

    def entry(i: int, j: int) -> Array:
        power = powers[i] - powers[j]
        return float(power == 0) if power <= 0 else monomial(step, power)

    return Unrolled.of(len(powers), len(powers), entry)


def monomial(x: Array, power: int) -> Array:
    """x^power / power!."""
    return x if power == 1 else x**power * (1 / math.factorial(power))


def integrators(powers: Sequence[int]) -> Unrolled:
    """The drift of that chain."""
    return Unrolled.of(len(powers), len(powers), lambda i, j: float(powers[i] == powers[j] + 1))


def product(a: Block, b: Block) -> Block:
    """The block whose kernel is the product of two stationary blocks' kernels."""

    def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
        (A, Q), (B, R) = a.step(s, t), b.step(s, t)
        return A.kron(B), Q.kron(b.initial(0.0)) + (a.initial(0.0) - Q).kron(R)

    F, G = a.drift, b.drift
    drift = F.kron(G.eye(G.shape[0])) + F.eye(F.shape[0]).kron(G)
    return Block(lambda t: a.initial(t).kron(b.initial(t)), step, drift, a.rate + b.rate)


def with_integral(block: Block, terms: int = 20) -> Block:
    """Append the state ∫ f to a stationary block.

    Its row of (A, Q) comes from a Taylor series on a short step, which is then doubled. Unlike
    the closed forms, that subtracts no nearly equal numbers.
    """
    size, zero = block.drift.shape[0], Unrolled([[0.0]])

    def initial(t: Array) -> Unrolled:
        return Unrolled.diagonal([block.initial(t), zero])

    drift = Unrolled.diagonal([block.drift, zero])
    drift += Unrolled.of(size + 1, size + 1, lambda i, j: float((i, j) == (size, 0)))

    def step(s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
        longest = jnp.max(t - s) + 1e-300
        doublings = jnp.ceil(jnp.log2(jnp.maximum(4 * block.rate * longest, 1.0)))
        unit = longest / 2**doublings
        flow = Unrolled.diagonal([block.drift @ block.initial(0.0), zero]).entries() * unit
        F = drift.entries() * unit

        def next_terms(pair: Array, k: Array) -> tuple[Array, Array]:
            A, Q = pair
            return jnp.stack([F @ A / k, (F @ Q + Q @ F.T) / (k + 1)]), pair

        first = jnp.stack([jnp.eye(size + 1), -flow - flow.T])
        series = jax.lax.scan(next_terms, first, jnp.arange(1.0, terms + 1))[1]
        h = (t - s) / longest
        sums = jnp.tensordot(jnp.vander(h, terms, increasing=True), series, 1)
        short = Packed(sums[:, 0]), Packed(sums[:, 1]) * h

        def double(_: Array, pair: tuple[Packed, Packed]) -> tuple[Packed, Packed]:
            A, Q = pair
            return A @ A, A @ Q @ A.T + Q

        long = jax.lax.fori_loop(0, doublings.astype(int), double, short)

        def bordered(exact: Unrolled, full: Packed) -> Unrolled:
            return Unrolled.of(*full.shape, lambda i, j: (full if size in (i, j) else exact)[i, j])

        A, Q = map(bordered, block.step(s, t), long)
        return A, Q

    return Block(initial, step, drift, block.rate)
