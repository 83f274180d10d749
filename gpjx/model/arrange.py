"""Put rows in order of x, once, and keep the map between that order and the caller's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import assign, host, is_traced, namespace
from gpjx.core.checks import require_each
from gpjx.core.ordering import is_sorted, sorting_order
from gpjx.core.sizes import round_up
from gpjx.core.types import Array
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import NO_TIES, Gaussian, Ties
from gpjx.solvers.system import Rows


class RowMap(NamedTuple):
    """How a system's rows come from the caller's. It serves any y on the same x."""

    order: Array | None = None
    """The caller's row for each sorted row that counts. None if they are all in place."""
    tie_starts: Array | None = None
    """The first sorted row at each x. None if the system keeps its ties."""

    def sort(self, rows: Rows) -> Rows:
        return rows if self.order is None else rows.take(self.order)

    def collapse(self, rows: Rows) -> tuple[Rows, Ties]:
        """Replace sorted rows at one x by their weighted mean. `Ties` keeps all that this loses."""
        if self.tie_starts is None:
            return rows, NO_TIES
        starts = np.asarray(self.tie_starts)
        own_weights = np.ones_like(rows.y) if rows.weights is None else rows.weights
        weights = np.add.reduceat(own_weights, starts)
        means = np.add.reduceat(own_weights * rows.y, starts) / weights
        scatter = rows.y - np.repeat(means, np.diff(starts, append=len(rows.y)))
        own_logs = 0.0 if rows.weights is None else np.log(own_weights).sum()
        ties = Ties(
            removed=np.float64(len(rows.y) - len(starts)),
            squares=(own_weights * scatter**2).sum(),
            log_weights=np.log(weights).sum() - own_logs,
        )
        return Rows(rows.x[:, starts], means, weights), ties

    def restore(self, values: Array, length: int) -> Array:
        """A value for each sorted row, in the caller's order. Rows that were left out get NaN."""
        if self.order is None:
            return values[:length]
        count = len(self.order)  # Under a trace, it counts the padding too.
        return assign(np.full(max(length, count), np.nan), self.order, values[:count])[:length]


def sort_rows(rows: Rows, likelihood: Gaussian) -> tuple[Rows, RowMap]:
    """The rows in order. Concrete rows also lose those that are absent, and may have ties marked.

    Under a trace, the rows that do not count stay, and are absent.
    """
    row_map = RowMap(sorting_order(rows.x))
    rows = row_map.sort(rows)
    is_concrete = namespace(rows) is np
    # Concrete rows can serve a traced σ only by collapsing their ties, as if it were positive.
    has_noise = is_concrete if is_traced(likelihood) else bool(likelihood.sigma != 0)
    if not has_noise:
        rows = _without_exact_repeats(rows, likelihood)
    if namespace(rows) is not np:
        return rows, row_map

    if (is_absent := rows.is_absent).any():
        kept = np.flatnonzero(~is_absent)
        rows = rows.take(kept)
        row_map = RowMap(kept if row_map.order is None else row_map.order[kept])
    # Rows at one x have a sufficient mean only if their noise is all that tells them apart.
    if has_noise and rows.variances is None and rows.covariates is None:
        row_map = row_map._replace(tie_starts=_tie_starts(rows.x))
    return rows, row_map


def sort_traced_rows(rows: Rows, likelihood: Gaussian, length: int) -> tuple[Rows, RowMap]:
    """`sort_rows` for a traced x, padded to `length`. Rows already in order skip the work."""

    def in_place() -> tuple[Rows, RowMap]:
        return rows.padded(length), RowMap(jnp.arange(length, dtype=jnp.int32))

    def sort() -> tuple[Rows, RowMap]:
        return sort_rows(rows.padded(length), likelihood)

    return jax.lax.cond(is_sorted(rows.x) & (likelihood.sigma != 0), in_place, sort)


def pad_shards(rows: Rows, shards: int, unit: int) -> Rows:
    """Pad each device's rows, where they lie, to a multiple of `unit`."""
    each = len(rows.y) // shards
    length = round_up(each, unit)
    by_shard = jax.tree.map(lambda values: values.reshape(*values.shape[:-1], shards, each), rows)
    padded = by_shard.padded(length)
    return jax.tree.map(lambda values: values.reshape(*values.shape[:-2], shards * length), padded)


def _tie_starts(x: Array) -> np.ndarray | None:
    differs = x[:, 1:] != x[:, :-1]
    is_new = differs[0] if len(x) == 1 else differs.any(axis=0)
    return None if is_new.all() else np.append(0, np.flatnonzero(is_new) + 1)


def without_certain_rows(rows: Rows, kernel: Kernel, likelihood: Gaussian) -> Rows:
    """With no trend, an exact 0 where the process must be 0, as at its start, says nothing."""
    if kernel.is_stationary or is_traced(likelihood) or likelihood.sigma != 0:
        return rows
    variance = host(kernel.covariance(rows.x, rows.x)) + rows.noise(likelihood).variance
    is_certain = (variance == 0) & (rows.y == 0)
    return rows._replace(y=namespace(rows, variance).where(is_certain, np.nan, rows.y))


def _without_exact_repeats(rows: Rows, likelihood: Gaussian) -> Rows:
    """A noiseless observation given twice counts once. Two that disagree are impossible."""
    noise = rows.noise(likelihood)
    is_exact = noise.is_present & (noise.variance == 0)
    if namespace(rows, likelihood) is jnp:
        is_tied, agrees = _compare(rows.take(slice(-1)), rows.take(slice(1, None)))
        # Ties that disagree stay, and make V singular and the results NaN.
        is_repeat = jnp.append(False, is_exact[1:] & is_exact[:-1] & is_tied & agrees)
        return rows._replace(y=jnp.where(is_repeat, jnp.nan, rows.y))

    exact = np.flatnonzero(is_exact)  # Rows with some noise may lie between these.
    later = rows.take(exact[1:])
    is_tied, agrees = _compare(rows.take(exact[:-1]), later)
    rule = "With sigma = 0, x must not repeat with different y or covariates"
    require_each(
        ~is_tied | agrees, later.x[0], rule, "Let sigma be positive, or average the repeats."
    )
    return rows._replace(y=assign(rows.y.copy(), exact[1:][is_tied], np.nan))


def _compare(earlier: Rows, later: Rows) -> tuple[Array, Array]:
    """Whether each pair of rows has the same x, and whether it has the same y and covariates."""
    is_tied = (earlier.x == later.x).all(axis=0)
    agrees = earlier.y == later.y
    if earlier.covariates is not None and later.covariates is not None:
        agrees = agrees & (earlier.covariates == later.covariates).all(axis=0)
    return is_tied, agrees
