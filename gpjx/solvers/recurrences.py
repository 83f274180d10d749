"""The two recurrences behind every O(n) operation: the Kalman filter, and linear ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpjx.arrays import Array
from gpjx.small import Matrix


class State(NamedTuple):
    """The mean, with one column for each column of Z, and the covariance."""

    mean: Matrix
    covariance: Matrix


class Step(NamedTuple):
    """A transition, and then an observation z of the first state."""

    A: Matrix
    Q: Matrix
    z: Matrix
    seen: Array
    noise: Array


class SmoothStep(Step):
    """A step whose state holds a second derivative.

    Exact observations close together would cancel its variance in the cheaper update.
    """


class Update(NamedTuple):
    """What one step saw. `inverse` is that of the innovation's variance; 1 in an absent row."""

    before: State
    innovation: Matrix
    inverse: Array


def predict(covariance: Matrix, step: Step) -> Matrix:
    return (step.A @ covariance @ step.A.T + step.Q).symmetrised()


def kalman(state: State, step: Step) -> tuple[State, Update]:
    A, Q = step.A, step.Q
    mean, AP = A @ state.mean, A @ state.covariance
    column = AP @ A.row(0).T + Q.column(0)  # The first of the predicted covariance.
    innovation, inverse = step.z - mean.row(0), 1 / (step.seen * column[0, 0] + step.noise)
    cross = column * step.seen
    if not isinstance(step, SmoothStep):  # The division comes last, as each step waits on it.
        P = AP @ A.T + Q - cross @ column.T * inverse
    else:  # Joseph's form.
        gain = cross * inverse
        MP, M, MQ = (X - gain @ X.row(0) for X in (AP, A, Q))
        P = MP @ M.T + MQ - (MQ.column(0) - gain * step.noise) @ gain.T
    # The observed state's row shrinks by a ratio. As a difference, it would lose every digit
    # after a long gap or with tiny noise.
    first = np.arange(A.shape[0]) == 0
    edge = column * step.noise * inverse @ A.eye(len(first)).row(0)
    P = P.where(first | first[:, None], edge).where(first[:, None] & ~first, edge.T)
    after = State(mean + cross * inverse @ innovation, P.symmetrised())
    return after, Update(state, innovation, inverse)


def whiten(state: State, step: Step) -> tuple[State, tuple[Matrix, Array]]:
    """`kalman` without the states, which cost more to store than to compute."""
    after, update = kalman(state, step)
    return after, update[1:]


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


def linear(values: Sequence[Matrix], maps: Sequence[Affine]) -> tuple[list[Matrix], list[Matrix]]:
    """One step of several recurrences side by side. It reports the values before the step."""
    return [apply(X) for X, apply in zip(values, maps)], list(values)
