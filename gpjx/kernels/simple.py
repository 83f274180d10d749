"""The base of every kernel that is neither a sum nor a product."""

import abc
import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Self, cast

import numpy as np

from gpjx.core.checks import quoted
from gpjx.core.pytree import replace, set_fields, static
from gpjx.core.types import Array, Validity
from gpjx.kernels.base import Kernel
from gpjx.parameters.extent import Columns, select
from gpjx.parameters.parameter import Amplitude
from gpjx.parameters.parametric import Tunable, tunable
from gpjx.tables.schema import Schema
from gpjx.trend.monomials import Monomial


class Simple(Kernel):
    """τ² times a unit form, on some of the input columns. Subclass it to add a kernel.

    A subclass declares its parameters and writes `unit_covariance`. It can then be fitted,
    differentiated, integrated, sampled, added and multiplied. With `states` and
    `stationary_blocks` it is also O(n).

    Args:
        tau: The amplitude, a standard deviation in the units of y.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        class Cauchy(Simple):
            width: Tunable = tunable(Length())

            def unit_covariance(self, s, t):
                return 1 / (1 + (((s - t) / self.width) ** 2).sum(0))
    """

    _: KW_ONLY
    tau: Tunable = tunable(Amplitude())
    columns: int | str | Sequence[int | str] | None = static(default=None)

    reads_one_column: ClassVar[bool] = False

    @property
    def is_stationary(self) -> bool:
        """Say so if it is. That allows O(n) products, and an offset in very large x."""
        return False

    def __post_init__(self) -> None:
        if self.columns is not None:
            set_fields(self, columns=_read_columns(self.columns))
        super().__post_init__()

    @abc.abstractmethod
    def unit_covariance(self, s: Array, t: Array) -> Array:
        """The kernel at τ = 1, for points of shapes (own columns, ...) that broadcast."""

    @property
    def smoothness(self) -> float:
        """How many derivatives the process has."""
        return math.inf

    @property
    def input_columns(self) -> Columns:
        return cast(Columns, self.columns)

    @property
    def column(self) -> int:
        """The position of the one column that a bound kernel reads."""
        return cast(int, self.input_columns[0]) if self.input_columns else 0

    def covariance(self, s: Array, t: Array) -> Array:
        columns = self.input_columns
        return self.tau**2 * self.unit_covariance(select(s, columns), select(t, columns))

    def null_space(self) -> list[Monomial]:
        return [(self.column,) * degree for degree in range(self.null_degree + 1)]

    def bound(self, schema: Schema) -> Self:
        columns = self.input_columns and tuple(map(schema.position, self.input_columns))
        self._check_width(len(columns or schema.fields))
        # With one column there is nothing to choose, and all such kernels share a compilation.
        if len(schema.fields) == 1:
            columns = None
        return self if columns == self.columns else replace(self, columns=columns)

    def _check_width(self, width: int) -> None:
        name = type(self).__name__
        if self.reads_one_column and width > 1:
            raise ValueError(
                f"{name} takes one input column, but has {width}. Choose it with columns=, or "
                "use a kernel such as Matern52."
            )
        for key, kind in self.declared.items():
            if kind.is_per_column and (count := np.size(getattr(self, key))) not in (1, width):
                raise ValueError(
                    f"{name} needs one {key}, or one for each of its {width} column(s), but "
                    f"has {count}."
                )

    def own_order(self, orders: tuple[int, ...]) -> int:
        """The total order of a derivative in this kernel's columns."""
        return int(select(np.array(orders), self.input_columns).sum())

    def check_derivative(self, orders: tuple[int, ...], x: Array) -> Validity:
        order = self.own_order(orders)
        if order > self.smoothness:
            raise ValueError(
                f"{type(self).__name__} has {self.smoothness} derivative(s), but derivative "
                f"{order} was asked for. Use a smoother kernel, such as Matern52 or "
                "IntegratedBrownian(order=2), or pick smooth terms with component=."
            )
        return 1.0

    def saved_fields(self) -> dict[str, object]:
        parameters = {key: getattr(self, key) for key in self.declared}
        return {**parameters, "columns": self.columns}


def _read_columns(columns: int | str | Sequence[int | str]) -> Columns:
    listed = np.atleast_1d(np.asarray(columns, object))
    chosen = tuple(each if isinstance(each, str) else operator.index(each) for each in listed)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"columns must list distinct columns, but is {quoted(columns)}.")
    return chosen
