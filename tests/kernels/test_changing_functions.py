"""A user's function is known by what it computes, and not by its identity."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

from gpjx import GP
from gpjx import kernels as K

X, Y = oracle.sine(20)
NEW = np.array([1.0, 4.0])


def rbf(s, t, width):
    return jnp.exp(-0.5 * ((s - t) / width) ** 2)


def answers(kernel):
    model = GP(kernel, sigma=0.3)
    predicted = model.condition(X, Y).predict(NEW).mean
    return np.hstack([predicted, model.log_marginal_likelihood(X, Y), kernel.gram(NEW).ravel()])


@pytest.mark.parametrize("hold", [float, lambda width: np.r_[np.ones(5000), width]])
def test_a_kernel_follows_the_variable_that_it_reads(hold):
    settings = {}
    kernel = K.Custom(lambda s, t: rbf(s, t, jnp.ravel(jnp.asarray(settings["width"]))[-1]))
    for width in (1.0, 1.0 + 1e-7, 3.0):
        settings["width"] = hold(width)
        assert_allclose(answers(kernel), answers(K.RBF(lengthscale=width)), rtol=1e-10)


def test_a_posterior_keeps_the_function_that_it_was_made_with():
    settings = {"width": 1.0}
    model = GP(K.Custom(lambda s, t: rbf(s, t, settings["width"])), sigma=0.3)
    posterior = model.condition(X, Y)
    settings["width"] = 3.0
    expected = GP(K.RBF(lengthscale=1.0), sigma=0.3).condition(X, Y)
    for derivative in (0, 1):
        found, right = (each.predict(NEW, derivative=derivative) for each in (posterior, expected))
        assert_allclose(found.mean, right.mean, rtol=1e-10)


def test_a_prior_follows_the_variable_that_it_reads():
    settings = {}

    def log_prior(values):
        return -1e6 * jnp.log(values["sigma"] / settings["sigma"]) ** 2

    for sigma in (0.2, 0.5):
        settings["sigma"] = sigma
        assert_allclose(GP().fit(X, Y, log_prior=log_prior).sigma, sigma, rtol=1e-4)


def test_equal_fresh_lambdas_compile_once(compilations):
    def fit():
        kernel = K.Custom(lambda s, t, width: rbf(s, t, width), width=2.0)
        GP(kernel).fit(X, Y, log_prior=lambda values: -values["width"]).predict(NEW)

    fit()
    compilations.clear()
    fit()
    assert compilations == []


def test_a_parameter_may_be_traced(x64):
    def slope(make_kernel):
        return jax.grad(lambda w: GP(make_kernel(w), sigma=0.3).log_marginal_likelihood(X, Y))(2.0)

    expected = slope(lambda width: K.RBF(lengthscale=width))
    assert_allclose(slope(lambda width: K.Custom(rbf, width=width)), expected, rtol=1e-8)


def test_a_posterior_with_a_function_can_be_pickled():
    posterior = GP(K.Custom(rbf, width=2.0), sigma=0.3).condition(X, Y)
    restored = pickle.loads(pickle.dumps(posterior))
    assert_allclose(restored.predict(NEW).mean, posterior.predict(NEW).mean)


def test_a_large_array_is_followed_inside_a_branch():
    settings = {}

    def function(s, t):
        return jax.lax.cond(
            s > -1, lambda: rbf(s, t, jnp.asarray(settings["widths"])[-1]), lambda: 0 * s
        )

    for width in (1.0, 3.0):
        settings["widths"] = np.r_[np.ones(5000), width]
        assert_allclose(K.Custom(function).gram(NEW), K.RBF(lengthscale=width).gram(NEW))
