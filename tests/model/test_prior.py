import jax
import numpy as np
import oracle
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

KEY = jax.random.key(0)


def test_a_singular_prior_gives_finite_draws():
    draws = gpjx.GP(gk.RBF(tau=2)).sample(KEY, np.linspace(0, 1, 200), 4000)
    assert_allclose(draws.var(0), 4, rtol=0.1)


def test_prior_draws_of_a_sum_in_any_order():
    x = np.array([3.0, 0.5, 2.0, 2.0, 0.0])
    kernel = gk.IntegratedBrownian(order=2) + gk.Matern32() + gk.ReLU(knots=[0.2, 1, 1.5])
    s, t = x[:, None], x
    K = oracle.quintic(s, t) + oracle.matern(1, s - t) + oracle.relu(s, t, [0.2, 1, 1.5])
    oracle.assert_draws(gpjx.GP(kernel, mean=np.cos).sample(KEY, x, 20_000), np.cos(x), K)
