import numpy as np
from numpy.testing import assert_allclose

from gpjx.likelihoods.gaussian import Gaussian


def test_weights_divide_sigma_squared_and_known_variances_add_to_it():
    noise, weights, known = Gaussian(sigma=2), np.array([1.0, 4]), np.array([0.5, 0])
    assert noise.variance(None, None) == 4
    assert_allclose(noise.variance(weights, known), [4.5, 1])
