"""What a fit may change, and where it looks first. Every range comes from the data.

The fitter's coordinates θ are the logs of the parameters over their values in a base system,
in the order of `parameters`. A held parameter stays at θ = 0, and so keeps its exact value.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gpjx import inputs, periods
from gpjx.arrays import Array, namespace
from gpjx.data import ordinary_triangle
from gpjx.kernels import Custom, Kernel, Periodic, Product, Seasonal
from gpjx.kernels.base import Composite, Extent
from gpjx.kernels.oscillating import Oscillating
from gpjx.system import System


def parameters(system: System) -> dict[str, Array]:
    return {**system.kernel.parameters, "sigma": system.sigma}


def with_parameters(system: System, values: Mapping[str, Array]) -> System:
    return system._replace(
        kernel=system.kernel._with(values), sigma=values.get("sigma", system.sigma)
    )


def layout(values: Mapping[str, Array]) -> dict[str, slice]:
    """Where each parameter lies in θ."""
    slices, end = {}, 0
    for name, value in values.items():
        slices[name] = slice(end, end := end + np.size(value))
    return slices


def moved(system: System, theta: Array) -> System:
    base, factors = parameters(system), namespace(theta).exp(theta)
    return with_parameters(
        system,
        {k: base[k] * factors[at].reshape(np.shape(base[k])) for k, at in layout(base).items()},
    )


def _matching(pattern: Any, names: Collection[str], option: str) -> list[str]:
    prefix, _, last = str(pattern).rpartition(".")
    lone = not any("." in name for name in names)  # A single kernel is its own term 0.
    found = [
        name
        for name in names
        if name.rpartition(".")[2] == last
        and (not prefix or ("0." * lone + name).startswith(prefix + "."))
    ]
    if not found:
        raise ValueError(
            f"{option} names {pattern!r}, which the model lacks. It has {list(names)}."
        )
    return found


def _products(kernel: Kernel, at: str = "") -> Iterator[tuple[str, Product]]:
    if isinstance(kernel, Product):
        yield at, kernel
    for name, part in kernel._each(at) if isinstance(kernel, Composite) else ():
        yield from _products(part, name)


class Plan:
    """The part of a search that depends on the options alone."""

    def __init__(
        self,
        kernel: Kernel,
        sigma: Array,
        known_noise: bool,
        fixed: Any = (),
        bounds: Any = None,
        prior: bool = False,
    ) -> None:
        values = {**kernel.parameters, "sigma": sigma}
        patterns: Iterable[str] = [fixed] if isinstance(fixed, str) else fixed or ()
        held = {name for pattern in patterns for name in _matching(pattern, values, "fixed")}
        held |= {at + "period" for at, leaf in kernel._leaves() if isinstance(leaf, Seasonal)}
        held |= {k for k, v in values.items() if v is not None and np.isinf(v).all()}
        held |= {"sigma"} if sigma == 0 else set()
        self.bounds = self._read_bounds({} if bounds is None else bounds, values, held)
        for at, leaf in kernel._leaves():
            for name, value in leaf.arguments.items() if isinstance(leaf, Custom) else ():
                if at + name not in held and not np.all(value):
                    raise ValueError(
                        f"fit tunes {name!r} on a log scale, so it cannot start at 0. Fix it, "
                        "or start it elsewhere."
                    )

        # A product needs one free amplitude. Each of the others is held, beside the one that leads.
        self.redundant: dict[str, list[str]] = {}
        for at, product in _products(kernel):
            leading = product._amplitudes((values.keys() - held).__contains__, at)
            for name, part in product._each(at):
                if (
                    not isinstance(part, Composite)
                    and (tau := name + "tau") not in leading
                    and leading
                ):
                    self.redundant[tau] = leading
                    held |= (
                        {tau} if not prior and tau not in self.bounds and values[tau] > 0 else set()
                    )
        self.free = [name for name in values if name not in held]
        self.amplitudes = kernel._amplitudes(lambda name: name not in held)

        # If σ and the amplitudes may all scale together, the best scale has a closed form.
        self.scaled = self.amplitudes + ["sigma"] * ("sigma" in self.free)
        self.profile = bool(self.amplitudes) and ("sigma" in self.free or sigma == 0)
        self.profile &= not (known_noise or prior or self.bounds.keys() & set(self.scaled))
        defaults = {
            at + "lengthscale": 100 * leaf.period
            for at, leaf in kernel._leaves()
            if isinstance(leaf, Seasonal)
        }
        self.given = any(
            values[k] is not None and np.any(values[k] != defaults.get(k, 1.0)) for k in self.free
        )
        self.sigma_given = sigma is not None

    @staticmethod
    def _read_bounds(bounds: Any, values: Mapping[str, Array], held: set[str]) -> dict[str, Any]:
        if not isinstance(bounds, Mapping):
            raise TypeError(
                f'bounds must be a dict such as {{"tau": (0.1, 10)}}, but is {bounds!r}.'
            )
        read = {}
        for pattern, pair in sorted(bounds.items(), key=lambda item: str(item[0]).count(".")):
            rule = (
                f"bounds for {pattern!r} must be (low, high) with 0 ≤ low ≤ high and high > 0, "
                f"but are {pair!r}."
            )
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ValueError(rule)
            low, high = (
                inputs.number(d if v is None else v, "A bound")
                for v, d in zip(pair, (0.0, math.inf))
            )
            for name in _matching(pattern, values, "bounds"):
                if {low.size, high.size} - {1, np.size(values[name])} or not np.all(
                    (low >= 0) & (low <= high) & (high > 0) & (low < math.inf)
                ):
                    raise ValueError(rule)
                if name not in held:
                    read[name] = low, high
                elif values[name] is not None and np.any(
                    (values[name] < low) | (values[name] > high)
                ):
                    raise ValueError(
                        f"{name} is held at {values[name]}, outside its bounds {pair!r}."
                    )
        return read


def _extent(x: np.ndarray) -> Extent:
    columns = x if len(x) == 1 else np.sort(x)
    span, stride = columns[:, -1] - columns[:, 0], x.shape[1] // 4096 + 1
    gaps = [np.sort(gap[gap > 0]) for gap in columns[:, 1::stride] - columns[:, :-1:stride]]
    span = np.where(span > 0, span, 1.0)
    spacing = np.array(
        [gap[len(gap) // 2] if len(gap) else s / x.shape[1] for gap, s in zip(gaps, span)]
    )
    deviation = x.std(1) if len(x) > 1 else span
    magnitude = np.abs(columns[:, [0, -1]]).max(1)
    return Extent(
        span,
        spacing,
        np.where(deviation > 0, deviation, 1.0),
        np.where(magnitude > 0, magnitude, 1.0),
        x.shape[1],
    )


@functools.cache
def _design(count: int, dimensions: int) -> np.ndarray:
    """A fixed Latin hypercube that begins with the centre."""
    cells = np.tile(np.arange(count - 1), (dimensions, 1))
    cube = (np.random.default_rng(0).permuted(cells, axis=1).T + 0.5) / (count - 1)
    return np.vstack([np.full(dimensions, 0.5), cube])


@dataclasses.dataclass
class Start:
    theta: np.ndarray
    units: np.ndarray
    protected: bool = False


class Search:
    """One series' base system, limits and candidate starts."""

    def __init__(self, system: System, plan: Plan) -> None:
        self.plan, rows = plan, system.rows
        self.extent = _extent(rows.x)
        spread = math.sqrt(
            (ordinary_triangle(system)[-1, -1] ** 2 + system.ties.squares / self._weight(system))
            / len(rows.y)
        )
        size = np.abs(rows.y).max() or 1.0
        self.degenerate = (
            spread <= 2e-15 * size
            and rows.variances is None
            and ("sigma" in plan.free or system.sigma == 0)
        )
        base = {
            k: 1.0 * (v == 0) + v if k in plan.free else v for k, v in parameters(system).items()
        }
        self.system, self.slices = with_parameters(system, base), layout(base)
        self.base = np.log(np.abs(np.concatenate([np.ravel(v) for v in base.values()])))
        self.spread, self.periods = max(spread, 1e-16 * size), dict(self._periods())
        self._set_ranges()

    @staticmethod
    def _weight(system: System) -> float:
        weights = system.rows.weights
        return 1.0 if weights is None else weights.mean()

    def _periods(self) -> Iterator[tuple[str, list[float]]]:
        """Starts for each free period, in what the periods before it leave unexplained."""
        rows, free = self.system.rows, self.plan.free
        known: dict[Any, list[float]] = collections.defaultdict(list)
        leaves: list[tuple[str, Any]] = [
            (at + "period", leaf)
            for at, leaf in self.system.kernel._leaves()
            if isinstance(leaf, Oscillating)
        ]
        # Held periods come first, then those that the user gave or bounded.
        for name, leaf in sorted(
            leaves, key=lambda k: (k[0] in free, k[1].period == 1, k[0] not in self.plan.bounds)
        ):
            found = [leaf.period]
            if name in free:
                t, spacing = (leaf._own(a)[0] for a in (rows.x, self.extent.spacing))
                given, bounds = leaf.period != 1, self.plan.bounds.get(name, (0.0, math.inf))
                near = leaf.period if given else None
                found = periods.likely(t, rows.y, spacing, known[leaf.columns], bounds, near)
                yield name, (found := found + [leaf.period] * int(given or not found))
            known[leaf.columns].append(found[0])

    def _set_ranges(self) -> None:
        """Set each coordinate's plausible range (`near`, `far`) and limits (`low`, `high`)."""
        system, plan, spread = self.system, self.plan, self.spread
        values, rows, weight = parameters(system), system.rows, math.sqrt(self._weight(system))
        ranges = {}
        for at, leaf in system.kernel._leaves():
            own = Extent._make([*map(leaf._own, self.extent[:-1]), self.extent.count])
            ranges.update({at + k: np.array(v) for k, v in leaf._plausible(own).items()})
        for name, leading in plan.redundant.items():
            typical = np.sqrt(ranges[name].prod() / 10)
            ranges[name] = np.array([typical, typical])
            for lead in leading if name not in plan.free and values[name] else ():
                ranges[lead] = ranges[lead] * typical / values[name]

        self.pivot = None
        if (
            plan.profile and not self.degenerate
        ):  # One coordinate is held, and sets the unit of the rest.
            self.pivot = plan.scaled[-1]
            noise = values[self.pivot] / (
                weight if self.pivot == "sigma" else np.sqrt(ranges[self.pivot].prod())
            )
        else:
            rough = (
                np.sqrt(np.mean(np.diff(rows.y) ** 2) / 2)
                if len(rows.x) == 1 < len(rows.y)
                else spread / 3
            )
            noise = np.clip(rough, 1e-3 * spread, spread)
        ranges["sigma"] = np.array([noise / 3, spread]) * weight

        self.near, self.far, self.low, self.high = limits = np.zeros((4, len(self.base)))
        # A dense factorisation needs τ/σ well below 1/√(n·eps).
        ceiling = 5e4 / math.sqrt(len(rows.y)) if system.solver == "dense" and plan.profile else 1e8
        for name in (name for name in plan.free if name != self.pivot):
            kind = name.rpartition(".")[2]
            carries_noise = (
                kind == "tau" and name not in plan.redundant and self._is_amplitude(name)
            )
            near, far = np.sort(ranges[name], 0) * (noise if carries_noise else 1.0)
            below, above = {"tau": (1e-6, ceiling), "sigma": (1e-9, 1e3), "period": (0.3, 1e3)}.get(
                kind, (1e-3, 1e4)
            )
            shortest = min(self.periods.get(name, [math.inf]))
            low, high = np.minimum(near, shortest) * below, far * above
            if plan.given and (name != "sigma" or plan.sigma_given) and not self.degenerate:
                low, high = (
                    np.minimum(low, np.abs(values[name])),
                    np.maximum(high, np.abs(values[name])),
                )
            if name in plan.bounds:
                least, most = plan.bounds[name]
                low = np.where(least > 0, least, np.minimum(low, most * below))
                high = np.where(most < math.inf, most, np.maximum(high, least * above))
            for limit, value in zip(
                limits, (np.clip(near, low, high), np.clip(far, low, high), low, high)
            ):
                limit[self.slices[name]] = np.ravel(np.log(value)) - self.base[self.slices[name]]

    def _is_amplitude(self, name: str) -> bool:
        leaf = dict(self.system.kernel._leaves())[name.removesuffix("tau")]
        return bool(leaf._amplitudes(lambda _: True))

    @functools.cached_property
    def searched(self) -> list[str]:
        return [name for name in self.plan.free if name != self.pivot]

    @functools.cached_property
    def _is_line(self) -> bool:
        return (self.low < self.high).sum() == 1 and not self.searched[0].endswith("period")

    @functools.cached_property
    def _is_cheap(self) -> bool:
        return len(self.system.rows.y) <= (640 if self.system.solver == "dense" else 20_000)

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        """Points at which to compare values. The last is the user's own."""
        own, n = np.clip(0.0, self.low, self.high), len(self.system.rows.y)
        if self.degenerate or (self.low == self.high).all():
            return self.near[None]
        if self._is_line:  # A grid, with a few wider steps out to the flat ends.
            grid = np.linspace(self.near, self.far, max(n.bit_length() + 1, min(24, 8192 // n)))
            beyond = np.array([[2.0], [5.0], [np.inf]])
            points = np.vstack([self.near - beyond[::-1], grid, self.far + beyond, own])
            return np.clip(points, self.low, self.high)
        groups = len(self.searched)
        design = _design(
            min(12 * groups, 60) if self._is_cheap else 4 * min(groups, 6), groups + len(own)
        )
        fractions = np.zeros((len(design), len(own)))
        for j, name in enumerate(self.searched):  # The entries of an array move mostly together.
            entries = self.slices[name]
            apart = 0.5 * (entries.stop > entries.start + 1)
            fractions[:, entries] = design[:, [j]] + (design[:, groups:][:, entries] - 0.5) * apart
        points = self.near + fractions * (self.far - self.near)
        leaves = dict(self.system.kernel._leaves())
        longest = max(map(len, self.periods.values()), default=0)
        for name, found in self.periods.items():
            j, is_sharp = (
                self.slices[name].start,
                isinstance(leaves[name.removesuffix("period")], Periodic),
            )
            choices = np.log(found + found[:1] * (longest - len(found))) - self.base[j]
            chosen = points if is_sharp else points[::2]
            chosen[:, j] = np.resize(choices, len(chosen))

        return np.clip(np.vstack([points, own]), self.low, self.high)

    def starts(self, values: np.ndarray) -> list[Start]:
        """The candidates worth refining, given the objective's value at each; higher is better."""
        values, points = np.where(np.isnan(values), -np.inf, values), self.candidates
        if len(points) == 1:
            return [Start(points[0], np.ones_like(self.low))]
        starts = (
            self._peaks(points[:-1], values[:-1])
            if self._is_line
            else self._leaders(points, values)
        )
        if self.plan.given or (values[-1] > values[:-1].max() and self._is_line):
            starts.append(Start(points[-1], self._units(points[-1]), protected=True))
        return starts

    def _units(self, theta: np.ndarray) -> np.ndarray:
        units = np.ones_like(theta)
        for at, leaf in self.system.kernel._leaves():
            if isinstance(leaf, Periodic):  # A change that shifts the last cycle's phase a little.
                j = self.slices[at + "period"].start
                units[j] = min(
                    0.1 * leaf.period * np.exp(theta[j]) / leaf._own(self.extent.span)[0], 1.0
                )
        return units

    def _leaders(self, points: np.ndarray, values: np.ndarray) -> list[Start]:
        """The best few that are not close together."""
        chosen: list[np.ndarray] = []
        wanted = (5 if self._is_cheap else 3) - self.plan.given
        points = points[np.argsort(-values, kind="stable")]
        # A climb cannot leave its period, so the best point of each of the best periods leads.
        by_period = points[:, [self.slices[name].start for name in self.periods]]
        firsts = np.sort(np.unique(by_period, axis=0, return_index=True)[1])[: wanted - 2]
        for point in [*points[firsts], *points]:
            apart = (
                np.abs(point - other) > np.minimum(0.7, 3 * self._units(point)) for other in chosen
            )
            if len(chosen) < wanted and all(map(np.any, apart)):
                chosen.append(point)
        return [Start(point, self._units(point)) for point in chosen]

    def _peaks(self, points: np.ndarray, values: np.ndarray) -> list[Start]:
        """The top of a parabola through each peak of the grid that might be the highest."""
        j = int(np.argmax(self.high - self.low))
        t, first = np.unique(points[:, j], return_index=True)
        t, f, peaks = t.tolist(), [-math.inf, *values[first].tolist(), -math.inf], []
        for i in range(len(t)):
            left, here, right = f[i : i + 3]
            if here < max(left, right):
                continue
            top, hope, unit = t[i], here, 1.0
            if min(left, right) > -math.inf:
                a, b = t[i] - t[i - 1], t[i + 1] - t[i]
                curvature = 2 * ((here - left) / a + (here - right) / b) / (a + b)
                slope = (here - left) / a - curvature * a / 2
                if curvature > 1e-3:
                    top, hope, unit = (
                        top + slope / curvature,
                        here + curvature * (a + b) ** 2 / 8,
                        curvature**-0.5,
                    )
            if hope >= max(f) - 1e-3:
                theta = points[0].copy()
                theta[j] = top
                peaks.append((here, Start(theta, np.full_like(theta, unit))))
        return [start for _, start in sorted(peaks, key=lambda peak: -peak[0])[:3]]
