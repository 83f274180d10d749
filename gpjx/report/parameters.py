"""The summary's table of parameters, and its notes on them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpjx.core.types import Array
from gpjx.distributions.pointwise import Pointwise
from gpjx.fitting.coordinates import layout
from gpjx.fitting.curvature import parameter_intervals
from gpjx.fitting.result import FitResult
from gpjx.model.build import Problem
from gpjx.parameters.extent import select
from gpjx.parameters.parametric import Slot
from gpjx.report.text import ENDS, LEVEL, Table, row

HEADER = ["parameter", "estimate", *ENDS]
HEAVY_END = 0.05
"""An end of the grid of γ with this share of the peak's weight cuts the posterior short."""


class Integrated(NamedTuple):
    """The posterior of parameters that were integrated over."""

    by_name: Mapping[str, Pointwise]
    gamma: Array
    weights: Array


def _labels(slot: Slot, problem: Problem) -> list[str]:
    """A label for each number of a parameter."""
    size = np.size(slot.value)
    if size == 1:
        return [slot.name]
    if slot.kind.is_per_column:
        columns = select(np.array(problem.data.schema.names), slot.owner.input_columns)
        return [f"{slot.name}[{column}]" for column in columns]
    return [f"{slot.name}[{j}]" for j in range(size)]


def _held_rows(slot: Slot, problem: Problem) -> list[list[str]]:
    entries = zip(_labels(slot, problem), np.ravel(slot.value))
    return [[*row(label, value), "held", ""] for label, value in entries]


def held_table(problem: Problem) -> Table:
    """For parameters that were all given."""
    return [
        HEADER,
        *(line for slot in problem.system.slots() for line in _held_rows(slot, problem)),
    ]


def fitted_table(problem: Problem, result: FitResult) -> tuple[Table, list[str]]:
    """With intervals from the curvature, and notes on the parameters that have none."""
    slots = problem.system.slots()
    intervals = parameter_intervals(problem.system, result)
    table = [HEADER]
    limited = []
    vague = []
    for slot, entries in zip(slots, layout(slots).values()):
        if slot.name not in intervals:
            table += _held_rows(slot, problem)
            continue
        lows, highs = map(np.ravel, intervals[slot.name])
        is_pinned = _is_pinned(slot, entries, result)
        for j, (label, value) in enumerate(zip(_labels(slot, problem), np.ravel(slot.value))):
            if is_pinned[j]:
                limited.append(label)
            elif np.isnan(lows[j]):
                vague.append(label)
            else:
                table.append(row(label, value, lows[j], highs[j]))
                continue
            table.append([*row(label, value), "-", ""])

    notes = []
    if named := limited if result.pinned is not None else result.at_limit:
        notes.append(f"These ran to a limit of their range: {', '.join(named)}.")
    if vague:
        notes.append(
            f"The data do not determine {', '.join(vague)}: the likelihood is nearly flat there."
        )
    return table, notes


def _is_pinned(slot: Slot, entries: slice, result: FitResult) -> Array:
    """Which numbers of a parameter ran to a limit. Of a vector's, that may not be known."""
    if result.pinned is not None:
        return result.pinned[entries]
    size = np.size(slot.value)
    return np.full(size, size == 1 and slot.name in result.at_limit)


def integrated_table(problem: Problem, integrated: Integrated) -> tuple[Table, list[str]]:
    """With the posterior intervals of τ, σ and γ, and a note if the grid cuts γ's short."""
    table = [HEADER]
    for slot in problem.system.slots():
        if slot.name in integrated.by_name:
            table.append(row(slot.name, slot.value, *integrated.by_name[slot.name].interval(LEVEL)))
        else:
            table += _held_rows(slot, problem)

    order = np.argsort(integrated.gamma)
    weights = integrated.weights[order]
    mass_below = np.cumsum(weights) - weights / 2
    tail = (1 - LEVEL) / 2
    table.append(
        row("gamma", *np.interp([0.5, tail, 1 - tail], mass_below, integrated.gamma[order]))
    )
    notes = []
    if len(weights) > 2 and max(weights[0], weights[-1]) > HEAVY_END * weights.max():
        notes.append(
            "The posterior of gamma reaches an end of its grid, and so depends on that end."
        )
    return table, notes
