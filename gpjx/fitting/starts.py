"""Where to look first: candidates across the plausible ranges, and the best to climb from."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gpjx.fitting.runs import Start, vector
from gpjx.fitting.search import Search

FINEST_GRID = 24
GRID_ROWS = 8192
"""A grid along one parameter is as fine as `GRID_ROWS` rows' worth of evaluations allows."""
BEYOND = np.array([[2.0], [5.0], [np.inf]])
"""Strides beyond each end of that grid at which to look too, out to the limits."""
MOST_PEAKS = 3
FLAT = 1e-3
"""A curvature, or a difference in nats, that is too small to act on."""
APART = 0.7
"""Two candidates closer than this in every entry of θ would climb to the same peak."""


class _Effort(NamedTuple):
    """How hard to look among several parameters."""

    candidates_each: int
    most_candidates: int
    climbs: int


THOROUGH = _Effort(candidates_each=12, most_candidates=60, climbs=5)
FRUGAL = _Effort(candidates_each=4, most_candidates=24, climbs=3)


def _effort(search: Search) -> _Effort:
    return THOROUGH if search.system.length <= search.system.solver.cheap_rows else FRUGAL


def _is_line(search: Search) -> bool:
    """Whether one number moves, and the likelihood has few enough peaks in it for a grid."""
    return np.count_nonzero(search.limits.low < search.limits.high) == 1 and not search.periods


def candidates(search: Search) -> np.ndarray:
    """Values of θ to compare, one to a row. If there are several, the last is the user's own."""
    low, near, _, high = search.limits
    if search.is_degenerate or (low == high).all():
        return near[None]
    points = _grid(search) if _is_line(search) else _with_periods(_hypercube(search), search)
    return np.concatenate([points, np.zeros((1, len(near)))]).clip(low, high)


def _grid(search: Search) -> np.ndarray:
    _, near, far, _ = search.limits
    n = search.system.length
    # The plausible range widens as log n, so a long series needs that many points at least.
    count = max(n.bit_length() + 1, min(FINEST_GRID, GRID_ROWS // n))
    return np.concatenate(
        [near - BEYOND[::-1], near + _fractions(count) * (far - near), far + BEYOND]
    )


@functools.cache
def _fractions(count: int) -> np.ndarray:
    """A column of even steps from 0 to 1."""
    return np.linspace(0, 1, count)[:, None]


@functools.cache
def _unit_hypercube(count: int, dimensions: int) -> np.ndarray:
    """A fixed Latin hypercube that begins with the centre."""
    cells = np.tile(np.arange(count - 1), (dimensions, 1))
    shuffled = np.random.default_rng(0).permuted(cells, axis=1)
    return np.vstack([np.full(dimensions, 0.5), (shuffled.T + 0.5) / (count - 1)])


def _hypercube(search: Search) -> np.ndarray:
    """A Latin hypercube over the parameters. The entries of a vector move mostly together."""
    _, near, far, _ = search.limits
    effort = _effort(search)
    moving = search.moving
    count = min(effort.candidates_each * len(moving), effort.most_candidates)
    by_parameter, by_entry = np.hsplit(
        _unit_hypercube(count, len(moving) + len(near)), [len(moving)]
    )
    fractions = np.zeros_like(by_entry)
    for j, name in enumerate(moving):
        entries = search.entries[name]
        fractions[:, entries] = by_parameter[:, [j]]
        if entries.stop - entries.start > 1:
            fractions[:, entries] += (by_entry[:, entries] - 0.5) / 2
    return near + fractions * (far - near)


def _with_periods(points: np.ndarray, search: Search) -> np.ndarray:
    """The points with their periods at the periodogram's peaks: all if it is sharp, else half."""
    points = points.copy()
    longest = max(map(len, search.periods.values()), default=0)
    for name, found in search.periods.items():
        slot = search.slots[name]
        # Lists of one length keep each period's k-th choice beside the others' k-th.
        choices = np.log(found + found[:1] * (longest - len(found))) - np.log(slot.value)
        changed = points if slot.kind.is_sharp else points[::2]
        changed[:, search.entries[name].start] = np.resize(choices, len(changed))
    return points


def choose(search: Search, points: np.ndarray, values: np.ndarray) -> list[Start]:
    """The candidates worth climbing from, given the objective at each. Higher is better."""
    if len(points) == 1:  # There is nowhere to go.
        only = vector(points[0])
        return [Start(only, low=only, high=only, units=(1.0,) * len(only))]

    values = np.where(np.isnan(values), -np.inf, values)
    tries_own = bool(search.plan.given)
    if _is_line(search):
        starts = _peaks(search, points[:-1], values[:-1])
        tries_own = tries_own or values[-1] > values[:-1].max()
    else:
        count = _effort(search).climbs - tries_own
        leaders = _leaders(search, points[np.argsort(-values, kind="stable")], count)
        starts = [_start(search, point, _units(search, point)) for point in leaders]
    if tries_own:
        own = _start(search, points[-1], _units(search, points[-1]))
        starts.append(own._replace(is_protected=True))
    return starts


def _start(search: Search, theta: np.ndarray, units: np.ndarray) -> Start:
    low, _, _, high = search.limits
    return Start(vector(theta), vector(low), vector(high), vector(units))


def _units(search: Search, theta: np.ndarray) -> np.ndarray:
    """The typical step in each entry, near θ."""
    units = np.ones_like(theta)
    for slot in search.system.slots():
        entries = search.entries[slot.name]
        step = (theta * search.frame.strides)[entries].reshape(np.shape(slot.value))
        value = slot.kind.transform.moved(slot.value, step)
        units[entries] = slot.typical_step(value, search.extent)
    return units


def _leaders(search: Search, ranked: np.ndarray, count: int) -> list[np.ndarray]:
    """The first few of the ranked points that are not close together."""
    # A climb cannot leave its period, so the best point of each of the best periods leads. Two
    # places are left for the best of all, whatever their periods.
    periods = ranked[:, [search.entries[name].start for name in search.periods]]
    _, first_of_each = np.unique(periods, axis=0, return_index=True)
    chosen: list[np.ndarray] = []
    for point in [*ranked[np.sort(first_of_each)[: count - 2]], *ranked]:
        nearness = np.minimum(APART, 3 * _units(search, point))
        if all((np.abs(point - other) > nearness).any() for other in chosen):
            chosen.append(point)
        if len(chosen) == count:
            break
    return chosen


class _Peak(NamedTuple):
    """A local maximum of a grid."""

    value: float
    top: float
    """Where the parabola through it and its neighbours is highest."""
    hope: float
    """A bound on the value there."""
    width: float


def _peak(t: list[float], f: list[float], i: int) -> _Peak | None:
    """The peak at point i of a grid, if there is one."""
    left = f[i - 1] if i > 0 else -math.inf
    right = f[i + 1] if i + 1 < len(f) else -math.inf
    if f[i] < max(left, right):
        return None
    if min(left, right) > -math.inf:
        before = t[i] - t[i - 1]
        after = t[i + 1] - t[i]
        curvature = 2 * ((f[i] - left) / before + (f[i] - right) / after) / (before + after)
        if curvature > FLAT:
            slope = (f[i] - left) / before - curvature * before / 2
            hope = f[i] + curvature * (before + after) ** 2 / 8
            return _Peak(f[i], top=t[i] + slope / curvature, hope=hope, width=curvature**-0.5)
    return _Peak(f[i], top=t[i], hope=f[i], width=1.0)


def _peaks(search: Search, points: np.ndarray, values: np.ndarray) -> list[Start]:
    """A start at each peak of the grid that might be the highest."""
    low, _, _, high = search.limits
    j = int(np.argmax(high - low))
    grid = dict(zip(points[:, j].tolist(), values.tolist()))  # Points at a limit coincide.
    t = list(grid)
    f = list(grid.values())
    highest = max(f)
    peaks = [
        peak for i in range(len(t)) if (peak := _peak(t, f, i)) and peak.hope >= highest - FLAT
    ]
    starts = []
    for peak in sorted(peaks, key=lambda peak: -peak.value)[:MOST_PEAKS]:
        theta = points[0].copy()
        theta[j] = peak.top
        starts.append(_start(search, theta, units=np.full(len(theta), peak.width)))
    return starts
