"""Parameters that were never given are not held at their placeholders."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpjx import GP
from gpjx import kernels as K

RANDOM = np.random.default_rng(0)
UNITS = np.array([300.0, 0.02])
X = RANDOM.uniform(size=(50, 2)) * UNITS
NEW = RANDOM.uniform(0.1, 0.9, size=(20, 2)) * UNITS


def truth(x):
    return np.sin(4 * x[:, 0] / UNITS[0]) + np.cos(3 * x[:, 1] / UNITS[1])


Y = truth(X) + 0.05 * RANDOM.normal(size=50)


def test_marginalize_estimates_lengthscales_in_raw_units():
    posterior = GP().marginalize(X, Y)
    assert_allclose(posterior.kernel.lengthscale, GP().fit(X, Y).kernel.lengthscale, rtol=1e-6)
    assert_allclose(posterior.predict(NEW).mean, truth(NEW), atol=0.1)


def test_an_explicit_one_is_held():
    assert GP(K.Matern32(lengthscale=1.0)).marginalize(X[:, 0], Y).kernel.lengthscale == 1


@pytest.mark.parametrize("taus", [({}, {}), ({"tau": 1e-4}, {}), ({"tau": 1e-4}, {"tau": 2e-4})])
def test_only_given_amplitudes_keep_their_ratio(taus):
    first, second = taus
    kernel = K.RBF(columns=0, **first) + K.RBF(columns=1, **second)
    fitted = GP(kernel).fit(X, Y).kernel
    found = GP(kernel).marginalize(X, Y).kernel
    expected = 2 if second else fitted[1].tau / fitted[0].tau
    assert_allclose(found[1].tau / found[0].tau, expected, rtol=1e-6)
    assert_allclose(found[1].lengthscale, fitted[1].lengthscale, rtol=1e-6)


def test_a_sigma_that_was_not_given_is_estimated_with_the_rest_held():
    x = np.linspace(0, 10, 40)
    y = np.sin(x) + 0.005 * np.random.default_rng(1).normal(size=40)
    fitted = GP(K.RBF()).fit(x, y)
    model = GP(fitted.kernel)
    posterior = model.condition(x, y)
    assert_allclose(posterior.sigma, fitted.sigma, rtol=1e-3)
    assert posterior.kernel.parameters == fitted.kernel.parameters
    assert_allclose(model.log_marginal_likelihood(x, y), fitted.log_marginal_likelihood, atol=1e-6)
    assert model.condition(x, y, yerr=0.005).sigma == 0


@pytest.mark.parametrize("call", ["condition", "log_marginal_likelihood"])
def test_a_trace_asks_for_sigma(x64, call):
    with pytest.raises(ValueError, match="sigma="):
        jax.jit(lambda x, y: getattr(GP(), call)(x, y))(X[:, 0], Y)


def test_a_sigma_that_was_not_given_cannot_be_held():
    with pytest.raises(ValueError, match="sigma="):
        GP().fit(X[:, 0], Y, fixed="sigma")
