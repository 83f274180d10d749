"""Parameters that were never given are not held at their placeholders."""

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
