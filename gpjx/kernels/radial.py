"""Kernels of the Euclidean distance r, measured in lengthscales.

Reference: Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), section 4.2.
"""

import abc
from collections.abc import Iterator
from typing import Self

import jax.numpy as jnp

from gpjx.core.pytree import replace, set_fields, static
from gpjx.core.types import Array
from gpjx.kernels.base import KernelFunction
from gpjx.kernels.simple import Simple
from gpjx.parameters.parameter import Lengths, Parameter
from gpjx.parameters.parametric import Tunable, tunable
from gpjx.tables.labels import is_pandas
from gpjx.tables.schema import Schema


class Radial(Simple):
    """τ² times a function of r², which a subclass gives as `profile`."""

    lengthscale: Tunable = tunable(Lengths())
    _names: tuple[str, ...] = static(default=(), init=False)
    """The column that each lengthscale is for, if they came as a pandas series."""

    is_stationary = True

    def __post_init__(self) -> None:
        given: object = self.lengthscale
        if is_pandas(given) and given.index.inferred_type == "string":
            set_fields(self, _names=tuple(given.index))
        super().__post_init__()

    @abc.abstractmethod
    def profile(self, r2: Array) -> Array:
        """The kernel at τ = 1, as a function of the squared distance in lengthscales."""

    def unit_covariance(self, s: Array, t: Array) -> Array:
        # Column by column, so that no n × n × d array exists.
        weights = jnp.broadcast_to(self.lengthscale**-2.0, (len(s),))
        squares = [weight * (a - b) ** 2 for a, b, weight in zip(s, t, weights)]
        return self.profile(sum(squares[1:], squares[0]))

    def bound(self, schema: Schema) -> Self:
        """Lengthscales that came with the names of columns go to those columns."""
        kernel = super().bound(schema)
        if len(self._names) < 2:
            return kernel
        names = [field.name for field in schema.fields]
        own = [names[int(j)] for j in kernel.input_columns or range(len(names))]
        if None in own:
            return kernel
        if set(own) != set(self._names):
            raise ValueError(f"lengthscale is for {list(self._names)}, but the columns are {own}.")
        return replace(kernel, columns=tuple(map(names.index, self._names)))

    def saved_fields(self) -> dict[str, object]:
        return {**super().saved_fields(), "names": self._names}

    @classmethod
    def from_saved(cls, fields: dict[str, object], functions: Iterator[KernelFunction]) -> Self:
        names = fields.pop("names", ())  # They are optional.
        return replace(super().from_saved(fields, functions), _names=names)


class RBF(Radial):
    """The squared exponential, τ² exp(−r²/2): a curve with every derivative. It is O(n³).

    Args:
        tau: The standard deviation of the curve.
        lengthscale: One number, or one for each column. A pandas series is matched by name.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        RBF(lengthscale=[2.0, 30.0], columns=["wind", "temperature"])
    """

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-0.5 * r2)


class RationalQuadratic(Radial):
    """A mixture of RBFs over lengthscales, τ² (1 + r²/2α)^−α. It is O(n³).

    Args:
        tau: The standard deviation of the curve.
        lengthscale: One number, or one for each column. A pandas series is matched by name.
        alpha: The smaller it is, the wider the mixture. As it grows, this becomes `RBF`.
        columns: The inputs that it reads, by name or position. By default, all.

    Example:
        RationalQuadratic(lengthscale=1.5, alpha=0.5)
    """

    alpha: Tunable = tunable(Parameter(plausible=(0.5, 5.0)))

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(r2 * (0.5 / self.alpha)))
