import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

X, Y = oracle.SIX
NEW = np.array([9.0, -2.0, 2.5, -3.5, 0.7, 0.7])


def matern_by_hand(s, t):
    r = 3**0.5 * jnp.abs(s - t)
    return (1 + r) * jnp.exp(-r)


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (lambda s, t: jnp.exp(-jnp.abs(s - t)), 1),
        (lambda s, t: jnp.exp(-((s - t) ** 2)) + 1e-4 * jnp.minimum(s + 9, t + 9), 1),
        (lambda s, t: jnp.exp(-(jnp.sqrt((s - t) ** 2) ** 2)), 1),
        (matern_by_hand, 2),
    ],
)
def test_a_derivative_that_a_custom_kernel_lacks_is_refused(function, derivative):
    with pytest.raises(ValueError, match="lacks this derivative"):
        gpjx.GP(gk.Custom(function), sigma=1.0).condition(X, Y).predict(NEW, derivative=derivative)


def test_a_derivative_that_a_custom_kernel_has():
    custom, built_in = (
        gpjx.GP(kernel, sigma=1.0, solver="dense")
        .condition(X, Y)
        .predict(NEW, derivative=1)
        .interval(0.9)
        for kernel in (gk.Custom(matern_by_hand), gk.Matern32())
    )
    assert_allclose(custom, built_in, rtol=1e-10)
