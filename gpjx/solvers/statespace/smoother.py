"""The maps that carry what later rows say back across each row of a filtered block.

The adjoint r and its variance N need no inverse, and give means and gradients. Variances come
from the Rauch–Tung–Striebel recurrence instead, because P − PNP cancels in a long gap.
"""

import numpy as np

from gpjx.core.types import Numbers
from gpjx.linalg.small import Matrix, divide
from gpjx.solvers.statespace.recurrences import Affine, Step, Update, predict


class Smoother:
    """The backward steps of one block, given its forward steps and what the filter saw."""

    def __init__(self, steps: Step, update: Update) -> None:
        self.steps = steps
        self.before = update.before
        self.innovation = update.innovation.value
        self.precision = steps.present * update.innovation.precision
        self.predicted = predict(self.before.covariance, steps)
        self.gain = self.predicted.column(0) * self.precision

        size, _ = self.predicted.shape
        self.identity = self.predicted.eye(size)
        self.first = self.identity.column(0)
        # L = I − gain e₀ᵀ. Its first entry is a ratio, which as a difference would cancel.
        is_first = np.arange(size) == 0
        noise_share = self.identity * (steps.noise * update.innovation.precision)
        L = (self.identity - self.gain @ self.first.T).where(
            np.outer(is_first, is_first), noise_share
        )
        weighted = self.first * self.precision
        self.r_across_row = Affine(L.T, weighted @ self.innovation)
        self.N_across_row = Affine(L.T, (weighted @ self.first.T).symmetrised())

    def r_map(self) -> Affine:
        """r, back across a row's observation and then its transition."""
        A = self.steps.A
        return Affine(A.T @ self.r_across_row.M, A.T @ self.r_across_row.offset)

    def N_map(self) -> Affine:
        """The same for N. Only the first row of its offset is not zero."""
        A = self.steps.A
        M, offset = self.N_across_row
        return Affine(A.T @ M, (A.T @ self.first @ (offset.row(0) @ A)).symmetrised())

    def covariance_map(self) -> Affine:
        """The smoothed covariance at the previous row, from that at this one, in Joseph's form."""
        A = self.steps.A
        P = self.before.covariance
        G = divide(P @ A.T, self.predicted)
        rest = self.identity - G @ A
        return Affine(G, (rest @ P @ rest.T + G @ self.steps.Q @ G.T).symmetrised())

    def solved(self, r: Matrix) -> Matrix:
        """Each row of V⁻¹Z."""
        return self.innovation * self.precision - self.gain.T @ r

    def inverse_diagonal(self, N: Matrix) -> Numbers:
        """Each diagonal entry of V⁻¹."""
        return self.precision + (self.gain.T @ N @ self.gain)[0, 0]
