"""Estimate the parameters that a call would otherwise hold at their placeholders."""

from gpjx.core.arrays import is_compiling, is_traced
from gpjx.core.pytree import replace
from gpjx.fitting.fit import Fit, fit
from gpjx.fitting.plan import Options
from gpjx.fitting.result import FitResult
from gpjx.kernels.base import Kernel
from gpjx.model.build import read_data
from gpjx.model.data import Data, Observations
from gpjx.model.placement import mesh_of
from gpjx.model.specification import Specification, kernel_of
from gpjx.parameters.parameter import Role

NEEDS_SIGMA = (
    "sigma was not given, and it cannot be estimated under a JAX transformation or from sharded "
    "data. Pass GP(..., sigma=...), for example from a fit."
)


def fit_of_noise(model: Specification, observations: Observations) -> Fit | None:
    """The fit of σ alone. None if it was given, or if `yerr` makes it 0."""
    if model.sigma is not None or observations.yerr is not None:
        return None
    if is_traced(model, observations) or is_compiling() or mesh_of(observations) is not None:
        raise ValueError(NEEDS_SIGMA)
    data = read_data(model, observations)
    options = Options(fixed=list(kernel_of(model, data.columns).parameters))
    return fit(model, data, options, progress=None)


def with_shape_estimated(model: Specification, data: Data) -> tuple[Kernel, FitResult | None]:
    """The kernel with all but its scale settled, and the fit that this took, if any.

    Given parameters stay, and given amplitudes keep their ratios to each other.
    """
    kernel = kernel_of(model, data.columns)
    slots = kernel.slots()
    amplitudes = kernel.amplitudes(kernel.parameters)
    unknown = [slot for slot in slots if not (slot.is_given or slot.kind.is_held)]
    lacks_ratios = len(amplitudes) > 1 and any(slot.name in amplitudes for slot in unknown)
    if not lacks_ratios and all(slot.role is Role.AMPLITUDE for slot in unknown):
        return kernel, None

    given = {slot.name: slot.value for slot in slots if slot.is_given}
    relative = {name: given[name] for name in amplitudes if given.get(name, 0) > 0}
    options = Options(fixed=[name for name in given if name not in relative])
    found = fit(replace(model, sigma=None), data, options, progress=None).optimum
    values = {slot.name: found.values[slot.name] for slot in unknown if slot.name in found.values}
    if relative:
        # The least, which an idle term may have, says nothing of the scale.
        scale = max(found.values[name] / value for name, value in relative.items())
        values |= {name: scale * value for name, value in relative.items()}
    return kernel.with_values(values), found.result
