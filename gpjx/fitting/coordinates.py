"""θ, the vector in which a fit moves.

It has an entry for each number among a system's parameters. An entry is the change in that
number's coordinate, which is usually its log, from its value in a base system, counted in
strides. A held parameter stays at θ = 0, and so keeps its exact value.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.types import Array
from gpjx.parameters.parametric import Slot
from gpjx.solvers.base import Gradient
from gpjx.solvers.system import System


def layout(slots: Iterable[Slot]) -> dict[str, slice]:
    """Where each parameter lies in θ."""
    entries = {}
    start = 0
    for slot in slots:
        entries[slot.name] = slice(start, start + np.size(slot.value))
        start = entries[slot.name].stop
    return entries


class Frame(NamedTuple):
    """The system at θ = 0, and the stride of each entry."""

    base: System
    strides: Array

    @classmethod
    def unscaled(cls, base: System) -> "Frame":
        """The frame in which every stride is 1."""
        return cls(base, np.ones(sum(np.size(slot.value) for slot in base.slots())))

    def values_at(self, theta: Array) -> dict[str, Array]:
        slots = self.base.slots()
        steps = theta * self.strides
        values = {}
        for slot, entries in zip(slots, layout(slots).values()):
            step = steps[entries].reshape(np.shape(slot.value))
            values[slot.name] = slot.kind.transform.moved(slot.value, step)
        return values

    def system_at(self, theta: Array) -> System:
        return self.base.with_values(self.values_at(theta))

    def in_theta(self, gradient: Gradient, system: System) -> jax.Array:
        """A gradient in the parameters of `system`, as one in θ."""
        slopes = gradient.kernel.slots() + gradient.likelihood.slots()
        by_coordinate = [
            jnp.ravel(slot.kind.transform.chain(slot.value, slope.value))
            for slot, slope in zip(system.slots(), slopes)
        ]
        return jnp.concatenate(by_coordinate) * self.strides
