"""What an optimiser starts from and ends with. Nothing here knows of Gaussian processes."""

import math
import operator
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

Details = TypeVar("Details")

Vector: TypeAlias = tuple[float, ...]
"""A run has few coordinates, and on so few Python's floats are twice as fast as NumPy's arrays.

As tuples they also escape the garbage collector, which counts when thousands of series are fitted.
"""
Coordinates: TypeAlias = tuple[int, ...]

TOLERANCE = 1e-8
"""A change in the loss, in nats, that is not worth another step."""


def vector(values: np.ndarray) -> Vector:
    return tuple(values.tolist())


def dot(a: Vector, b: Vector) -> float:
    return sum(map(operator.mul, a, b))


def times(a: Vector, b: Vector) -> Vector:
    """Entry by entry."""
    return tuple(map(operator.mul, a, b))


def over(a: Vector, b: Vector) -> Vector:
    """Entry by entry."""
    return tuple(map(operator.truediv, a, b))


def without(coordinates: Coordinates, a: Vector) -> Vector:
    """The vector with zeros in those coordinates."""
    if not coordinates:
        return a
    return tuple(0.0 if j in coordinates else entry for j, entry in enumerate(a))


def largest(a: Vector) -> float:
    """The largest absolute entry."""
    return max(map(abs, a))


class Start(NamedTuple):
    """Where a run begins, and the box that it stays in."""

    x: Vector
    low: Vector
    high: Vector
    units: Vector
    """A step of typical size in each coordinate."""
    is_protected: bool = False
    """Whether it goes on even when it has stalled behind a rival."""

    def clip(self, x: Iterable[float]) -> Vector:
        """The nearest point in the box."""
        return tuple(map(min, map(max, x, self.low), self.high))

    def blocked(self, x: Vector, gradient: Vector) -> Coordinates:
        """The coordinates in which a step from x against the gradient would leave the box."""
        return tuple(
            j
            for j, slope in enumerate(gradient)
            if (slope > 0 and x[j] <= self.low[j]) or (slope < 0 and x[j] >= self.high[j])
        )


class Point(NamedTuple, Generic[Details]):
    """The loss at x, and anything else that came of evaluating it."""

    x: Vector
    loss: float
    gradient: Vector
    details: Details


class Run(NamedTuple, Generic[Details]):
    """How a run ended."""

    best: Point[Details]
    history: list[float]
    """The loss at each step. It is empty if the start could not be evaluated."""
    is_converged: bool

    @property
    def loss(self) -> float:
        return self.best.loss if self.history else math.inf
