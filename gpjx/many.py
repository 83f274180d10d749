"""Fit many series in one call, over all cores, devices and machines."""

import collections
import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import jax
import numpy as np
from jax.sharding import Mesh

from gpjx import labels, records
from gpjx.arrays import boundary, in_threads, is_traced
from gpjx.data import Data
from gpjx.fitting import BATCH, ConvergenceWarning, FitResult, Fitted, failure, progress_bar
from gpjx.optional import need
from gpjx.posterior import Posterior
from gpjx.starts import Search

STACKED = 50_000
"""A series with more numbers than this is fitted on its own."""


class Failure(ValueError):
    """The slot of a series that could not be fitted. It is false, and using it raises it."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name in dir(Posterior) or name in Posterior._leaf_fields:
            raise Failure(*self.args)
        raise AttributeError(name)


class Fits(Sequence[Any]):
    """A `Posterior` for each series, or a `Failure`. `errors` has their messages by index."""

    def __init__(self, slots: list[Any], build: Callable[..., Posterior]) -> None:
        self._slots, self._build = slots, build
        self.errors = {i: slot for i, slot in enumerate(slots) if isinstance(slot, str)}

    def __len__(self) -> int:
        return len(self._slots)

    def __repr__(self) -> str:
        return f"Fits({len(self)} series, {len(self.errors)} failed)"

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    @boundary
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        # Built on demand, so that thousands of dense factors are never held at once.
        slot = self._slots[index]
        return (
            Failure(f"Series {index % len(self)} failed: {slot}")
            if isinstance(slot, str)
            else self._build(*slot)
        )

    def to_frame(self) -> Any:
        """A pandas frame with each series' size, parameters, likelihood and status."""

        def row(slot: Any) -> dict[str, Any]:
            if isinstance(slot, str):
                return {"converged": False, "status": "failed", "message": slot}
            _, search, (values, value, result) = slot
            flat = {
                f"{name}[{j}]" if np.ndim(entries) else name: float(entry)
                for name, entries in values.items()
                for j, entry in enumerate(np.ravel(entries))
            }
            status = "converged" if result.converged else "not converged"
            outcome = {"converged": result.converged, "status": status, "message": result.message}
            return {
                "n": int(search.system.count),
                **flat,
                "log_marginal_likelihood": value,
                **outcome,
            }

        rows = list(map(row, self._slots))
        columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
        return need("pandas", "pandas").DataFrame(rows, columns=list(columns)).rename_axis("series")


class _OptionError(Exception):
    pass


@contextlib.contextmanager
def not_the_series_fault() -> Iterator[None]:
    """Let an error in the options stop the whole call."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise _OptionError from error


def series(**arguments: Any) -> list[tuple[Any, ...]]:
    """Each series' own arguments."""
    labels.check_indexes(**arguments)
    for name, value in arguments.items():
        if (
            is_traced(value)
            if isinstance(value, jax.Array)
            else hasattr(value, "columns") or isinstance(value, dict)
        ):
            raise TypeError(
                f"{name} must be a list with one entry for each series, but is a "
                f"{type(value).__name__}."
            )
    lists = {
        k: list(np.asarray(v) if isinstance(v, jax.Array) else v)
        for k, v in arguments.items()
        if np.iterable(v)
    }
    lengths = {name: len(value) for name, value in lists.items()}
    if (
        len(set(lengths.values())) != 1
        or not {"xs", "ys"} <= lists.keys()
        or any(map(np.isscalar, lists["xs"]))
    ):
        raise ValueError(
            f"Each argument must hold one array for each series, but their lengths are {lengths}. "
            "To share one x, pass [x] * len(ys)."
        )
    return list(
        zip(*(lists.get(name, [value] * lengths["xs"]) for name, value in arguments.items()))
    )


def _exchange(fits: dict[int, Fitted | None]) -> dict[int, Fitted | None]:
    """Every process's results, as the same plain records that `save` writes."""
    from jax.experimental.multihost_utils import process_allgather

    plain = [(i, fit and (*fit[:2], vars(fit.result))) for i, fit in fits.items()]
    message = np.frombuffer(records.dumps(plain), np.uint8)
    sizes = np.ravel(process_allgather(np.array(len(message))))
    messages = process_allgather(np.pad(message, (0, sizes.max() - len(message))))
    received = (
        pair for size, row in zip(sizes, messages) for pair in records.loads(row[:size].tobytes())
    )
    return {i: fit and Fitted(fit[0], fit[1], FitResult(**fit[2])) for i, fit in received}


def fit_all(
    series: Sequence[tuple[Any, ...]],
    prepare: Callable[..., tuple[Data, Search]],
    fit: Callable[[list[Search]], list[Fitted | None]],
    build: Callable[..., Posterior],
    progress: bool | None,
    mesh: Mesh | None,
) -> Fits:
    slots: list[Any] = [None] * len(series)
    devices = [jax.config.jax_default_device] if mesh is None else list(mesh.devices.flat)  # type: ignore[attr-defined]
    mine = [mesh is None or device.process_index == jax.process_index() for device in devices]

    def prepared(batches: list[np.ndarray]) -> Iterator[tuple[Any, list[int]]]:
        """Groups of series that are alike, each with its device. Only this process's are given."""
        for k, batch in enumerate(batches):
            groups, place = collections.defaultdict(list), k % len(devices)
            for i in batch.tolist():
                try:
                    slots[i] = _, search = prepare(*series[i])
                except (ValueError, TypeError) as error:
                    slots[i] = str(error)
                    report()
                    continue
                system = search.system
                alone = system.size * (system.width + 2) > STACKED or system.solver == "dense"
                structure = jax.tree.structure(system), system.size, system.width
                groups[structure, search.pivot, alone and i].append(i)
            yield from ((devices[place], group) for group in groups.values() if mine[place])

    def work(task: tuple[Any, list[int]]) -> dict[int, Fitted | None]:
        device, group = task
        with jax.default_device(device):
            fits = fit([slots[i][1] for i in group])
        report("", len(group))
        return dict(zip(group, fits))

    lengths = [operator.length_hint(x) if np.iterable(x) else 0 for x, *_ in series]
    by_length = np.argsort(lengths, kind="stable")
    batches = np.array_split(by_length, max(-(-len(series) // BATCH), len(devices), 2))
    with progress_bar(progress, total=len(series), unit=" series") as report:
        try:  # Threads that all prepare would only fight over the interpreter lock.
            parts = in_threads(work, prepared(batches))
        except _OptionError as error:
            raise error.__cause__ from None  # type: ignore[misc]
    fits = {i: fit for part in parts for i, fit in part.items()}
    for i, found in (fits if all(mine) else _exchange(fits)).items():
        slots[i] = failure(slots[i][1]) if found is None else (*slots[i], found)

    result = Fits(slots, build)
    unsettled = [
        i for i, slot in enumerate(slots) if i not in result.errors and not slot[2].result.converged
    ]
    for indices, what in (
        (list(result.errors), "could not be fitted"),
        (unsettled, "did not converge"),
    ):
        if indices:
            message = f"{len(indices)} of {len(slots)} series {what}, at indices {indices[:20]}."
            warnings.warn(message + " See .to_frame().", ConvergenceWarning, stacklevel=4)
    return result
