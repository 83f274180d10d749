"""What the user says of a model, and the defaults that fill in the rest."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import TypeAlias

import jax
import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import host, is_traced, namespace
from gpjx.core.checks import quoted, require_each, require_not_negative, require_one_of
from gpjx.core.pytree import Pytree, replace, set_fields, static
from gpjx.core.types import Array, DataLike, Numbers, Scalar
from gpjx.kernels import IntegratedBrownian, Kernel, Matern52
from gpjx.solvers.base import Solver
from gpjx.solvers.choose import check_option
from gpjx.solvers.statespace.solver import SCHEDULES
from gpjx.tables.read import read_numbers, read_scalar
from gpjx.trend import monomials
from gpjx.trend.monomials import CONSTANT, Monomial

MeanFunction: TypeAlias = Callable[[Array], DataLike]
"""It gets all of x, with shape (n,) or (n, d), and gives a value for each row."""

TREND_DEGREES = {None: -1, "constant": 0, "linear": 1, "quadratic": 2}
SPLINE = IntegratedBrownian()


class Specification(Pytree):
    """The options of a model, checked. `GP` describes them, and adds what can be done with it."""

    kernel: Kernel | None = None
    _: KW_ONLY
    sigma: Scalar | None = None
    mean: Scalar | MeanFunction | None = None
    trend: str | None = static(default="auto")
    solver: str | Solver = static(default="auto")
    schedule: str = static(default="auto")

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel | None):
            raise TypeError(
                f"kernel must be a gpjx kernel such as Matern32(), but is {quoted(self.kernel)}."
            )
        require_one_of(self.trend, ["auto", *TREND_DEGREES], "trend")
        require_one_of(self.schedule, ["auto", *SCHEDULES], "schedule")
        check_option(self.solver)
        set_fields(self, sigma=_read_sigma(self.sigma), mean=_read_mean(self.mean))
        # Unless the kernel picks among the columns, its trend can be checked without the data.
        if self.kernel is not None:
            picks = any(slot.owner.input_columns for slot in self.kernel.slots())
            if not picks:
                trend_of(self, self.kernel, columns=1)


def _read_sigma(sigma: Scalar | None) -> Scalar | None:
    if sigma is None:
        return None
    value = read_scalar(sigma, "sigma", "For a noise that varies, pass yerr= or weights=.")
    if not is_traced(value):
        require_not_negative(value, "sigma")
    return value


def _read_mean(mean: Scalar | MeanFunction | None) -> Scalar | MeanFunction | None:
    if mean is None or isinstance(mean, jax.tree_util.Partial):
        return mean
    if callable(mean):
        return jax.tree_util.Partial(mean)  # As a pytree, it passes through jit.
    value = read_scalar(mean, "mean", "Pass a function of x.")
    if not is_traced(value):
        require_each(math.isfinite(value), value, "mean must be finite")
    return value


def kernel_of(model: Specification, columns: int) -> Kernel:
    """The model's kernel, or the default for that many columns."""
    if model.kernel is not None:
        return model.kernel
    # The lengthscales are placeholders, and must not count as given.
    return SPLINE if columns == 1 else replace(Matern52(), lengthscale=np.ones(columns))


def trend_of(model: Specification, kernel: Kernel, columns: int) -> tuple[Monomial, ...]:
    """The monomials with a flat prior. "auto" has a constant, and whatever each term needs."""
    if model.trend == "auto":
        needed = [monomial for term in kernel.terms for monomial in term.null_space()]
        trend = monomials.ordered([CONSTANT, *needed])
    else:
        degree = TREND_DEGREES[model.trend]
        limits.FLAT_COLUMNS.check(math.comb(columns + degree, columns))
        trend = monomials.up_to(degree, columns)
    for term in kernel.terms:
        span = term.polynomial_span(columns)
        if span is not None and set(span) <= set(trend):
            raise ValueError(
                f"The flat trend would swallow the {term.outline()} term, whose tau would "
                "then mean nothing. Pass trend=None to keep the term, or drop it."
            )
    return trend


def is_shift_invariant(model: Specification) -> bool:
    """Whether an offset may be taken off x without changing the model."""
    if callable(model.mean):
        return False
    terms = (model.kernel or SPLINE).terms
    if model.trend == "auto":
        return all(term.shift_degree <= max(term.null_degree, 0) for term in terms)
    return all(term.shift_degree <= TREND_DEGREES[model.trend] for term in terms)


def known_mean(mean: Scalar | MeanFunction | None, x: Array) -> Numbers:
    """μ at points of shape (d, m)."""
    mean = host(mean)
    if not callable(mean):
        return 0.0 if mean is None else mean
    m = x.shape[1]
    values = read_numbers(mean(x[0] if len(x) == 1 else x.T), "The mean function's result")
    if values.shape not in ((), (m,), (m, 1)):
        raise ValueError(
            f"mean must take all of x and give one value for each of its {m} rows, "
            f"but gave shape {values.shape}."
        )
    values = namespace(values).broadcast_to(values.reshape(-1), (m,))
    return values * require_each(abs(values) < np.inf, values, "The mean function must be finite")
