"""What every distribution of separate numbers offers."""

import abc
import dataclasses
from typing import TYPE_CHECKING, Self

import numpy as np

from gpjx.core.arrays import host
from gpjx.core.checks import probability
from gpjx.core.optional import need
from gpjx.core.precision import boundary
from gpjx.core.pytree import Internal, Pytree, replace, static
from gpjx.core.types import Array, DataLike
from gpjx.tables.column import Kind
from gpjx.tables.labels import RowLabels
from gpjx.tables.read import read_numbers, read_vector
from gpjx.tables.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

RESULT_COLUMNS = ("mean", "std", "lower", "upper")


class Places(Internal):
    """Where predictions were made, for `to_frame`."""

    x: Array
    schema: Schema = static()
    labels: RowLabels = static()

    def columns(self) -> list[tuple[str, object]]:
        """The name and values of each input, as the user gave them."""
        pandas = need("pandas", "pandas")
        columns: list[tuple[str, object]] = []
        for name, field, x in zip(self.schema.names, self.schema.fields, host(self.x)):
            values = field.decode(x)
            if field.kind is Kind.INSTANT:
                values = pandas.DatetimeIndex(values, tz="UTC").tz_convert(field.zone)
            columns.append((f"{name} (x)" if name in RESULT_COLUMNS else name, values))
        return columns


class Pointwise(Pytree, abc.ABC):
    """One distribution for each entry of an array, such as the curve at each of some points.

    Attributes:
        mean: The mean of each entry.
        variance: The variance of each entry.

    Example:
        prediction = posterior.predict(x)
        lower, upper = prediction.interval(0.95)

    A subclass gives those two attributes, `sample`, and the three formulas at the end.
    """

    _places: Places | None = dataclasses.field(default=None, init=False)

    if TYPE_CHECKING:  # Each is a field in some subclasses, and a property in others.

        @property
        def mean(self) -> Array: ...

        @property
        def variance(self) -> Array: ...

    @property
    @boundary
    def std(self) -> Array:
        """The standard deviation of each entry."""
        return host(self.variance) ** 0.5

    @boundary
    def quantile(self, p: float) -> Array:
        """For each entry, the value that has probability `p` below it."""
        return host(self).inverse_cdf(probability(p, "p"))

    @boundary
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """`(lower, upper)`: for each entry, the central interval of probability `level`."""
        tail = (1 - probability(level)) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    @boundary
    def log_prob(self, y: DataLike) -> Array:
        """The log density at each entry of `y`, which must broadcast against `mean`."""
        return host(self).log_density(self._read(y))

    @boundary
    def cdf(self, y: DataLike) -> Array:
        """The probability below each entry of `y`, which must broadcast against `mean`."""
        return host(self).mass_below(self._read(y))

    @abc.abstractmethod
    def sample(self, key: Array, n: int = 1) -> Array:
        """n draws of each entry, with shape (n, *mean.shape). The entries are independent."""

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A pandas frame of x, `mean`, `std`, `lower` and `upper`, on the query's own index.

        Args:
            level: The probability between `lower` and `upper`.
        """
        pandas = need("pandas", "pandas")
        places = self._places
        results = host((self.mean, self.std, *self.interval(level)))
        columns = places.columns() if places else []
        columns += zip(RESULT_COLUMNS, map(np.atleast_1d, results))
        # By position at first, because two inputs may have the same name.
        by_position = {j: values for j, (_, values) in enumerate(columns)}
        frame = pandas.DataFrame(by_position, index=places.labels.to_pandas() if places else None)
        return frame.set_axis([name for name, _ in columns], axis=1)

    def located(self, places: Places | None) -> Self:
        """The same distribution, with the places that `to_frame` shows beside it."""
        return replace(self, _places=places)

    def _read(self, y: DataLike) -> Array:
        """y, shaped to broadcast against this distribution. A column is read as a vector."""
        shape = np.shape(self.mean)
        is_column = bool(shape) and np.shape(y) == (*shape, 1)  # type: ignore[arg-type]
        if is_column or hasattr(y, "to_numpy") or np.ma.is_masked(y):
            y = read_vector(y, "y")
        values = read_numbers(y, "y")
        try:
            np.broadcast_shapes(values.shape, shape)
        except ValueError:
            message = f"y must broadcast to shape {shape}, but has shape {values.shape}."
            raise ValueError(message) from None
        return values

    # The formulas, whose arguments have been checked.

    @abc.abstractmethod
    def inverse_cdf(self, p: float) -> Array:
        """The formula behind `quantile`."""

    @abc.abstractmethod
    def log_density(self, y: Array) -> Array:
        """The formula behind `log_prob`."""

    @abc.abstractmethod
    def mass_below(self, y: Array) -> Array:
        """The formula behind `cdf`."""
