"""A kernel's independent blocks as one Markov process."""

import itertools

from gpjx.core.types import Array, Numbers, Scalar
from gpjx.kernels.base import Kernel
from gpjx.kernels.markov import Transition
from gpjx.linalg.unrolled import Unrolled


class Dynamics:
    """The blocks of a kernel, joined in a basis whose first state is their sum, the curve.

    The curve takes the place of the block that grows fastest, so that observing it subtracts no
    large variance from another. With `lower`, each block also holds its integral from there.
    """

    def __init__(self, kernel: Kernel, lower: Scalar | None = None) -> None:
        self.lower = lower
        fastest_first = sorted(enumerate(kernel.terms), key=lambda pair: -pair[1].null_degree)
        owned = [
            (i, block) for i, term in fastest_first for block in term.blocks(lower is not None)
        ]
        self.term_of_block = [i for i, _ in owned]
        self.blocks = [block for _, block in owned]

        self.ends = list(itertools.accumulate(block.size for block in self.blocks))
        self.size = self.ends[-1]
        later_starts = self.ends[:-1]
        others = Unrolled.of(self.size, self.size, lambda i, j: float(i == 0 and j in later_starts))
        self.into = Unrolled.eye(self.size) + others
        self.back = Unrolled.eye(self.size) - others

    @property
    def holds_curvature(self) -> bool:
        return any(block.holds_curvature for block in self.blocks)

    def initial(self, t: Scalar) -> Unrolled:
        """The covariance of the state at the first time."""
        return self._covariance([block.initial(t) for block in self.blocks], self._gate(0.0))

    def step(self, s: Array, t: Array) -> Transition:
        transitions = [block.step(s, t) for block in self.blocks]
        gate = self._gate(1.0 if self.lower is None else (s >= self.lower).astype(float))
        A = gate @ Unrolled.block_diagonal([each.A for each in transitions])
        Q = self._covariance([each.Q for each in transitions], gate)
        return Transition(self.into @ A @ self.back, Q)

    def _gate(self, is_open: Numbers) -> Unrolled:
        """The diagonal matrix that holds any integrals at zero where `is_open` is 0."""
        integrals = [] if self.lower is None else [end - 1 for end in self.ends]

        def entry(i: int, j: int) -> Numbers:
            return is_open if i == j and i in integrals else float(i == j)

        return Unrolled.of(self.size, self.size, entry)

    def _covariance(self, blocks: list[Unrolled], gate: Unrolled) -> Unrolled:
        gated = gate @ Unrolled.block_diagonal(blocks) @ gate
        return (self.into @ gated @ self.into.T).symmetrised()

    def readout(self, wanted: Array) -> Unrolled:
        """The row that reads Σ wanted[i, k] · (derivative k of term i), or the terms' integrals."""
        entries: list[Numbers] = []
        for term, block in zip(self.term_of_block, self.blocks):
            derivative = Unrolled.eye(block.size).row(0 if self.lower is None else -1)
            total = derivative * 0.0
            for weight in wanted[term]:
                total = total + derivative * weight
                derivative = derivative @ block.drift
            entries += total.rows[0]
        return Unrolled([entries]) @ self.back
