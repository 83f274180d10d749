"""The scale on which a fit moves a parameter: by factors, or by differences."""

import abc
import math

import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import namespace
from gpjx.core.types import Array, Numbers
from gpjx.parameters.extent import Range


class Transform(abc.ABC):
    """A map from a parameter's values to a coordinate that may be any real number."""

    least: float
    """The lower bound that is no bound at all."""

    @abc.abstractmethod
    def coordinate(self, value: Numbers) -> Numbers:
        """The coordinate of a concrete value."""

    @abc.abstractmethod
    def moved(self, value: Array, step: Numbers) -> Array:
        """The value whose coordinate is `step` further on. A step of 0 changes no digit."""

    @abc.abstractmethod
    def chain(self, value: Array, slope: Array) -> Array:
        """A derivative in the value, as one in the coordinate."""

    @abc.abstractmethod
    def around(self, value: Array) -> Range:
        """A plausible range when nothing is known but one value."""

    @abc.abstractmethod
    def stride(self, plausible: Range) -> Numbers:
        """A change in the coordinate that is neither small nor large."""

    @abc.abstractmethod
    def clip(self, value: Array, bounds: Range) -> Array:
        """The nearest concrete value within the bounds."""


class Positive(Transform):
    """The logarithm. A negative value keeps its sign, and its size is what moves."""

    least = 0.0

    def coordinate(self, value: Numbers) -> Numbers:
        return np.log(np.abs(value))

    def moved(self, value: Array, step: Numbers) -> Array:
        return value * namespace(step).exp(step)

    def chain(self, value: Array, slope: Array) -> Array:
        return jnp.where(jnp.isinf(value), 0.0, value * slope)

    def around(self, value: Array) -> Range:
        return Range(np.abs(value) / 5, np.abs(value) * 5)

    def stride(self, plausible: Range) -> Numbers:
        return 1.0  # A factor of e, in any units.

    def clip(self, value: Array, bounds: Range) -> Array:
        return np.clip(np.abs(value), bounds.low, bounds.high) * np.sign(value)


class AnySign(Transform):
    """The value itself, for a parameter that may cross zero."""

    least = -math.inf

    def coordinate(self, value: Numbers) -> Numbers:
        return value

    def moved(self, value: Array, step: Numbers) -> Array:
        return value + step

    def chain(self, value: Array, slope: Array) -> Array:
        return slope

    def around(self, value: Array) -> Range:
        distance = 2 * np.where(value == 0, 1.0, np.abs(value))  # Far enough to change its sign.
        return Range(value - distance, value + distance)

    def stride(self, plausible: Range) -> Numbers:
        return (plausible.high - plausible.low) / 4  # Plausible ranges of logs are about 4 wide.

    def clip(self, value: Array, bounds: Range) -> Array:
        return np.clip(value, bounds.low, bounds.high)
