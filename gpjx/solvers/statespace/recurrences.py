"""The two recurrences behind every O(n) operation: the Kalman filter, and linear ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpjx.core.types import Array
from gpjx.linalg.small import Matrix


class State(NamedTuple):
    """The filter's belief about the state. The mean has a column for each column of Z."""

    mean: Matrix
    covariance: Matrix


class Step(NamedTuple):
    """A transition (A, Q), and then an observation z of the first state."""

    A: Matrix
    Q: Matrix
    z: Matrix
    present: Array
    """1.0, or 0.0 in an absent row."""
    noise: Array


class CurvatureStep(Step):
    """A step whose state holds a second derivative.

    Exact observations close together would cancel its variance in the cheaper update.
    """


class Innovation(NamedTuple):
    """What an observation adds to its prediction."""

    value: Matrix
    precision: Array
    """The inverse of its variance; 1 in an absent row."""


class Update(NamedTuple):
    """What one step of the filter saw."""

    before: State
    innovation: Innovation


def predict(covariance: Matrix, step: Step) -> Matrix:
    return (step.A @ covariance @ step.A.T + step.Q).symmetrised()


def kalman(state: State, step: Step) -> tuple[State, Update]:
    """One step of the filter: predict, and then observe the first state."""
    A = step.A
    Q = step.Q
    mean = A @ state.mean
    AP = A @ state.covariance
    first_column = AP @ A.row(0).T + Q.column(0)  # Of the predicted covariance.
    innovation = step.z - mean.row(0)
    precision = 1 / (step.present * first_column[0, 0] + step.noise)
    cross = first_column * step.present

    if isinstance(step, CurvatureStep):
        P = _joseph_update(AP, step, gain=cross * precision)
    else:  # The division comes last, as each step waits on it.
        P = AP @ A.T + Q - cross @ first_column.T * precision
    # The observed state's row shrinks by a ratio. As a difference, it would lose every digit
    # after a long gap or with tiny noise.
    P = _with_first_column(P, first_column * step.noise * precision)

    after = State(mean + cross * precision @ innovation, P.symmetrised())
    return after, Update(state, Innovation(innovation, precision))


def _joseph_update(AP: Matrix, step: Step, gain: Matrix) -> Matrix:
    """M (A P Aᵀ + Q) Mᵀ + noise · gain gainᵀ with M = I − gain e₀ᵀ, which stays positive."""

    def corrected(X: Matrix) -> Matrix:
        return X - gain @ X.row(0)

    MQ = corrected(step.Q)
    return corrected(AP) @ corrected(step.A).T + MQ - (MQ.column(0) - gain * step.noise) @ gain.T


def _with_first_column(P: Matrix, column: Matrix) -> Matrix:
    """A symmetric matrix with its first row and column replaced."""
    size = P.shape[0]
    is_first = np.arange(size) == 0
    edge = column @ P.eye(size).row(0)
    return P.where(is_first | is_first[:, None], edge).where(is_first[:, None] & ~is_first, edge.T)


def whiten(state: State, step: Step) -> tuple[State, Innovation]:
    """`kalman` without the states, which cost more to store than to compute."""
    after, update = kalman(state, step)
    return after, update.innovation


class Affine(NamedTuple):
    """X ↦ M X + offset or, if the offset is symmetric, X ↦ M X Mᵀ + offset."""

    M: Matrix
    offset: Matrix

    def __call__(self, X: Matrix) -> Matrix:
        if self.offset.symmetric:
            return (self.M @ X @ self.M.T + self.offset).symmetrised()
        return self.M @ X + self.offset

    def then(self, later: "Affine") -> "Affine":
        return Affine(later.M @ self.M, later(self.offset))


def linear(values: list[Matrix], maps: Sequence[Affine]) -> tuple[list[Matrix], list[Matrix]]:
    """One step of several recurrences side by side. It reports the values before the step."""
    return [apply(X) for X, apply in zip(values, maps)], list(values)
