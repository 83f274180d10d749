"""Periods from which to start a fit: the peaks of two periodograms."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

CELLS = 2**18
"""The most cells of a grid in time."""


def _spectrum(values: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, at least four to the width of a peak, and their power."""
    size = 4 << (len(values) - 1).bit_length()
    return np.fft.rfftfreq(size, step), np.abs(np.fft.rfft(values, size)) ** 2


def _peaks(frequency: np.ndarray, power: np.ndarray, low: float, high: float) -> np.ndarray:
    at = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    return at[(frequency[at] >= low) & (frequency[at] <= high)]


def _without(periods: Sequence[float], t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y less its line and three harmonics of each period."""
    waves = [
        f(2 * math.pi * j / p * t) for p in periods for j in (1, 2, 3) for f in (np.sin, np.cos)
    ]
    H = np.column_stack([np.ones_like(t), t / t[-1], *waves])
    return y - H @ np.linalg.lstsq(H, y, 1e-3)[0]


def _interpolated(
    t: np.ndarray, y: np.ndarray, spacing: float, low: float, high: float
) -> Iterator[float]:
    """From the slopes between neighbours, which no trend disturbs, down to two spacings.

    Peaks are ranked by power, and by power over their neighbourhood.
    """
    grid, step = np.linspace(0, t[-1], int(np.clip(2 * t[-1] / spacing, 16, CELLS)), retstep=True)
    frequency, power = _spectrum(np.diff(np.interp(grid, t, y)), step)
    peaks = _peaks(frequency, power, low, min(high, 0.5 / spacing))
    widths = 20 * round(2 * len(power) / len(grid)) + 1
    around = np.convolve(power, np.ones(min(widths, len(power))), "same")[peaks]
    for score in (power[peaks] / frequency[peaks] ** 2, power[peaks] / around):
        yield from 1 / frequency[peaks[np.argsort(-score)[:2]]]


def _binned(t: np.ndarray, y: np.ndarray, low: float, high: float) -> Iterator[float]:
    """From the points themselves, whose uneven times can reveal periods below their spacing.

    In a wide band, a peak must stand out from noise, and not be the alias of a longer period.
    """
    step = max(0.25 / high, t[-1] / (CELLS - 1))
    cells, run = np.rint(t / step).astype(int), max(len(t) // 16, 2)
    ends = np.clip(np.arange(len(t)) + np.array([[-run], [run + 1]]), 0, len(t))
    y = y - (np.diff(np.append(0.0, y.cumsum())[ends], axis=0) / np.diff(ends, axis=0))[0]
    frequency, power = _spectrum(np.bincount(cells, y), step)
    least = 0.0
    if high > 3 * low:
        window = _spectrum(np.bincount(cells), step)[1] / (len(t) * np.sinc(frequency * step)) ** 2
        lattice = frequency[(window > 0.9) & (frequency > 0.25 * len(t) / t[-1])]
        high = min([high, *lattice[:1] / 2])
        least = (y @ y) * min(math.log(1 + high * t[-1]) + 4, len(t) / 3)
    peaks = _peaks(frequency, power, low, min(high, 0.25 / step))
    best = peaks[np.argsort(-power[peaks])[:2]]
    yield from 1 / frequency[best[power[best] > least]]


def likely(
    t: np.ndarray,
    y: np.ndarray,
    spacing: float,
    known: Sequence[float],
    bounds: tuple[float, float],
    given: float | None,
) -> list[float]:
    """Periods within `bounds` that the `known` ones do not explain, the likeliest first."""
    order = np.argsort(t, kind="stable")
    t, y = t[order] - t.min(), y[order]
    if not t[-1]:
        return []
    y, (shortest, longest) = _without(known, t, y), map(float, bounds)
    low, high = max(1 / longest, 1.25 / t[-1]), 1 / (shortest or spacing / 8)
    found = [*_interpolated(t, y, spacing, low, high)]
    found += [2 * period for period in found[:1]]
    uneven = [*_binned(t, y, low, high)]
    # Interpolation hides a period of a few spacings, and nothing that it then finds is real.
    found = uneven + found if uneven and uneven[0] < 4 * spacing else found + uneven
    if given:
        found = [*_binned(t, y, 0.9 / given, 1.1 / given)][:1] + found
    kept: list[float] = []
    for period in found:
        distinct = all(abs(t[-1] / period - t[-1] / other) > 0.3 for other in kept)
        if distinct and shortest <= period <= longest:
            kept.append(period)
    return kept
