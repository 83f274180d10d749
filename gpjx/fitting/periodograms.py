"""The likely periods of a series, from the peaks of two periodograms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_CELLS = 2**18
"""Of a grid in time. It bounds the work, and with it the shortest period that can be found."""
FEWEST_CELLS = 16
OVERSAMPLING = 4
"""Frequencies to the width of a peak, and cells to the shortest period."""
HARMONICS = 3
"""Of each known period, to take out before looking for another."""
PEAKS = 2
"""Each ranking offers this many."""
NEIGHBOURHOOD = 20
"""In widths of a peak: the band against which a peak's power is judged."""
FEWEST_CYCLES = 1.25
"""With fewer in the span, a cycle cannot be told from a trend."""
SHORTEST = 1 / 8
"""In spacings: how far down uneven times are searched, unless bounds say otherwise."""
DISTINCT_CYCLES = 0.3
"""Two periods whose cycles over the span differ by less are one peak."""


class Spectrum(NamedTuple):
    frequency: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, step: float) -> "Spectrum":
        """For values on an even grid."""
        size = OVERSAMPLING << (len(values) - 1).bit_length()
        return cls(np.fft.rfftfreq(size, step), np.abs(np.fft.rfft(values, size)) ** 2)

    def peaks(self, low: float, high: float) -> np.ndarray:
        """The positions of the local maxima between two frequencies."""
        inner = self.power[1:-1]
        places = np.flatnonzero((inner > self.power[:-2]) & (inner >= self.power[2:])) + 1
        return places[(self.frequency[places] >= low) & (self.frequency[places] <= high)]


def likely_periods(
    t: np.ndarray,
    y: np.ndarray,
    spacing: float,
    known: Sequence[float],
    bounds: tuple[float, float],
    given: float | None,
) -> list[float]:
    """Periods within `bounds` that the `known` ones do not explain, the likeliest first.

    The best peak within a tenth of a `given` period comes before all others.
    """
    order = np.argsort(t, kind="stable")
    t = t[order] - t.min()
    span = t[-1]
    if not span:
        return []
    y = _without(known, t, y[order])
    shortest, longest = bounds
    low = max(1 / longest, FEWEST_CYCLES / span)
    high = 1 / (shortest or SHORTEST * spacing)

    smooth = _from_slopes(t, y, spacing, low, high)
    smooth += [2 * period for period in smooth[:1]]  # The best may be a second harmonic.
    uneven = _from_points(t, y, low, high)
    # Interpolation hides a period of a few spacings, and nothing that it then finds is real.
    is_hidden = bool(uneven) and uneven[0] < OVERSAMPLING * spacing
    found = uneven + smooth if is_hidden else smooth + uneven
    if given:
        found = _from_points(t, y, 0.9 / given, 1.1 / given)[:1] + found

    kept: list[float] = []
    for period in found:
        is_distinct = all(abs(span / period - span / other) > DISTINCT_CYCLES for other in kept)
        if is_distinct and shortest <= period <= longest:
            kept.append(period)
    return kept


def _without(periods: Sequence[float], t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y less its line and the first harmonics of each period."""
    columns = [np.ones_like(t), t / t[-1]]
    for period in periods:
        for harmonic in range(1, HARMONICS + 1):
            angle = 2 * math.pi * harmonic / period * t
            columns += [np.sin(angle), np.cos(angle)]
    H = np.column_stack(columns)
    coefficients, *_ = np.linalg.lstsq(H, y, rcond=1e-3)  # Harmonics may be aliases of each other.
    return y - H @ coefficients


def _from_slopes(
    t: np.ndarray, y: np.ndarray, spacing: float, low: float, high: float
) -> list[float]:
    """From the slopes between neighbours, which no trend disturbs, down to two spacings.

    Peaks are ranked by their power in y, and again by their power over their neighbourhood's.
    """
    cells = int(np.clip(2 * t[-1] / spacing, FEWEST_CELLS, MOST_CELLS))
    grid, step = np.linspace(0, t[-1], cells, retstep=True)
    spectrum = Spectrum.of(np.diff(np.interp(grid, t, y)), float(step))
    frequency, power = spectrum
    peaks = spectrum.peaks(low, min(high, 0.5 / spacing))
    band = NEIGHBOURHOOD * round(2 * len(power) / cells) + 1
    around = np.convolve(power, np.ones(min(band, len(power))), "same")
    rankings = (power[peaks] / frequency[peaks] ** 2, power[peaks] / around[peaks])
    return [1 / frequency[peak] for score in rankings for peak in peaks[np.argsort(-score)[:PEAKS]]]


def _from_points(t: np.ndarray, y: np.ndarray, low: float, high: float) -> list[float]:
    """From the points themselves, whose uneven times can reveal periods below their spacing."""
    step = max(1 / (OVERSAMPLING * high), t[-1] / (MOST_CELLS - 1))
    cells = np.rint(t / step).astype(int)
    y = y - _running_mean(y, reach=max(len(t) // 16, 2))
    spectrum = Spectrum.of(np.bincount(cells, y), step)
    least_power = 0.0
    if high > 3 * low:  # In a wide band, a peak must be no alias and must stand out from noise.
        high = min(high, _nyquist_frequency(cells, step, mean_rate=len(t) / t[-1]))
        # The largest of k noise powers is about log k times their mean. Four more is rare.
        least_power = (y @ y) * min(math.log(1 + high * t[-1]) + 4, len(t) / 3)
    peaks = spectrum.peaks(low, min(high, 1 / (OVERSAMPLING * step)))
    best = peaks[np.argsort(-spectrum.power[peaks])[:PEAKS]]
    return [1 / spectrum.frequency[peak] for peak in best if spectrum.power[peak] > least_power]


def _running_mean(y: np.ndarray, reach: int) -> np.ndarray:
    """The mean of each value with those up to `reach` places from it."""
    places = np.arange(len(y))
    first = np.maximum(places - reach, 0)
    stop = np.minimum(places + reach + 1, len(y))
    totals = np.append(0.0, y.cumsum())
    return (totals[stop] - totals[first]) / (stop - first)


def _nyquist_frequency(cells: np.ndarray, step: float, mean_rate: float) -> float:
    """Half the first frequency at which the times are all in phase; infinite if there is none."""
    frequency, power = Spectrum.of(np.bincount(cells), step)
    coherence = power / (len(cells) * np.sinc(frequency * step)) ** 2
    lattice = frequency[(coherence > 0.9) & (frequency > 0.25 * mean_rate)]
    return lattice[0] / 2 if len(lattice) else math.inf
