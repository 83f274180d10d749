import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

X, Y = np.arange(6.0), np.array([1.0, 3, 2, 5, 4, 6])


def at(posterior, x):
    prediction = posterior.predict(x)
    return np.hstack([prediction.mean, prediction.variance])


def test_offsets_in_both_modes(solver):
    wanted = at(gpjx.GP(sigma=1.0).condition(X, Y), [9, -2, 2.5])
    gp = gpjx.GP(gk.IntegratedBrownian(tau=1000**-1.5), sigma=1.0, solver=solver)
    for offset in (1.7e12, 1_700_000_000_000_000_001):
        for mode in (False, True):
            with jax.enable_x64(mode):
                posterior = gp.condition(offset + 1000 * np.arange(6), Y)
                assert_allclose(
                    at(posterior, offset + np.array([9000, -2000, 2500])), wanted, rtol=1e-10
                )
                assert isinstance(posterior.predict().mean, jax.Array if mode else np.ndarray)
                assert isinstance(posterior.log_marginal_likelihood, jax.Array if mode else float)


def test_tracing_without_64_bit_mode():
    gp, x = gpjx.GP(sigma=1.0), 1.7e9 + X
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(gp.log_marginal_likelihood)(x, Y)
    inside = jax.jit(lambda c: (c * x).sum() * 0 + gp.log_marginal_likelihood(x, Y))(1.0)
    assert_allclose(
        [inside, gp.log_marginal_likelihood(x, Y)], gp.log_marginal_likelihood(X, Y), rtol=1e-6
    )
    assert not jax.config.jax_enable_x64
