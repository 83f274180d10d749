"""From the user's observations to the sorted system that solvers take."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, Internal, argsort, host, is_traced, namespace, require
from gpjx.inputs import Schema, check
from gpjx.kernels import Kernel
from gpjx.leastsquares import check_count, check_design, host_triangle
from gpjx.pytree import static
from gpjx.system import Rows, System, Ties, exponents


def noise_columns(
    yerr: Any, weights: Any, n: int, used: Array = True
) -> tuple[Array, Array, Array]:
    """The weights, the variances yerr², and their validity in the `used` rows."""
    valid, read = 1.0, []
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
            f"{against} and y must have the same length and not be empty, but have lengths {n} and {len(y)}."
        )
    xp = namespace(y)
    if xp is np:  # Under a trace, an infinite y makes the results NaN by itself.
        check(~np.isinf(y), y, "y must not be infinite", "Use NaN for a missing value.")
    weights, variances, valid = noise_columns(yerr, weights, n, ~xp.isnan(y))
    if weights is not None:
        y = namespace(y, weights).where(weights == 0, np.nan, y)
    return y, weights, variances, valid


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


def _constant(array: Array) -> Array:
    """For offsets that no result depends on."""
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


class Data(Internal):
    """Checked observations in the caller's order, and how to read more input like them."""

    rows: Rows
    mean: Any
    valid: Array
    schema: Schema = static()
    covariate_schema: Schema | None = static()
    name: str = static()
    index: inputs.Index = static(default=inputs.Index())

    @classmethod
    def read(
        cls, x: Any, y: Any, yerr: Any, weights: Any, covariates: Any, mean: Any, shift: bool
    ) -> Self:
        inputs.check_indexes(x=x, y=y, yerr=yerr, weights=weights, covariates=covariates)
        index, name = (
            inputs.Index(x if hasattr(x, "iloc") or not hasattr(y, "iloc") else y),
            getattr(y, "name", None),
        )
        x, schema = inputs.points(x, shift=shift)
        y, weights, variances, valid = response(y, x.shape[1], weights, yerr)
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
        self, sigma: Array, degree: int, presorted: bool = False
    ) -> tuple[Rows, Array, Array]:
        """Sorted rows less the known mean and their `level`; the level; and where each row came from.

        The level, the means of the covariates and of y, is zero without a flat constant to absorb it.
        """
        rows = host(self.rows) if not presorted else self.rows
        if self.mean is not None:
            rows = rows._replace(y=rows.y - known_mean(self.mean, rows.x))
        order = None if presorted else argsort(rows.x)
        if (
            isinstance(rows.y, np.ndarray)
            and not isinstance(order, jax.Array)
            and (gaps := np.isnan(rows.y)).any()
        ):
            order = np.flatnonzero(~gaps) if order is None else order[~gaps[order]]
        if order is not None:
            rows = rows.take(order)
        xp = namespace(rows)
        columns = [*(() if rows.covariates is None else rows.covariates), rows.y]
        level = np.zeros(len(columns))
        if degree >= 0:
            seen = True if xp is np else ~xp.isnan(rows.y)
            level = _constant(
                xp.stack([xp.mean(c, where=seen) if len(c) else 0.0 for c in columns])
            )
            covariates = None if rows.covariates is None else rows.covariates - level[:-1, None]
            rows = rows._replace(y=rows.y - level[-1], covariates=covariates)
        return _without_exact_repeats(rows, sigma), level, order

    def system(
        self,
        kernel: Kernel,
        sigma: Array,
        degree: int,
        solver: Callable[[int], str],
        schedule: str,
        presorted: bool = False,
    ) -> System:
        """The system for a bound kernel. `solver` names the solver for a number of rows."""
        rows, level, _ = self.arranged(sigma, degree, presorted)
        xp, valid = namespace(rows), self.valid
        seen = ~xp.isnan(rows.y)
        count, names = seen.sum() * 1.0, self.names(degree)
        check_count(len(seen) if xp is jnp else int(count), len(names))
        ties = Ties()
        if (
            xp is np
            and rows.variances is None
            and rows.covariates is None
            and (is_traced(sigma) or sigma != 0)
        ):
            rows, ties = _collapsed(rows)
            seen = seen[: len(rows.y)]
        x = _constant(rows.x)
        corner, end = (
            xp.min(x, 1, where=seen, initial=np.inf),
            xp.max(x, 1, where=seen, initial=-np.inf),
        )
        spacing = xp.where(end > corner, (end - corner) / xp.maximum(count - 1, 1), 1.0)
        system = System(
            kernel,
            sigma,
            rows,
            count,
            corner,
            corner - spacing,
            level,
            ties,
            valid,
            degree,
            solver(len(rows.y)),
            schedule,
        )
        if xp is np and (
            rows.covariates is not None or len(x) > 1 or not _has_distinct(x[0], len(names))
        ):
            R = ordinary_triangle(system)
            norms = np.linalg.norm(R[:, :-1], axis=0)
            # Covariates count at their own size, so that their rounding error is not taken for signal.
            norms[len(names) - len(level) + 1 :] += np.abs(level[:-1]) * np.sqrt(len(rows.y))
            check_design(R, norms, names, int(count))
        if presorted:
            valid = valid * require(
                (x[0, 1:] >= x[0, :-1]).all(), lambda: "Sharded x must be sorted."
            )
        valid = valid * system.process._check_domain(rows.x)
        return system._replace(valid=valid if isinstance(valid, jax.Array) else np.float64(valid))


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
    if not is_traced(sigma) and sigma != 0:
        return rows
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
