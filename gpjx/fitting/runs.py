"""What an optimiser starts from and ends with. Nothing here knows of Gaussian processes."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Details = TypeVar("Details")

TOLERANCE = 1e-8
"""A change in the loss, in nats, that is not worth another step."""


class Start(NamedTuple):
    """Where a run begins, and the box that it stays in."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    units: np.ndarray
    """A step of typical size in each coordinate."""
    is_protected: bool = False
    """Whether it goes on even when it has stalled behind a rival."""

    def within_box(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The gradient at x, less any entries that a step downhill would take out of the box."""
        is_blocked = np.where(gradient > 0, x <= self.low, x >= self.high)
        return np.where(is_blocked, 0.0, gradient)


class Point(NamedTuple, Generic[Details]):
    """The loss at x, and anything else that came of evaluating it."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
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
