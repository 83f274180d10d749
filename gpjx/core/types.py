"""The names of the types that pass through gpjx."""

import datetime as dt
from collections.abc import Iterable
from typing import TypeAlias

import jax
import numpy as np
import numpy.typing as npt

Array: TypeAlias = np.ndarray | jax.Array
"""A NumPy array on the host, or a JAX array on a device or under a trace."""

Numbers: TypeAlias = float | Array
"""One number, or an array of them."""

Scalar: TypeAlias = float | Array
"""One number. JAX holds it as an array of shape ()."""

Flags: TypeAlias = bool | np.bool_ | Array
"""One truth value, or an array of them."""

Validity: TypeAlias = float | Array
"""1.0, or NaN if a check failed under a trace, where it cannot raise. It multiplies a result."""

DataLike: TypeAlias = npt.ArrayLike | Iterable[object] | dt.date | dt.timedelta
"""Data as users hold it: a number, a date, a list, an array, a series or a frame."""
