"""Draws from a kernel's prior, each term by its cheapest exact method."""

import jax
import numpy as np

from gpjx import paths
from gpjx.arrays import Array, argsort, host, namespace
from gpjx.kernels import Kernel
from gpjx.kernels.splines import Wiener
from gpjx.solvers.chain import Chain

MOST_STATES = 32


def _term(key: Array, term: Kernel, x: Array, count: int, schedule: str) -> Array:
    if isinstance(term, Wiener):
        return term.tau * paths.wiener(key, term._own(x)[0], count, term._degree)
    if len(x) > 1 or term._states > MOST_STATES:
        return paths.dense(key, term, x, count)
    order = argsort(x)
    order = np.arange(x.shape[1]) if order is None else order
    draws = Chain.prior(term, x[0, order], schedule).sample(key, count)
    return namespace(draws, order).take(draws, namespace(order).argsort(order), 1)


def draw(key: Array, kernel: Kernel, x: Array, count: int, schedule: str) -> Array:
    """Draws at points of shape (d, m), with shape (count, m)."""
    keys = jax.random.split(key, len(kernel.terms))
    total = sum(_term(key, term, x, count, schedule) for key, term in zip(keys, kernel.terms))
    return total * host(kernel._validity())
