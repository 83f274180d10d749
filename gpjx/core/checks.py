"""Checks of arguments. Concrete values raise; traced ones give a `Validity` of NaN."""

import numbers
import reprlib
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import is_traced
from gpjx.core.types import Array, Flags, Numbers, Validity

LONGEST_QUOTE = 120
THREEFRY = "threefry2x32"


def quoted(value: object) -> str:
    """A value for a message, cut short if it is long."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = LONGEST_QUOTE
    text = shortener.repr(value)
    return text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "…"


def require(ok: Flags, message: str | Callable[[], str]) -> Validity:
    """Raise a `ValueError` unless all of `ok` holds. A costly message may be a function."""
    if isinstance(ok, jax.Array) and (is_traced(ok) or not ok.is_fully_replicated):
        return jnp.where(jnp.all(ok), 1.0, jnp.nan)
    if not np.asarray(ok).all():
        raise ValueError(message if isinstance(message, str) else message())
    return 1.0


def require_each(ok: Flags, values: Numbers, rule: str, remedy: str = "") -> Validity:
    """`require`, with a message that names the first of `values` to break the rule."""

    def message() -> str:
        first = tuple(np.argwhere(~np.asarray(ok))[0]) if np.ndim(ok) else ()
        place = f" at position {first[-1]}" if first else ""
        return f"{rule}, but is {np.asarray(values)[first]}{place}. {remedy}".strip()

    return require(ok, message)


def require_not_negative(values: Numbers, what: str, ignored: Flags = False) -> Validity:
    """Require values that are finite and not negative, except where they are `ignored`."""
    ok = (values >= 0) & (values < np.inf)
    return require_each(ok | ignored, values, f"{what} must be finite and not negative")


def require_one_of(value: object, options: Sequence[str | None], what: str) -> None:
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{what} must be one of {list(options)}, but is {quoted(value)}.")


def whole_number(value: object, what: str, least: int) -> int:
    """`value` as an `int`, if it is an integer of at least `least`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{what} must be an integer of at least {least}, but is {quoted(value)}.")
    return int(value)


def probability(value: object, what: str = "level") -> float:
    """`value` as a `float`, if it lies strictly between 0 and 1."""
    if isinstance(value, jax.Array | np.ndarray) and not is_traced(value) and not value.ndim:
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"{what} must be a number between 0 and 1, such as 0.95, but is {quoted(value)}."
        )
    return float(value)


def random_key(key: object) -> Array:
    """`key`, if it is one JAX key: a typed one, or the raw words of `jax.random.PRNGKey`."""
    if isinstance(key, jax.Array | np.ndarray):
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0
        is_raw = key.dtype == np.uint32 and key.ndim == 1
        if is_typed or is_raw:
            return key if is_raw and key.shape == (2,) else _as_threefry(key)
    raise TypeError(f"key must be one JAX key, such as jax.random.key(0), but is {quoted(key)}.")


def _as_threefry(key: Array) -> Array:
    """Other generators give other values under `vmap`, so results would depend on the batching."""
    if jax.random.key_impl(key) == THREEFRY:  # type: ignore[arg-type]
        return key
    threefry = jax.random.key(0, impl=THREEFRY)
    for word in jax.random.key_data(key):
        threefry = jax.random.fold_in(threefry, word)
    return threefry
