"""Add the integral of the curve to the state of a stationary block."""

import jax
import jax.numpy as jnp

from gpjx.core.types import Array, Scalar
from gpjx.kernels.markov import Block, Transition
from gpjx.linalg.packed import Packed
from gpjx.linalg.unrolled import Unrolled

SHORT = 0.25
"""The series is summed over steps of at most this many of the block's time constants."""
TERMS = 20
"""On such a step, later terms are below rounding error."""
TINY = 1e-300
"""Keeps the longest step from being zero."""

ZERO = Unrolled([[0.0]])


def with_integral(block: Block) -> Block:
    """The block with ∫ f as its last state.

    That state's rows of A and Q come from a Taylor series on a short step, which is then
    doubled. Unlike the closed forms, this subtracts no nearly equal numbers.
    """
    last = block.size
    accumulation = Unrolled.of(last + 1, last + 1, lambda i, j: float((i, j) == (last, 0)))
    drift = Unrolled.block_diagonal([block.drift, ZERO]) + accumulation

    def initial(t: Scalar) -> Unrolled:
        return Unrolled.block_diagonal([block.initial(t), ZERO])

    def bordered(exact: Unrolled, summed: Packed) -> Unrolled:
        """The block's own matrix, with the last row and column of the summed one."""
        return Unrolled.of(*summed.shape, lambda i, j: (summed if last in (i, j) else exact)[i, j])

    def step(s: Array, t: Array) -> Transition:
        A, Q = _by_series(block, drift, t - s)
        exact = block.step(s, t)
        return Transition(bordered(exact.A, A), bordered(exact.Q, Q))

    return block._replace(initial=initial, step=step, drift=drift)


def _by_series(block: Block, drift: Unrolled, steps: Array) -> tuple[Packed, Packed]:
    """A and Q of the larger state, whose drift is given."""
    longest = jnp.max(steps) + TINY
    doublings = jnp.ceil(jnp.log2(jnp.maximum(block.rate * longest / SHORT, 1.0)))
    unit = longest / 2**doublings
    F = drift.entries() * unit
    # The noise has the density −(F P + P Fᵀ), which keeps the covariance at P.
    flow = Unrolled.block_diagonal([block.drift @ block.initial(0.0), ZERO]).entries() * unit

    def next_terms(terms: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
        A, Q = terms
        return jnp.stack([F @ A / k, (F @ Q + Q @ F.T) / (k + 1)]), terms

    def double(_: int, half: tuple[Packed, Packed]) -> tuple[Packed, Packed]:
        A, Q = half
        return A @ A, A @ Q @ A.T + Q

    first_terms = jnp.stack([jnp.eye(len(F)), -flow - flow.T])
    _, series = jax.lax.scan(next_terms, first_terms, jnp.arange(1.0, TERMS + 1))
    fractions = steps / longest
    sums = jnp.tensordot(jnp.vander(fractions, TERMS, increasing=True), series, 1)
    short = (Packed(sums[:, 0]), Packed(sums[:, 1]) * fractions)
    return jax.lax.fori_loop(0, doublings.astype(int), double, short)
