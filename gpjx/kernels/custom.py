"""A kernel from the user's own function."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.checks import quoted, require
from gpjx.core.pytree import replace, set_fields, static
from gpjx.core.snapshots import Snapshot
from gpjx.core.types import Array, DataLike, Flags, Validity
from gpjx.kernels.base import Kernel, KernelFunction
from gpjx.kernels.derivatives import covariance_of, each_column
from gpjx.kernels.simple import Simple
from gpjx.parameters.extent import Extent, Range, select
from gpjx.parameters.parameter import NotNegative, Parameter
from gpjx.parameters.parametric import Path, Values, full_name
from gpjx.tables.read import read_numbers
from gpjx.tables.schema import Schema

TYPICAL_PLACE = 0.382
"""The share of the span at which a derivative is tested. No function is special there."""
TRIAL_STEPS = 2.0 ** np.arange(-45, 16)
"""In spans: from the rounding error of x to far beyond any lengthscale."""
READABLE = 1e-7
"""A change in the covariance of this share stands clear of rounding error."""
AGREEMENT = 0.02
"""How closely a difference quotient at the shortest readable step gives a true derivative."""


class Argument(Parameter):
    """A parameter of the user's function. Nothing is known of it, not even from its name."""

    most_axes = np.inf

    def allows(self, value: Array) -> Flags:
        return True

    def plausible(self, value: Array, extent: Extent) -> Range:
        around = super().plausible(value, extent)
        if np.shape(value) not in ((), extent.span.shape):
            return around
        # It may be a length, given in other units than the data's.
        lengths = extent.lengths(np.size(value))
        low = np.minimum(around.low, lengths.high / 5)
        return Range(low, np.maximum(around.high, lengths.low * 5))

    def start(self, value: Array, name: str) -> Array:
        if not np.all(value):
            raise ValueError(
                f"fit tunes {name!r} on a log scale, so it cannot start at 0. Fix it, "
                "or start it elsewhere."
            )
        return value


class OwnTau(NotNegative):
    """A `tau` that the function takes for itself, and which therefore need not scale it."""

    reach = Range(1e-6, 1e8)  # It may still be an amplitude, in any units.


ARGUMENT = Argument()
OWN_TAU = OwnTau()


class Custom(Simple):
    """τ² · function(s, t, **parameters), for a pure JAX function of two points. It is O(n³).

    Args:
        function: It gets two scalars if x has one column, and otherwise two vectors, and gives
            one number. If it has a `tau` argument, it is given τ and is not scaled.
        tau: The amplitude.
        columns: The inputs that it reads, by name or position. By default, all.
        **parameters: Starting values. `fit` tunes each on a log scale, so each keeps its sign.

    Example:
        def cauchy(s, t, width):
            return 1 / (1 + jnp.sum(((s - t) / width) ** 2))

        kernel = Custom(cauchy, width=2.0)
    """

    _: KW_ONLY
    function: KernelFunction = static()
    arguments: Mapping[str, Array]
    _takes_tau: bool = static(default=False, init=False)

    def __init__(
        self,
        function: KernelFunction,
        *,
        tau: DataLike | Parameter = Simple.declared["tau"],
        columns: int | str | Sequence[int | str] | None = None,
        **parameters: DataLike,
    ) -> None:
        if not callable(function):
            raise TypeError(f"Custom needs a function of two points, but got {quoted(function)}.")
        if "sigma" in parameters:
            raise ValueError('"sigma" names the noise, so a kernel cannot use it. Rename it.')
        signature = inspect.signature(function)
        set_fields(
            self,
            function=function,
            tau=tau,
            columns=columns,
            arguments={key: read_numbers(parameters[key], key) for key in sorted(parameters)},
            _takes_tau="tau" in signature.parameters,
        )
        self.__post_init__()
        try:
            signature.bind(0.0, 0.0, **self._keywords)
        except TypeError as error:
            message = f"Custom calls function(s, t, **parameters), which fails: {error}."
            raise TypeError(message) from None

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"Custom({getattr(self.function, '__name__', 'function')}, {shown})"

    @property
    def _keywords(self) -> dict[str, Array]:
        return self.parameters if self._takes_tau else dict(self.arguments)

    def own_values(self) -> dict[str, Array]:
        return {"tau": self.tau, **self.arguments}

    def kind_of(self, key: str) -> Parameter:
        if key in self.arguments:
            return ARGUMENT
        return OWN_TAU if self._takes_tau else super().kind_of(key)

    def with_values(self, values: Values, path: Path = ()) -> Self:
        arguments = {
            key: values.get(full_name(path, key), value) for key, value in self.arguments.items()
        }
        return replace(super().with_values(values, path), arguments=arguments)

    def bound(self, schema: Schema) -> Self:
        kernel = super().bound(schema)
        width = len(kernel.input_columns or schema.fields)
        point = np.zeros(width if width > 1 else ())
        with _tracing():
            snapshot = Snapshot(self.function, (point, point), self._keywords)
        return replace(kernel, function=snapshot)

    def covariance(self, s: Array, t: Array) -> Array:
        if self._takes_tau:
            return self.unit_covariance(*(select(x, self.input_columns) for x in (s, t)))
        return super().covariance(s, t)

    def unit_covariance(self, s: Array, t: Array) -> Array:
        keywords = self._keywords

        def of_one_pair(a: jax.Array, b: jax.Array) -> jax.Array:
            points = (a, b) if len(a) > 1 else (a[0], b[0])
            value = jnp.asarray(self.function(*points, **keywords))
            if value.size != 1:
                raise ValueError(f"A Custom function must give one number, but gave {value.shape}.")
            return value.reshape(())

        of_all_pairs = jnp.vectorize(of_one_pair, signature="(d),(d)->()")
        with _tracing():
            return of_all_pairs(jnp.moveaxis(s, 0, -1), jnp.moveaxis(t, 0, -1))

    def check_derivative(self, orders: tuple[int, ...], x: Array) -> Validity:
        """JAX would differentiate a kink too, so the derivative is tested numerically."""
        if not self.own_order(orders):
            return 1.0
        rule = (
            f"{self!r} lacks this derivative where s = t, or JAX cannot compute it there, as "
            "with the square root of a squared distance. Use a smoother or a built-in kernel."
        )
        kernel, points = jax.lax.stop_gradient((self, x))
        return require(_is_smooth(kernel, points, orders), rule)

    @property
    def holds_code(self) -> bool:
        return True

    def saved_fields(self) -> dict[str, object]:
        return {**super().saved_fields(), "arguments": self.arguments}

    @classmethod
    def from_saved(cls, fields: dict[str, object], functions: Iterator[KernelFunction]) -> Self:
        arguments = cast(dict[str, object], fields.pop("arguments"))
        return super().from_saved({"function": next(functions), **fields, **arguments}, functions)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError:
        raise TypeError(
            "A Custom function must be traceable: use jax.numpy in place of numpy or math, "
            "and jnp.where in place of if."
        ) from None


@functools.partial(jax.jit, static_argnames="orders")
def _is_smooth(kernel: Kernel, x: jax.Array, orders: tuple[int, ...]) -> jax.Array:
    """Whether each derivative on the way to `orders` has the variance of a difference quotient."""
    least = x.min(axis=1)
    span = jnp.ptp(x, axis=1)
    is_smooth = jnp.asarray(True)
    reached = [0] * len(x)
    for j in each_column(orders):
        below = covariance_of([kernel], reached, reached)
        reached[j] += 1
        s = x[:, :1].at[j].set(least[j] + TYPICAL_PLACE * span[j])
        variance = covariance_of([kernel], reached, reached)(s, s)[0]

        t = s + jnp.where(span[j] > 0, span[j], 1.0) * TRIAL_STEPS * np.eye(len(x))[:, [j]]
        separate = below(s, s) + below(t, t)
        change = separate - 2 * below(s, t)
        is_readable = change > READABLE * separate
        quotient = (change / (t[j] - s[j]) ** 2)[jnp.argmax(is_readable)]
        agrees = abs(variance - quotient) < AGREEMENT * quotient
        is_smooth &= jnp.where(is_readable.any(), agrees, variance >= 0)
    return is_smooth
