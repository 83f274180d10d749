"""Fit many series in one call, over all cores, devices and machines."""

import collections
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import jax
import numpy as np
from jax.sharding import Mesh

from gpjx.core import archive
from gpjx.core.arrays import is_traced
from gpjx.core.devices import current_device
from gpjx.core.memory import Budget
from gpjx.core.sizes import ceiling_division
from gpjx.core.threads import in_threads
from gpjx.core.types import Array, DataLike
from gpjx.fitting.fit import Fit, plan_for, set_up
from gpjx.fitting.maximise import maximise
from gpjx.fitting.objective import BATCH
from gpjx.fitting.plan import Options, Plan
from gpjx.fitting.progress import Advance, progress_bar
from gpjx.fitting.result import FitResult, Optimum
from gpjx.fitting.search import Search
from gpjx.model.build import Problem, read_data
from gpjx.model.data import Observations
from gpjx.model.specification import Specification
from gpjx.solvers.base import Shape
from gpjx.tables.labels import check_indexes

Outcomes: TypeAlias = dict[int, Optimum | str]
"""By the index of a series, its optimum or why it has none."""

MOST_STACKED = 50_000
"""A series with more numbers than this keeps a core busy by itself, and is fitted on its own."""
FEWEST_BATCHES = 2
"""So that one batch is being fitted while the next is prepared."""


def split_series(**arguments: DataLike | None) -> list[Observations]:
    """Each series' own observations, from `xs`, `ys` and the rest, in that record's order."""
    check_indexes(**arguments)
    lists = {name: _entries(value, name) for name, value in arguments.items()}
    lengths = {name: len(entries) for name, entries in lists.items() if entries is not None}
    xs = lists["xs"]
    if (
        xs is None
        or "ys" not in lengths
        or len({*lengths.values()}) > 1
        or any(map(np.isscalar, xs))
    ):
        raise ValueError(
            f"Each argument must hold one array for each series, but their lengths are {lengths}. "
            "To share one x, pass [x] * len(ys)."
        )
    shared = {name: [value] * len(xs) for name, value in arguments.items()}
    columns = [lists[name] or shared[name] for name in arguments]
    return [Observations._make(series) for series in zip(*columns)]


def _entries(value: DataLike | None, name: str) -> list[DataLike] | None:
    """The entry for each series, or None for a value that they all share."""
    is_traced_array = isinstance(value, jax.Array) and is_traced(value)
    if is_traced_array or hasattr(value, "columns") or isinstance(value, dict):
        raise TypeError(
            f"{name} must be a list with one entry for each series, but is a "
            f"{type(value).__name__}."
        )
    if not np.iterable(value):
        return None
    return list(np.asarray(value) if isinstance(value, jax.Array) else cast(Iterable[Array], value))


class _Group(NamedTuple):
    """Series that can be stacked, by index, and the device that fits them."""

    device: jax.Device
    searches: dict[int, Search]


class _Preparation:
    """Sets up each series in turn. A series' own fault is noted; one in the options is raised."""

    def __init__(self, model: Specification, options: Options, advance: Advance) -> None:
        self.model = model
        self.options = options
        self.advance = advance
        self.plans: dict[tuple[int, bool], Plan] = {}
        self.problems: dict[int, Problem] = {}
        self.errors: dict[int, str] = {}

    def search(self, index: int, observations: Observations) -> Search | None:
        try:
            data = read_data(self.model, observations)
        except Exception as error:
            return self._fail(index, error)
        kind = (data.columns, data.rows.variances is None)
        if kind not in self.plans:
            self.plans[kind] = plan_for(self.model, data, self.options)
        try:
            self.problems[index], search = set_up(self.model, data, self.plans[kind])
        except Exception as error:
            return self._fail(index, error)
        return search

    def _fail(self, index: int, error: Exception) -> Search | None:
        self.errors[index] = _message(error)
        self.advance(1, "")
        return None


def fit_many(
    model: Specification,
    series: Sequence[Observations],
    options: Options,
    progress: bool | None,
    mesh: Mesh | None,
) -> list[Fit | str]:
    """The fit of each series, or the message of its error. See `GP.fit_many`."""
    devices = [current_device()] if mesh is None else list(mesh.devices.flat)
    is_local = [mesh is None or device.process_index == jax.process_index() for device in devices]

    with progress_bar(progress, "series", total=len(series)) as advance:
        budget = Budget()
        preparation = _Preparation(model, options, advance)

        def local_groups() -> Iterator[_Group]:
            """Every process prepares every series, as each returns all the posteriors."""
            for k, batch in enumerate(_batches(series, len(devices))):
                groups: dict[Hashable, dict[int, Search]] = collections.defaultdict(dict)
                for index in batch:
                    if search := preparation.search(index, series[index]):
                        groups[_stacking_key(index, search)][index] = search
                place = k % len(devices)
                if is_local[place]:
                    yield from (_Group(devices[place], searches) for searches in groups.values())

        def fit_group(group: _Group) -> Outcomes:
            searches = list(group.searches.values())
            system = searches[0].system
            with (
                jax.default_device(group.device),
                budget.reserving(system.solver.memory(Shape.of(system))),
            ):
                outcomes = _maximise_each(searches)
            advance(len(outcomes), "")
            return dict(zip(group.searches, outcomes))

        # This thread prepares them all: several would only fight over the interpreter lock.
        parts = in_threads(fit_group, local_groups())

    outcomes = {index: outcome for part in parts for index, outcome in part.items()}
    if not all(is_local):
        outcomes = _exchange(outcomes)
    outcomes |= preparation.errors
    in_order = [outcomes[index] for index in range(len(series))]
    return [
        outcome if isinstance(outcome, str) else Fit(preparation.problems[index], outcome)
        for index, outcome in enumerate(in_order)
    ]


def _message(error: Exception) -> str:
    is_ours = isinstance(error, ValueError | TypeError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"


def _maximise_each(searches: list[Search]) -> list[Optimum | str]:
    """`maximise`, with any error kept to the series that caused it."""
    try:
        return maximise(searches)
    except Exception as error:
        if len(searches) == 1:
            return [_message(error)]
    return [outcome for search in searches for outcome in _maximise_each([search])]


def _batches(series: Sequence[Observations], devices: int) -> list[list[int]]:
    """The indexes in batches of similar length, whose series mostly share a size class."""
    lengths = [operator.length_hint(each.x) if np.iterable(each.x) else 0 for each in series]
    longest_first = np.argsort(lengths, kind="stable")[::-1]  # So that the last to end is short.
    count = max(ceiling_division(len(series), BATCH), devices, FEWEST_BATCHES)
    return [batch.tolist() for batch in np.array_split(longest_first, count)]


def _stacking_key(index: int, search: Search) -> Hashable:
    """Series with equal keys can be stacked."""
    system = search.system
    numbers = system.padded_length * (system.trend.width + 2)
    if numbers > MOST_STACKED or system.solver.keeps_factor:
        return index
    return jax.tree.structure(system), system.padded_length, system.trend.width, search.pivot


_Message: TypeAlias = str | tuple[dict[str, Array], float, dict[str, object]]


def _exchange(outcomes: Outcomes) -> Outcomes:
    """Every process's outcomes. They travel as plain data, so no process can run another's code."""
    from jax.experimental.multihost_utils import process_allgather

    def pack(outcome: Optimum | str) -> _Message:
        if isinstance(outcome, str):
            return outcome
        return outcome.values, outcome.log_likelihood, vars(outcome.result)

    def unpack(message: _Message) -> Optimum | str:
        if isinstance(message, str):
            return message
        values, log_likelihood, result = message
        return Optimum(values, log_likelihood, FitResult(**result))  # type: ignore[arg-type]

    mine = [(index, pack(outcome)) for index, outcome in outcomes.items()]
    sent = np.frombuffer(archive.dumps(mine), np.uint8)
    sizes = np.ravel(process_allgather(np.array(len(sent))))
    received = process_allgather(np.pad(sent, (0, sizes.max() - len(sent))))
    everyone: Outcomes = {}
    for size, padded in zip(sizes, received):
        theirs = cast(list[tuple[int, _Message]], archive.loads(padded[:size].tobytes()))
        everyone |= {index: unpack(message) for index, message in theirs}
    return everyone
