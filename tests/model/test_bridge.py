"""A process that starts at zero may be conditioned on that start."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpjx import GP
from gpjx import kernels as K

T = np.array([0.0, 0.25, 0.5, 1.0])
ENDS = np.array([0.0, 1.0])


def minimum(s, t):
    return jnp.minimum(s, t)


@pytest.mark.parametrize(
    ("kernel", "solver"),
    [(K.Brownian(), "statespace"), (K.Brownian(), "dense"), (K.Custom(minimum), "dense")],
)
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_path_conditioned_on_its_ends_is_a_bridge(kernel, solver, wrap):
    model = GP(kernel, sigma=0, trend=None, solver=solver)

    def moments(x, y):
        prediction = model.condition(x, y).predict(T)
        return prediction.mean, prediction.std**2

    with jax.enable_x64():
        mean, variance = wrap(moments)(ENDS, np.array([0.0, 3.0]))
    assert_allclose(mean, 3 * T, atol=1e-12)
    assert_allclose(variance, T * (1 - T), atol=1e-12)


def test_another_value_at_the_start_is_impossible():
    with pytest.raises(ValueError, match="singular"):
        GP(K.Brownian(), sigma=0, trend=None).condition(ENDS, [1.0, 3.0])
