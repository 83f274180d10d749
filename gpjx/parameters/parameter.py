"""What a fit needs to know of a parameter, and the kinds that several kernels share.

A new kind is a subclass of `Parameter`, which may lie beside the kernel that needs it.
"""

import enum
import math
from typing import ClassVar

import numpy as np

from gpjx.core.types import Array, Flags
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.transforms import Positive, Transform

AMPLITUDE_RANGE = Range(0.5, 20.0)
"""τ/σ, from a curve that is barely seen to one that stands well clear of the noise."""


class Role(enum.Enum):
    """What a parameter does in the model.

    Attributes:
        AMPLITUDE: Times c, it multiplies its kernel by c². Its range is in units of the noise.
        NOISE: The standard deviation of the noise.
        LENGTH: The distance over which the curve changes.
        PERIOD: The likelihood has many peaks in it, so a fit starts from those of a periodogram.
        SHAPE: Anything else.
    """

    AMPLITUDE = enum.auto()
    NOISE = enum.auto()
    LENGTH = enum.auto()
    PERIOD = enum.auto()
    SHAPE = enum.auto()


class Parameter:
    """A number that a fit may tune. As it stands, it is finite and positive.

    A subclass may change any of these:
        role: What it does in the model, as a `Role`.
        transform: `Positive()`, or `AnySign()`.
        plausible: The range in which a fit starts, from the extent of the data.
        reach: How far beyond that range a fit may go.
        allows: The values that are valid.
        most_axes: 0 for a single number, or 1 if it may also be a vector.
        is_per_column: Whether a vector has one entry for each input column.

    Args:
        default: The value that stands in when none is given. None makes it required.
        plausible: The `(low, high)` in which a fit starts, if that does not depend on the data.
        held: Whether a fit always leaves it as it is.
    """

    role: ClassVar[Role] = Role.SHAPE
    transform: ClassVar[Transform] = Positive()
    reach: ClassVar[Range] = Range(1e-3, 1e4)
    """How far beyond each end of the plausible range a fit may go, as factors.

    Their logs count in strides of the transform.
    """
    most_axes: ClassVar[float] = 0
    is_per_column: ClassVar[bool] = False
    is_sharp: ClassVar[bool] = False
    """For a period: whether its peaks are so narrow that no start between them is of any use."""
    curvature_step: ClassVar[float] = 1e-4
    """The strides over which gradients are differenced. It is near the cube root of rounding."""

    def __init__(
        self,
        default: float | None = 1.0,
        *,
        plausible: tuple[float, float] | None = None,
        held: bool = False,
    ) -> None:
        self.default = default
        self.declared_range = None if plausible is None else Range(*plausible)
        self.is_held = held

    def allows(self, value: Array) -> Flags:
        """Which entries of a value are in range. It must also work under a trace."""
        return (value > self.transform.least) & (value < math.inf)

    @property
    def rule(self) -> str:
        """`allows`, in words."""
        return "finite and positive" if self.transform.least == 0 else "finite"

    def plausible(self, value: Array, extent: Extent) -> Range:
        """The range in which a fit starts. By default, it is around the value."""
        return self.transform.around(value)

    def typical_step(self, value: Array, extent: Extent) -> float:
        """The strides over which the likelihood changes smoothly near this value; at most 1."""
        return 1.0

    def start(self, value: Array, name: str) -> Array:
        """The value from which a fit's steps are measured. No factor can move a zero."""
        return value + 1.0 * (value == self.transform.least)

    def __repr__(self) -> str:
        return repr(self.default)  # It is what `help` shows as the keyword's default.


class NotNegative(Parameter):
    """A size that may be zero."""

    rule = "finite and not negative"

    def allows(self, value: Array) -> Flags:
        return (value >= 0) & (value < math.inf)


class Amplitude(NotNegative):
    """τ, the standard deviation of a kernel's process."""

    role = Role.AMPLITUDE
    reach = Range(1e-6, 1e8)  # From a term that is idle to data that have no noise.

    def plausible(self, value: Array, extent: Extent) -> Range:
        return AMPLITUDE_RANGE


class Length(Parameter):
    """One lengthscale. An infinite one means that the curve does not change."""

    role = Role.LENGTH
    rule = "positive"

    def allows(self, value: Array) -> Flags:
        return value > 0

    def plausible(self, value: Array, extent: Extent) -> Range:
        return extent.lengths(np.size(value))


class Lengths(Length):
    """One lengthscale, or one for each column."""

    most_axes = 1
    is_per_column = True


class Period(Parameter):
    """The length of a cycle, on one column."""

    role = Role.PERIOD
    reach = Range(0.3, 1e3)  # Far below the periodogram's peaks there are only their aliases.
    curvature_step = 1e-6  # Over many cycles, the peak in a period is very narrow.

    def plausible(self, value: Array, extent: Extent) -> Range:
        return Range(3 * extent.spacing[0], extent.span[0])
