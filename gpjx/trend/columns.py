"""The flat columns H: some monomials in x, and then any covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.pytree import Internal, static
from gpjx.core.types import Array
from gpjx.trend import monomials
from gpjx.trend.monomials import CONSTANT, Monomial


class Basis(NamedTuple):
    """`matrix @ β + shift` are the coefficients of the columns as the user gave them."""

    matrix: Array
    shift: Array


class Trend(Internal):
    """How to build H, in a basis that spans the user's columns and is well conditioned.

    Attributes:
        corner: The monomials are in x − corner. Shape (d,).
        baseline: What is taken off each covariate and, last, off y. It is zero unless there is
            a constant to absorb it.
        monomials: Lowest degree first. With each, they hold every monomial that divides it.
    """

    corner: Array
    baseline: Array
    monomials: tuple[Monomial, ...] = static()

    @property
    def has_constant(self) -> bool:
        return CONSTANT in self.monomials

    @property
    def covariate_count(self) -> int:
        return self.baseline.shape[-1] - 1

    @property
    def width(self) -> int:
        """p, the number of columns."""
        return len(self.monomials) + self.covariate_count

    def polynomials(self, x: Array, orders: Sequence[int] = ()) -> list[Array]:
        """The monomials at points of shape (d, n), or a derivative of them."""
        shifted = x - self.corner[:, None]
        return [monomials.evaluate(monomial, shifted, orders) for monomial in self.monomials]

    def centred(self, measured: Sequence[Array] | Array) -> list[Array]:
        """The covariates, and y if it follows them, less the baseline."""
        return [column - self.baseline[j] for j, column in enumerate(measured)]

    def names(self, x_names: Sequence[str], covariate_names: Sequence[str]) -> list[str]:
        return [
            *(monomials.name(monomial, x_names) for monomial in self.monomials),
            *covariate_names,
        ]

    def own_sizes(self, R: np.ndarray, unit_norm: float) -> np.ndarray:
        """The norm of each column before its baseline was taken off, nearly.

        Judged at that size, a covariate's rounding error is not taken for signal. `R` is the
        triangle of [H, y], and `unit_norm` is the norm of a column of ones.
        """
        sizes = np.linalg.norm(R[:, :-1], axis=0)
        sizes[len(self.monomials) :] += np.abs(self.baseline[:-1]) * unit_norm
        return sizes

    def user_basis(self) -> Basis:
        """The way back to the coefficients of 1, x, x² and the covariates in the user's units."""
        rows = []
        for part in self.monomials:
            polynomial = [
                monomials.coefficient_in(part, whole, self.corner) for whole in self.monomials
            ]
            covariates = -self.baseline[:-1] if part == CONSTANT else np.zeros(self.covariate_count)
            rows.append([*polynomial, *covariates])
        identity = np.eye(self.width)
        matrix = namespace(self).asarray([*rows, *identity[len(rows) :]], float)
        is_first = np.arange(self.width) == 0
        return Basis(matrix.reshape(identity.shape), is_first * self.baseline[-1])
