"""A Gaussian over points that is held as a Markov chain, so that a draw costs O(m)."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import host, is_compiling, is_traced
from gpjx.core.memory import require_room_for_draws
from gpjx.core.pytree import Pytree, static
from gpjx.core.sizes import ceiling_division, pad, round_up, size_class
from gpjx.core.threads import in_threads
from gpjx.core.types import Array
from gpjx.distributions.deviates import fast_normal
from gpjx.kernels.base import Kernel
from gpjx.linalg.packed import Packed
from gpjx.linalg.small import Matrix, correlate
from gpjx.linalg.unrolled import Unrolled
from gpjx.solvers.statespace.dynamics import Dynamics
from gpjx.solvers.statespace.recurrences import Affine
from gpjx.solvers.statespace.schedules import Schedule

GROUP = 16
"""Draws that are made in one pass. Any number of draws shares the compilation for this many."""


class Chain(Pytree):
    """The values h·x[i] of the states x[i] = A[i] x[i − 1] + N(0, Q[i]), which start from zero."""

    A: Packed
    Q: Packed
    h: Packed
    schedule: type[Schedule] = static()

    @classmethod
    def prior(cls, kernel: Kernel, t: Array, schedule: type[Schedule]) -> Self:
        """A kernel's process at sorted times, and then at some padding."""
        return _prior(kernel, pad(t, size_class(len(t))), schedule)

    @property
    def length(self) -> int:
        return len(self.A.array)

    def sample(self, key: Array, count: int) -> Array:
        """Joint draws, with shape (count, length)."""
        require_room_for_draws(count * self.length // 2)  # There is only the result, and its parts.
        width = 1 if count == 1 else GROUP
        groups = np.arange(ceiling_division(count, width))
        draw = functools.partial(_sample, self, key, width)
        if is_traced(self, key) or is_compiling():
            return jax.lax.map(draw, groups).reshape(-1, self.length)[:count]
        return np.concatenate(in_threads(lambda group: host(draw(group)), groups))[:count]

    @jax.jit
    def covariance(self) -> jax.Array:
        """Shape (length, length)."""
        states, _ = self.A.shape

        def advance(
            carry: tuple[Matrix, Packed], step: tuple[Packed, Packed, jax.Array]
        ) -> tuple[tuple[Matrix, Packed], jax.Array]:
            P, cross = carry  # Column j of `cross` is Cov(x[i], h·x[j]).
            A, Q, i = step
            P = Affine(A, Q)(P)
            cross = (A @ cross).where(jnp.arange(self.length) == i, Packed.convert(P) @ self.h.T)
            return (P, cross), (self.h @ cross).array[0]

        no_variance: Matrix = Packed(jnp.zeros((states, states)), symmetric=True)
        start = (no_variance, Packed(jnp.zeros((states, self.length))))
        _, lower = jax.lax.scan(advance, start, (self.A, self.Q, jnp.arange(self.length)))
        return lower + jnp.tril(lower, -1).T


@functools.partial(jax.jit, static_argnames="schedule")
def _prior(kernel: Kernel, t: jax.Array, schedule: type[Schedule]) -> Chain:
    dynamics = Dynamics(kernel)
    transition = dynamics.step(jnp.append(t[:1], t[:-1]), t)
    Q = Packed.convert(transition.Q).filled(t.shape).array
    return Chain(
        A=Packed.convert(transition.A).filled(t.shape),
        Q=Packed(Q.at[0].set(dynamics.initial(t[0]).entries()), symmetric=True),
        h=Packed.convert(Unrolled.eye(dynamics.size).row(0)),
        schedule=schedule,
    )


@functools.partial(jax.jit, static_argnames="width")
def _sample(chain: Chain, key: Array, width: int, group: int) -> jax.Array:
    """Group number `group` of `width` draws."""
    states, _ = chain.A.shape
    schedule = chain.schedule(chain.length, states, width)

    def advance(
        state: list[Matrix], block: tuple[Packed, Packed, jax.Array]
    ) -> tuple[list[Matrix], jax.Array]:
        A, Q, own_key = block
        count = states * schedule.block * width
        # Fused into what follows, the generator takes seconds to compile.
        normals = jax.lax.optimization_barrier(fast_normal(own_key, round_up(count, 2)))
        noise = correlate(Q, normals[:count].reshape(states, schedule.block, width))
        step = Affine(A, Packed(noise.swapaxes(0, 1)))
        state, (before,) = schedule.linear(state, [step], reverse=False)
        return state, (chain.h @ Packed.convert(step(before))).array[:, 0]

    def in_blocks(matrices: jax.Array) -> jax.Array:
        return matrices.reshape(-1, schedule.block, states, states)

    A, Q = jax.tree.map(in_blocks, (chain.A, chain.Q))
    keys = jax.random.split(jax.random.fold_in(key, group), chain.length // schedule.block)
    at_zero: list[Matrix] = [Packed(jnp.zeros((states, width)))]
    _, values = jax.lax.scan(advance, at_zero, (A, Q, keys))
    return values.reshape(chain.length, width).T
