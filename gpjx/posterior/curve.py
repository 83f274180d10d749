"""The distribution of the curve given the data, behind the methods that users call."""

import abc
from collections.abc import Iterator
from typing import Self

from gpjx.core.arrays import host
from gpjx.core.pytree import Internal, replace
from gpjx.core.types import Array, Scalar
from gpjx.distributions.multivariate import Multivariate
from gpjx.distributions.pointwise import Pointwise
from gpjx.model.build import Problem
from gpjx.model.data import Precision
from gpjx.posterior.quantities import Quantity


class Curve(Internal, abc.ABC):
    """A posterior process. Its methods take checked quantities, and expect `on_host` first."""

    problem: Problem

    def on_host(self) -> Self:
        """With the problem's concrete arrays in NumPy, where work on them compiles nothing."""
        return replace(self, problem=host(self.problem))

    @abc.abstractmethod
    def pointwise(self, quantity: Quantity, noise: Precision | None = None) -> Pointwise:
        """The quantity at each point or, given the precision of one, a new observation there."""

    @abc.abstractmethod
    def moments(self, quantity: Quantity) -> tuple[Array, Array]:
        """Its mean, and its covariance matrix."""

    @abc.abstractmethod
    def draws(self, quantity: Quantity, key: Array, count: int, batch: int) -> Iterator[Array]:
        """`count` joint draws, at most `batch` at a time. The batches need not be alike."""

    @abc.abstractmethod
    def leave_one_out(self) -> Pointwise:
        """Each y given all the other rows, in the caller's order."""

    @abc.abstractmethod
    def edf(self) -> Scalar:
        """The effective degrees of freedom."""

    @abc.abstractmethod
    def coefficients(self) -> Multivariate:
        """β, in the user's units."""

    @abc.abstractmethod
    def knot_coefficients(self) -> Multivariate:
        """The changes of slope of the one broken-line term."""
