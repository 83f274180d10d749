"""What a fit may change. It follows from the model and the options, and not from the data."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from gpjx.core.arrays import host
from gpjx.core.checks import quoted
from gpjx.core.snapshots import Snapshot
from gpjx.core.types import Array, DataLike, Numbers
from gpjx.fitting.coordinates import layout
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import SIGMA, Gaussian
from gpjx.parameters.extent import Range
from gpjx.parameters.parameter import Role
from gpjx.parameters.parametric import Slot
from gpjx.tables.read import read_numbers

if TYPE_CHECKING:
    import optax

Fixed: TypeAlias = str | Iterable[str]
"""Names of parameters, or aliases that cover several."""
Bounds: TypeAlias = Mapping[str, Sequence[DataLike | None]]
"""`(low, high)` by name. None leaves a side open."""
LogPrior: TypeAlias = Callable[[dict[str, Array]], Numbers]
"""A JAX function of the parameters by name."""
Optimizer: TypeAlias = "optax.GradientTransformation"


class Options(NamedTuple):
    """The options of `GP.fit`, as they were passed."""

    fixed: Fixed = ()
    bounds: Bounds | None = None
    log_prior: LogPrior | None = None
    optimizer: "Optimizer | None" = None


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which parameters move, and within what bounds. All are named as in `System.slots`."""

    options: Options
    entries: Mapping[str, slice]
    """Where each parameter lies in θ."""
    free: tuple[str, ...]
    given: frozenset[str]
    """The free parameters whose values the user chose."""
    restarts: Mapping[str, Array]
    """Other values for the free parameters that cannot be moved from their own, such as zero."""
    bounds: Mapping[str, Range]
    amplitudes: Sequence[str]
    """Free parameters that together scale the kernel. There are none if it cannot be scaled."""
    spare: Mapping[str, Sequence[str]]
    """The amplitudes that a product does not need, each with those that do its job."""
    can_profile: bool
    """Whether all of V may scale together. Its best scale then has a closed form."""

    @property
    def scaled(self) -> list[str]:
        """The parameters that follow that scale."""
        return [*self.amplitudes, SIGMA] if SIGMA in self.free else [*self.amplitudes]


def make_plan(kernel: Kernel, likelihood: Gaussian, has_yerr: bool, options: Options) -> Plan:
    """Check the options against a concrete model, and work out what they leave free."""
    slots = [slot._replace(value=host(slot.value)) for slot in kernel.slots() + likelihood.slots()]
    options = _with_functions_read(options, slots)
    held = _named(options.fixed, slots) | {slot.name for slot in slots if _is_always_held(slot)}
    bounds = _read_bounds(options.bounds, slots, held)
    has_prior = options.log_prior is not None

    # A product needs only one amplitude. The others are held, unless something tells them apart.
    values = {slot.name: slot.value for slot in slots}
    spare = kernel.spare_amplitudes(values.keys() - held)
    if not has_prior:
        held |= {name for name in spare if name not in bounds and values[name] > 0}
    free = tuple(name for name in values if name not in held)

    amplitudes = kernel.amplitudes(free)
    noise_follows = not has_yerr and (SIGMA in free or values[SIGMA] == 0)
    is_pinned = has_prior or any(name in bounds for name in (*amplitudes, SIGMA))
    return Plan(
        options=options,
        entries=layout(slots),
        free=free,
        given=frozenset(slot.name for slot in slots if slot.is_given and slot.name in free),
        restarts=_restarts([slot for slot in slots if slot.name in free]),
        bounds=bounds,
        amplitudes=amplitudes,
        spare=spare,
        can_profile=bool(amplitudes and noise_follows and not is_pinned),
    )


def _is_always_held(slot: Slot) -> bool:
    asks_to_interpolate = slot.role is Role.NOISE and slot.is_given and slot.value == 0
    return bool(slot.kind.is_held or asks_to_interpolate or np.all(abs(slot.value) == np.inf))


def _restarts(slots: Sequence[Slot]) -> dict[str, Array]:
    starts = [(slot, slot.kind.start(slot.value, slot.key)) for slot in slots]
    return {slot.name: start for slot, start in starts if not np.array_equal(start, slot.value)}


def _covered(alias: object, slots: Sequence[Slot], option: str) -> list[Slot]:
    found = [slot for slot in slots if str(alias) in slot.aliases]
    if not found:
        names = [slot.name for slot in slots]
        raise ValueError(f"{option} names {alias!r}, which the model lacks. It has {names}.")
    return found


def _named(fixed: Fixed | None, slots: Sequence[Slot]) -> set[str]:
    aliases = [fixed] if isinstance(fixed, str) else fixed or ()
    return {slot.name for alias in aliases for slot in _covered(alias, slots, "fixed")}


def _read_bounds(
    bounds: Bounds | None, slots: Sequence[Slot], held: Collection[str]
) -> dict[str, Range]:
    """The bounds of each parameter that is not held. Where aliases overlap, the narrower wins."""
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        raise TypeError(
            f'bounds must be a dict such as {{"tau": (0.1, 10)}}, but is {quoted(bounds)}.'
        )
    read = {}
    for alias in sorted(bounds, key=lambda alias: len(str(alias))):
        for slot in _covered(alias, slots, "bounds"):
            ends = _read_ends(bounds[alias], alias, slot)
            if slot.name not in held:
                read[slot.name] = ends
            elif _is_outside(slot, ends):
                raise ValueError(
                    f"{slot.name} is held at {slot.value}, outside its bounds {bounds[alias]!r}."
                )
    return read


def _is_outside(slot: Slot, ends: Range) -> bool:
    has_value = slot.is_given or slot.role is not Role.NOISE
    return has_value and bool(np.any((slot.value < ends.low) | (slot.value > ends.high)))


def _read_ends(pair: Sequence[DataLike | None], alias: str, slot: Slot) -> Range:
    least = slot.kind.transform.least
    rule = (
        f"bounds for {alias!r} must be (low, high) with {least:g} ≤ low ≤ high and "
        f"high > {least:g}, but are {quoted(pair)}."
    )
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise ValueError(rule)
    low = read_numbers(least if pair[0] is None else pair[0], "A bound")
    high = read_numbers(math.inf if pair[1] is None else pair[1], "A bound")
    if not {low.size, high.size} <= {1, np.size(slot.value)}:
        raise ValueError(rule)
    if not np.all((least <= low) & (low <= high) & (least < high) & (low < math.inf)):
        raise ValueError(rule)
    return Range(low, high)


def _with_functions_read(options: Options, slots: Sequence[Slot]) -> Options:
    optimizer = options.optimizer
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must come from optax, such as optax.adam(0.05), but is {quoted(optimizer)}."
        )
    if options.log_prior is None:
        return options
    values = {slot.name: slot.value for slot in slots}
    try:
        return options._replace(log_prior=Snapshot(options.log_prior, (values,), {}))
    except (KeyError, AttributeError, TypeError) as error:
        raise TypeError(
            f"log_prior must be a jax.numpy function of one dict, with the keys {list(values)}, "
            f"but it failed with {type(error).__name__}: {str(error).splitlines()[0]}"
        ) from None
