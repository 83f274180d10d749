"""How well the data determine the fitted parameters, from the curvature at the maximum."""

import numpy as np

from gpjx.core.arrays import host
from gpjx.fitting.coordinates import Frame, layout
from gpjx.fitting.objective import Scorer
from gpjx.fitting.result import FitResult
from gpjx.parameters.extent import Extent, Range
from gpjx.parameters.parameter import Role
from gpjx.solvers.system import System

Z_95 = 1.96
FLAT = 1e-4
"""A direction with less curvature than this is flat, and gets a standard error of 100 strides."""
VAGUE = 2.5
"""In strides. With a larger standard error, an interval would span four powers of ten."""


def parameter_intervals(system: System, result: FitResult) -> dict[str, Range]:
    """A 95% interval for each entry of each free parameter; NaN where there is none to give.

    Entries that ran to a limit are held there.
    """
    slots = system.slots()
    entries = layout(slots)
    frame = Frame.unscaled(system)
    strides = np.asarray(frame.strides)
    steps = np.zeros_like(strides)
    extent = Extent.of(system.rows.x)
    free = [slot for slot in slots if slot.name in result.free]
    for slot in free:
        if slot.role is not Role.NOISE:
            strides[entries[slot.name]] = np.ravel(
                slot.kind.transform.stride(slot.plausible(extent))
            )
        steps[entries[slot.name]] = slot.kind.curvature_step
    if result.pinned is not None:
        steps[host(result.pinned)] = 0.0

    errors = _standard_errors(Frame(system, strides), steps, result)
    half_widths = Z_95 * strides * np.where(errors < VAGUE, errors, np.nan)
    intervals = {}
    for slot in free:
        half_width = half_widths[entries[slot.name]]
        one = slot.kind.transform.moved(np.ravel(slot.value), -half_width)
        other = slot.kind.transform.moved(np.ravel(slot.value), half_width)
        intervals[slot.name] = Range(np.minimum(one, other), np.maximum(one, other))
    return intervals


def _standard_errors(frame: Frame, steps: np.ndarray, result: FitResult) -> np.ndarray:
    """Of θ, by differences of the gradient over those steps. They are infinite where one is 0."""
    errors = np.full(len(steps), np.inf)
    moving = np.flatnonzero(steps)
    if not len(moving):
        return errors
    theta = np.vstack([np.zeros_like(steps), np.diag(steps)[moving]])
    gradients = Scorer([frame], profile=False)(theta, wants_gradient=True).gradient[:, moving]
    curvature = np.nan_to_num((gradients[0] - gradients[1:]) / steps[moving, None])
    if result.prior_curvature is not None:
        of_prior = host(result.prior_curvature) * np.outer(frame.strides, frame.strides)
        curvature += of_prior[np.ix_(moving, moving)]
    strengths, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    errors[moving] = np.sqrt(directions**2 @ (1 / np.maximum(strengths, FLAT)))
    return errors
