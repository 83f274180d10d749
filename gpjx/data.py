"""From the user's observations to the sorted system that solvers take."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs, labels
from gpjx.arrays import (
    Array,
    Internal,
    argsort,
    host,
    is_sorted,
    is_traced,
    namespace,
    preceding,
    require,
    size_class,
)
from gpjx.inputs import Schema, check
from gpjx.kernels import Kernel
from gpjx.leastsquares import check_count, check_design, host_triangle
from gpjx.pytree import static
from gpjx.solvers.schedules import DEPTH
from gpjx.system import Rows, System, Ties, exponents


def noise_columns(
    yerr: Any, weights: Any, n: int, used: Array = True
) -> tuple[Array, Array, Array]:
    """The weights, the variances yerr², and their validity in the `used` rows."""
    valid, read = 1.0, list[Array]()
    for name, given in (("weights", weights), ("yerr", yerr)):
        values = None if given is None else inputs.vector(given, name, n)
        if values is not None:
            ok = (values >= 0) & (values < np.inf) | ~namespace(used).asarray(used)
            valid = valid * check(ok, values, f"{name} must be finite and not negative", "")
        read.append(values)
    return (
        None if weights is None else read[0].copy(),
        None if yerr is None else read[1] ** 2,
        valid,
    )


def response(
    y: Any, n: int, weights: Any, yerr: Any = None, against: str = "x"
) -> tuple[Array, ...]:
    """y with NaN where a row is missing or has no weight, and then `noise_columns`."""
    y = inputs.vector(y, "y").copy()
    if len(y) != n or not n:
        raise ValueError(
            f"{against} and y must have the same length and not be empty, but have lengths "
            f"{n} and {len(y)}."
        )
    xp = namespace(y)
    if xp is np:  # Under a trace, an infinite y makes the results NaN by itself.
        check(~np.isinf(y), y, "y must not be infinite", "Use NaN for a missing value.")
    weights, variances, valid = noise_columns(yerr, weights, n, ~xp.isnan(y))
    if weights is not None:
        y = namespace(y, weights).where(weights == 0, np.nan, y)
    return y, weights, variances, valid


def _check_magnitude(y: np.ndarray) -> None:
    """The solvers multiply variances together, so the fourth power of y must be a float."""
    if (size := max(np.fmax.reduce(y), -np.fmin.reduce(y))) > 1e60 or 0 < size < 1e-60:
        raise ValueError(
            f"The largest |y| must be between 1e-60 and 1e60, but is {size:.3g}. Change its units."
        )


def design(
    data: Any, what: str, n: int | None, schema: Schema | None = None, used: Array = ...
) -> tuple[Array, Schema]:
    """Regression columns, shape (p, n), with categories as indicators against the first level."""
    columns = inputs.read(data, what)
    if n is not None and len(columns[0].values) != n:
        raise ValueError(f"{what} must have {n} rows, but has {len(columns[0].values)}.")
    used = ... if is_traced(used) else used
    schema = schema or Schema.learn(columns, what, used)
    matrix = inputs.stack(schema.encode(columns, used), len(columns[0].values))
    if not isinstance(matrix, jax.Array):
        for name, column in zip(schema.names, matrix):
            ok = np.isfinite(column) | (False if used is ... else ~used)
            check(
                ok, column, f"Column {name!r} of {what} must be finite", "Drop or fill such rows."
            )
    return matrix, schema


def trend_names(schema: Schema, degree: int) -> list[str]:
    def name(powers: tuple[int, ...]) -> str:
        factors = [x if k == 1 else f"{x}^{k}" for x, k in zip(schema.names, powers) if k]
        return "*".join(factors) or "intercept"

    return list(map(name, exponents(len(schema.fields), degree)))


def known_mean(mean: Any, x: Array) -> Array:
    """μ at points of shape (d, m)."""
    if not callable(mean):
        return 0.0 if mean is None else mean
    values = inputs.number(mean(x[0] if len(x) == 1 else x.T), "The mean function's result")
    if values.shape not in ((), x.shape[1:], (x.shape[1], 1)):
        raise ValueError(
            f"mean must take all of x and give one value for each of its {x.shape[1]} rows, "
            f"but gave shape {values.shape}."
        )
    values = namespace(values).broadcast_to(values.reshape(-1), x.shape[1:])
    return values * check(abs(values) < np.inf, values, "The mean function must be finite", "")


class Data(Internal):
    """Checked observations in the caller's order, and how to read more input like them."""

    rows: Rows
    mean: Any
    valid: Array
    schema: Schema = static()
    covariate_schema: Schema | None = static()
    name: str = static()
    index: labels.Index = static(default=labels.Index())

    @classmethod
    def read(
        cls, x: Any, y: Any, yerr: Any, weights: Any, covariates: Any, mean: Any, shift: bool
    ) -> Self:
        labels.check_indexes(x=x, y=y, yerr=yerr, weights=weights, covariates=covariates)
        index, name = (
            labels.Index(x if hasattr(x, "iloc") or not hasattr(y, "iloc") else y),
            getattr(y, "name", None),
        )
        x, schema = inputs.points(x, shift=shift)
        y, weights, variances, valid = response(y, x.shape[1], weights, yerr)
        if not isinstance(y, jax.Array):
            _check_magnitude(y)
        if isinstance(x, jax.Array):
            valid = valid * require(jnp.isfinite(x).all(), lambda: "x must be finite.")
        covariate_schema = None
        if covariates is not None:
            covariates, covariate_schema = design(
                covariates, "covariates", len(y), used=~namespace(y).isnan(y)
            )
        rows = Rows(x, y, weights, variances, covariates)
        return cls(rows, mean, valid, schema, covariate_schema, str(name or "y"), index)

    def names(self, degree: int) -> list[str]:
        """The names of the columns with a flat prior."""
        return trend_names(self.schema, degree) + (
            self.covariate_schema.names if self.covariate_schema else []
        )

    def arranged(
        self, sigma: Array, solver: Callable[[int], str], shards: int = 1
    ) -> tuple[Rows, Array]:
        """The sorted rows, less the known mean, and where each came from; None if in place."""
        rows = host(self.rows) if shards == 1 else self.rows
        if self.mean is not None:
            rows = rows._replace(y=rows.y - known_mean(self.mean, rows.x))
        if shards > 1:  # Each shard is padded where it lies.
            split = jax.tree.map(lambda a: a.reshape(*a.shape[:-1], shards, -1), rows)
            split = split.padded(-(-split.y.shape[1] // DEPTH) * DEPTH)
            return jax.tree.map(lambda a: a.reshape(*a.shape[:-2], -1), split), None
        if not isinstance(rows.x, jax.Array):
            return _sorted(rows, sigma)
        size = len(rows.y) if solver(len(rows.y)) == "dense" else size_class(len(rows.y))
        return jax.lax.cond(
            is_sorted(rows.x) & (sigma != 0),
            lambda: (rows.padded(size), jnp.arange(size, dtype=jnp.int32)),
            lambda: _sorted(rows.padded(size), sigma),
        )

    def system(
        self,
        kernel: Kernel,
        sigma: Array,
        degree: int,
        solver: Callable[[int], str],
        schedule: str,
        shards: int = 1,
    ) -> System:
        """The system for a bound kernel. `solver` names the solver for a number of rows."""
        rows, valid, ties = self.arranged(sigma, solver, shards)[0], self.valid, Ties()
        xp, p = namespace(rows), len(self.names(degree))
        count = (~xp.isnan(rows.y)).sum(dtype=np.int32).astype(float)
        check_count(len(self.rows.y) if xp is jnp else int(count), p)
        if (
            xp is np
            and rows.variances is None
            and rows.covariates is None
            and (is_traced(sigma) or sigma != 0)
        ):
            rows, ties = _collapsed(rows)

        corner, end, level = _landmarks(rows)
        origin = corner - xp.where(end > corner, (end - corner) / xp.maximum(count - 1, 1), 1.0)
        level = level if degree >= 0 else np.zeros(len(level))
        system = System(
            kernel,
            sigma,
            rows,
            count,
            corner,
            origin,
            level,
            ties,
            valid,
            degree,
            solver(len(rows.y)),
            schedule,
        )
        if xp is np and (
            rows.covariates is not None or len(rows.x) > 1 or not _has_distinct(rows.x[0], p)
        ):
            R = ordinary_triangle(system)
            # A covariate counts at its own size, so its rounding error is not taken for signal.
            offsets = (
                np.append(np.zeros(p + 1 - len(level)), np.abs(level[:-1])) * len(rows.y) ** 0.5
            )
            check_design(
                R, np.linalg.norm(R[:, :-1], axis=0) + offsets, self.names(degree), int(count)
            )
        if shards > 1:
            valid *= require(
                rows.x[0] >= preceding(rows.x[0], -np.inf), lambda: "Sharded x must be sorted."
            )
        valid *= system.process._check_domain(rows.x)
        return system._replace(valid=valid if isinstance(valid, jax.Array) else np.float64(valid))


def _sorted(rows: Rows, sigma: Array) -> tuple[Rows, Array]:
    order = argsort(rows.x)
    rows = rows if order is None else rows.take(order)
    # With concrete data and a traced σ, ties are collapsed instead.
    if not (namespace(rows) is np if is_traced(sigma) else sigma != 0):
        rows = _without_exact_repeats(rows, sigma)
    if namespace(rows) is np and (gaps := np.isnan(rows.y)).any():
        kept = np.flatnonzero(~gaps)
        return rows.take(kept), kept if order is None else order[kept]
    return rows, order


def _landmarks(rows: Rows) -> tuple[Array, Array, Array]:
    """The least and greatest x, and the greatest covariates and y. No result depends on them."""
    if namespace(rows) is np:
        ends = rows.x[:, [0, -1]].T if len(rows.x) == 1 else (rows.x.min(1), rows.x.max(1))
        return ends[0], ends[1], np.array([column.max() for column in rows.measured()])
    rows, d = jax.lax.stop_gradient(rows), len(rows.x)
    columns = [
        jnp.where(jnp.isnan(rows.y), -np.inf, c) for c in (*-rows.x, *rows.x, *rows.measured())
    ]
    # One joint reduction makes no temporaries, where each separate one would.
    tops = jax.lax.reduce(
        columns, [-np.inf] * len(columns), lambda a, b: list(map(jnp.maximum, a, b)), [0]
    )
    return -jnp.stack(tops[:d]), jnp.stack(tops[d : 2 * d]), jnp.stack(tops[2 * d :])


def _has_distinct(x: np.ndarray, count: int) -> bool:
    """Whether sorted x has at least `count` values, up to three."""
    inner = x.searchsorted(x[0], "right")
    return count < 2 or (inner < len(x) and (count < 3 or x[inner] < x[-1]))


def ordinary_triangle(system: System) -> np.ndarray:
    """R for [H, y] with V = I."""
    rows = system.rows
    return host_triangle(
        lambda run: np.array(system.columns(rows.take(run))).T, len(rows.y), system.width + 1
    )


def _without_exact_repeats(rows: Rows, sigma: Array) -> Rows:
    """A noiseless observation given twice counts once. Two that disagree are impossible."""
    xp = namespace(rows, sigma)
    seen, noise = rows.noise(sigma)
    exact = seen & (noise == 0)
    if xp is np:  # Rows with some noise may lie between the exact ones.
        at = np.flatnonzero(exact)
        before, after = rows.take(at[:-1]), rows.take(at[1:])
    else:
        before, after = rows.take(slice(-1)), rows.take(slice(1, None))
    tied, same = (before.x == after.x).all(0), before.y == after.y
    if rows.covariates is not None:
        same = same & (before.covariates == after.covariates).all(0)
    if xp is jnp:  # Ties that disagree stay, and make V singular and the results NaN.
        repeat = jnp.append(False, exact[1:] & exact[:-1] & tied & same)
        return rows._replace(y=jnp.where(repeat, jnp.nan, rows.y))
    remedy = "Let sigma be positive, or average the repeats."
    check(
        ~tied | same,
        after.x[0],
        "With sigma = 0, x must not repeat with different y or covariates",
        remedy,
    )
    y = rows.y.copy()
    y[at[1:][tied]] = np.nan
    return rows._replace(y=y)


def _collapsed(rows: Rows) -> tuple[Rows, Ties]:
    """Replace rows at one x by their weighted mean, which loses nothing but what `Ties` keeps."""
    fresh = (rows.x[:, 1:] != rows.x[:, :-1]).any(0)
    if fresh.all():
        return rows, Ties()
    starts = np.append(0, np.flatnonzero(fresh) + 1)
    each = np.ones_like(rows.y) if rows.weights is None else rows.weights
    weights = np.add.reduceat(each, starts)
    means = np.add.reduceat(each * rows.y, starts) / weights
    squares = (each * (rows.y - np.repeat(means, np.diff(starts, append=len(each)))) ** 2).sum()
    log_weights = np.log(weights).sum() - (0.0 if rows.weights is None else np.log(each).sum())
    return Rows(rows.x[:, starts], means, weights), Ties(
        np.float64(len(each) - len(starts)), squares, log_weights
    )
