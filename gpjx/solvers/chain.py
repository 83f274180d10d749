"""A kernel as one Markov chain, and Gaussians over points that are held as such a chain."""

import functools
import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.arrays import Array, host, in_threads, is_traced, pad, size_class
from gpjx.kernels import Kernel
from gpjx.paths import deviates
from gpjx.pytree import Pytree, static
from gpjx.small import Packed, Unrolled, correlate
from gpjx.solvers.recurrences import Affine
from gpjx.solvers.schedules import SCHEDULES


class Dynamics:
    """The blocks of a kernel, joined in a basis whose first state is their sum, the curve.

    The curve takes the place of the block that grows fastest, so that observing it subtracts no
    large variance from another. With `lower`, each block also holds its integral from there.
    """

    def __init__(self, kernel: Kernel, lower: Array = None) -> None:
        terms = sorted(enumerate(kernel.terms), key=lambda pair: -pair[1]._degree)
        self.blocks = [(i, b) for i, term in terms for b in term._blocks(lower is not None)]
        sizes = (block.drift.shape[0] for _, block in self.blocks)
        *self.starts, self.size = itertools.accumulate(sizes, initial=0)
        self.lower = lower
        identity = Unrolled.eye(self.size)
        others = Unrolled.of(*identity.shape, lambda i, j: float(i == 0 < j and j in self.starts))
        self.into, self.back = identity + others, identity - others

    def _covariance(self, blocks: list[Unrolled], gate: Array) -> Unrolled:
        return (self.into @ self._gated(blocks, gate, True) @ self.into.T).symmetrised()

    def _gated(self, blocks: list[Unrolled], gate: Array, both_sides: bool) -> Unrolled:
        """Join blocks, with their integrals held at zero where `gate` is 0."""
        joined = Unrolled.diagonal(blocks)
        if self.lower is None:
            return joined
        ends = [*self.starts[1:], self.size]
        gates = Unrolled.diagonal(
            [Unrolled([[gate if i + 1 in ends else 1.0]]) for i in range(self.size)]
        )
        return gates @ joined @ gates if both_sides else gates @ joined

    def initial(self, t: Array) -> Unrolled:
        return self._covariance([block.initial(t) for _, block in self.blocks], 0.0)

    def step(self, s: Array, t: Array) -> tuple[Unrolled, Unrolled]:
        A, Q = map(list, zip(*(block.step(s, t) for _, block in self.blocks)))
        gate = None if self.lower is None else (s >= self.lower).astype(float)
        return self.into @ self._gated(A, gate, False) @ self.back, self._covariance(Q, gate)

    def readout(self, wanted: Array) -> Unrolled:
        """The row that reads Σ wanted[i, k] · (derivative k of term i), or the terms' integrals."""
        entries: list[Array] = []
        for term, block in self.blocks:
            row = Unrolled.eye(block.drift.shape[0]).row(0 if self.lower is None else -1)
            total = row * 0.0
            for weight in wanted[term]:
                total, row = total + row * weight, row @ block.drift
            entries += total.rows[0]
        return Unrolled([entries]) @ self.back


class Chain(Pytree):
    """Values h·x_i of x_i = A_i x_{i−1} + N(0, Q_i), which starts from zero."""

    A: Packed
    Q: Packed
    h: Packed
    schedule: str = static()

    @classmethod
    def prior(cls, kernel: Kernel, t: Array, schedule: str) -> Self:
        """The process at sorted times."""
        return _prior(kernel, pad(t, size_class(len(t))), schedule)

    def sample(self, key: Array, count: int) -> Array:
        width = 1 if count == 1 else 16
        groups, draw = np.arange(-(-count // width)), functools.partial(_sample, self, key, width)
        if is_traced(self, key, jnp.zeros(())):
            return jax.lax.map(draw, groups).reshape(len(groups) * width, -1)[:count]
        return np.concatenate(in_threads(lambda i: host(draw(i)), groups))[:count]

    @jax.jit
    def covariance(self) -> Array:
        m, size = self.A.array.shape[:2]

        def advance(carry: tuple[Packed, Packed], step: Array) -> tuple[Array, Array]:
            (P, cross), (A, Q, i) = carry, step  # Column j of cross is Cov(x_i, h·x_j).
            P = Affine(A, Q)(P)
            cross = (A @ cross).where(jnp.arange(m) == i, P @ self.h.T)  # type: ignore[arg-type]
            return (P, cross), (self.h @ cross).array[0]

        start = Packed(jnp.zeros((size, size)), True), Packed(jnp.zeros((size, m)))
        lower = jax.lax.scan(advance, start, (self.A, self.Q, jnp.arange(m)))[1]
        return lower + jnp.tril(lower, -1).T


@functools.partial(jax.jit, static_argnums=2)
def _prior(kernel: Kernel, t: Array, schedule: str) -> Chain:
    dynamics = Dynamics(kernel)
    A, Q = (Packed.convert(M).filled(t.shape) for M in dynamics.step(jnp.append(t[:1], t[:-1]), t))
    Q = Packed(Q.array.at[0].set(dynamics.initial(t[0]).entries()), True)
    return Chain(A, Q, Packed.convert(Unrolled.eye(dynamics.size).row(0)), schedule)


@functools.partial(jax.jit, static_argnums=2)
def _sample(chain: Chain, key: Array, width: int, group: Array) -> Array:
    m, size = chain.A.array.shape[:2]
    schedule = SCHEDULES[chain.schedule](m, size, width)
    blocks = jax.tree.map(lambda a: a.reshape(-1, schedule.block, size, size), (chain.A, chain.Q))

    def advance(state: list[Packed], block: Array) -> tuple[list[Packed], Array]:
        (A, Q), key = block
        count = size * schedule.block * width
        # Fused into what follows, the generator takes seconds to compile.
        normals = jax.lax.optimization_barrier(deviates(key, count + count % 2))[:count]
        noise = correlate(Q, normals.reshape(size, schedule.block, width))
        step = Affine(A, Packed(noise.swapaxes(0, 1)))
        state, (before,) = schedule.linear(state, [step], False)
        return state, (chain.h @ step(before)).array[:, 0]

    keys = jax.random.split(jax.random.fold_in(key, group), m // schedule.block)
    values = jax.lax.scan(advance, [Packed(jnp.zeros((size, width)))], (blocks, keys))[1]
    return values.reshape(m, width).T
