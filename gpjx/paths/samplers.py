"""The samplers that users call, and the checks of their arguments."""

from collections.abc import Callable
from typing import ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.sharding import Mesh

from gpjx.core.arrays import aligned, is_traced
from gpjx.core.checks import quoted, random_key, require_each, require_not_negative, whole_number
from gpjx.core.precision import boundary, numpy_rules
from gpjx.core.types import Array, DataLike, Scalar, Validity
from gpjx.kernels.base import Kernel
from gpjx.paths import factored, slabs
from gpjx.paths.slabs import Motion
from gpjx.tables.matrices import read_points
from gpjx.tables.read import read_scalar, read_vector

P = ParamSpec("P")

NO_TIMES = "t must hold at least one time, but is empty."


def brownian(
    key: Array,
    t: DataLike,
    n_paths: int = 1,
    *,
    tau: Scalar = 1.0,
    dtype: npt.DTypeLike = np.float64,
    mesh: Mesh | None = None,
) -> Array:
    """Paths of τ B(t), with B(0) = 0: cumulative sums of independent normal increments.

    Args:
        key: A JAX key. The same key and times give the same paths, plain, traced or on a mesh.
        t: N increasing times, none negative. They may be irregular.
        n_paths: How many paths. Asking for more leaves the first ones as they were.
        tau: Multiplies the paths.
        dtype: float64 or float32.
        mesh: With one, each device makes and keeps its share of the paths.

    Returns:
        An array of shape (n_paths, N).

    Example:
        B = brownian(jax.random.key(0), np.linspace(0, 1, 1000), n_paths=5)
    """
    return _sample(Motion(order=0), key, t, n_paths, tau, dtype, mesh)


def integrated_brownian(
    key: Array,
    t: DataLike,
    n_paths: int = 1,
    *,
    tau: Scalar = 1.0,
    method: str = "exact",
    dtype: npt.DTypeLike = np.float64,
    mesh: Mesh | None = None,
) -> Array:
    """The integrals of the paths that `brownian` gives for the same arguments.

    Args:
        method: "exact" has no discretisation error. "relu" is the approximation
            Σ α[i] (t − t[i])₊ over Brownian motion's increments α.

    Returns:
        An array of shape (n_paths, len(t)).

    Example:
        I = integrated_brownian(jax.random.key(0), np.linspace(0, 1, 1000), n_paths=5)
    """
    if method not in ("exact", "relu"):
        raise ValueError(f'method must be "exact" or "relu", but is {method!r}.')
    return _sample(Motion(order=1, is_exact=method == "exact"), key, t, n_paths, tau, dtype, mesh)


def cholesky(
    key: Array, kernel: Kernel, t: DataLike, n_paths: int = 1, *, dtype: npt.DTypeLike = np.float64
) -> Array:
    """Paths with any kernel's covariance, in O(N³) time.

    Args:
        key: A JAX key.
        kernel: The covariance of the paths.
        t: N points in any order, with shape (N,) or (N, d).
        n_paths: How many paths.
        dtype: float64 or float32.

    Returns:
        An array of shape (n_paths, N).

    Example:
        paths = cholesky(jax.random.key(0), gpjx.kernels.RBF(), np.linspace(0, 5, 100), 3)
    """
    key = random_key(key)
    count = whole_number(n_paths, "n_paths", 1)
    precision = _read_precision(dtype)
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel such as Brownian(), but is {quoted(kernel)}.")

    def sample(key: Array, kernel: Kernel, t: DataLike) -> Array:
        x, schema = read_points(t)
        if not x.shape[1]:
            raise ValueError(NO_TIMES)
        bound = kernel.bound(schema)
        valid = bound.check_points(x)
        return (valid * factored.draw(key, bound, x, count)).astype(precision)

    return _in_precision(precision, sample, key, kernel, t)


def _sample(
    motion: Motion,
    key: Array,
    t: DataLike,
    n_paths: int,
    tau: Scalar,
    dtype: npt.DTypeLike,
    mesh: Mesh | None,
) -> Array:
    key = random_key(key)
    count = whole_number(n_paths, "n_paths", 1)
    precision = _read_precision(dtype)

    def sample(key: Array, t: DataLike, tau: Scalar) -> Array:
        steps, valid = _read_steps(t)
        amplitude = read_scalar(tau, "tau")
        amplitude = amplitude * valid * require_not_negative(amplitude, "tau")
        steps = steps.astype(precision, copy=False)
        return slabs.draw(key, steps, amplitude.astype(precision), motion, count, mesh)

    return _in_precision(precision, sample, key, t, tau)


def _read_precision(dtype: npt.DTypeLike) -> np.dtype:
    precision = np.dtype(dtype)
    if precision not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, but is {precision}.")
    return precision


def _in_precision(
    precision: np.dtype, sample: Callable[P, Array], *args: P.args, **kwargs: P.kwargs
) -> Array:
    """Call a sampler inside the 64-bit boundary, but let float32 paths trace in either mode."""
    if precision == np.float32 and is_traced(args):
        with numpy_rules():
            return sample(*args, **kwargs)
    sample.__qualname__ = "A float64 path"  # The boundary's message names it.
    return boundary(sample)(*args, **kwargs)


def _read_times(t: DataLike) -> Array:
    if isinstance(t, np.ndarray) and t.dtype == np.int64 and t.ndim == 1:
        return t  # Steps between large integers are exact only before the cast.
    if isinstance(t, jax.Array) and is_traced(t) and t.ndim < 2:
        return t.reshape(-1)  # It keeps its type, which may be float32.
    return read_vector(t, "t")


def _read_steps(t: DataLike) -> tuple[Array, Validity]:
    """The steps from 0 to each time in turn."""
    times = _read_times(t)
    if not len(times):
        raise ValueError(NO_TIMES)
    steps: Array
    if isinstance(times, jax.Array):
        steps = jnp.ediff1d(times, to_begin=times[:1])
    else:
        steps = aligned(times.shape)
        steps[0] = times[0]
        np.subtract(times[1:], times[:-1], out=steps[1:])
        if steps.min() >= 0 and times[-1] < np.inf:  # The rule below, in one pass and no copies.
            return steps, 1.0
    rule = "t must be finite, not negative and increasing"
    return steps, require_each((steps >= 0) & (steps < np.inf), times, rule)
