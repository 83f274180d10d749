"""A kernel from the user's own function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array
from gpjx.kernels.base import Extent, Simple
from gpjx.pytree import static


class Custom(Simple):
    """τ² · function(s, t, **parameters), for a pure JAX function of two points.

    A point is a scalar if x has one column, and a vector otherwise. `fit` tunes each parameter
    on a log scale, so each keeps its sign. A function that has its own `tau` argument is given
    it, and is not scaled.
    """

    _: KW_ONLY
    function: Callable[..., Array] = static()
    arguments: Mapping[str, Array]

    _is_stationary = False

    def __init__(
        self,
        function: Callable[..., Array],
        *,
        tau: Any = 1.0,
        columns: Any = None,
        **parameters: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(f"Custom needs a function of two points, but got {function!r}.")
        arguments = {name: inputs.number(value, name) for name, value in sorted(parameters.items())}
        if "sigma" in arguments:
            raise ValueError('"sigma" names the noise, so a kernel cannot use it. Rename it.')
        self._set(function=function, tau=tau, columns=columns, arguments=arguments)
        self.__post_init__()
        try:
            inspect.signature(function).bind(0.0, 0.0, **self._keywords)
        except TypeError as error:
            message = f"Custom calls function(s, t, **parameters), which fails: {error}."
            raise TypeError(message) from None

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in self._parameters().items())
        return f"Custom({getattr(self.function, '__name__', 'function')}, {shown})"

    @property
    def _keywords(self) -> dict[str, Array]:
        takes_tau = "tau" in inspect.signature(self.function).parameters
        return self._parameters() if takes_tau else dict(self.arguments)

    def _k(self, s: Array, t: Array) -> Array:
        keywords = self._keywords

        def pair(a: Array, b: Array) -> Array:
            value = jnp.asarray(
                self.function(*(p if len(p) > 1 else p[0] for p in (a, b)), **keywords)
            )
            if value.size != 1:
                raise ValueError(f"A Custom function must give one number, but gave {value.shape}.")
            return value.reshape(())

        points = (jnp.moveaxis(self._own(x), 0, -1) for x in (s, t))
        try:
            values = jnp.vectorize(pair, signature="(d),(d)->()")(*points)
        except jax.errors.JAXTypeError:
            raise TypeError(
                "A Custom function must be traceable: use jax.numpy in place of numpy or math, "
                "and jnp.where in place of if."
            ) from None
        return values * (1.0 if "tau" in keywords else self.tau**2)

    def _parameters(self) -> dict[str, Array]:
        return {"tau": self.tau, **self.arguments}

    def _update(self, values: Mapping[str, Array]) -> Self:
        return self._replace(tau=values["tau"], arguments={k: values[k] for k in self.arguments})

    def _amplitudes(self, free: Callable[[str], bool], at: str = "") -> list[str]:
        return [] if "tau" in self._keywords else super()._amplitudes(free, at)

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        ranges = super()._plausible(extent)
        for name, value in self._keywords.items():
            low, high = np.abs(value) / 5, np.abs(value) * 5
            if name != "tau" and np.shape(value) in ((), extent.span.shape):
                # It may be a length, given in other units than the data's.
                shortest, longest = extent.lengths(np.size(value))
                low, high = np.minimum(low, longest / 5), np.maximum(high, shortest * 5)
            ranges[name] = low, high
        return ranges
