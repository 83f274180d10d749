import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpjx

KEY = jax.random.key(0)


def test_multivariate_t_matches_scipy():
    loc, scale, A = (
        np.array([1.0, -2, 0.5]),
        np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]]),
        np.array([[1.0, 2, 0], [0, 1, -1]]),
    )
    t, points = gpjx.MultivariateT(loc, scale, 5), np.random.default_rng(0).normal(size=(4, 3))
    assert_allclose(t.log_prob(points), stats.multivariate_t(loc, scale, 5).logpdf(points))
    assert_allclose(t.covariance, scale * 5 / 3)
    assert_allclose(t.interval(0.8), stats.t(5, loc, scale.diagonal() ** 0.5).interval(0.8))
    assert_allclose(
        t.transform(A).log_prob(points[:, :2]),
        stats.multivariate_t(A @ loc, A @ scale @ A.T, 5).logpdf(points[:, :2]),
    )
    assert_allclose(t.marginal([2, 0]).scale, scale[np.ix_([2, 0], [2, 0])], atol=1e-14)
    offsets = t.sample(KEY, 5000) - loc
    assert (
        stats.kstest(
            (offsets @ np.linalg.inv(scale) * offsets).sum(1) / 3, stats.f(3, 5).cdf
        ).pvalue
        > 1e-3
    )
    assert np.isnan(gpjx.MultivariateT(loc, scale, 1).mean).all()
    for arguments in (
        (loc, -scale, 5),
        (loc, np.triu(scale), 5),
        (loc, scale[:2], 5),
        (loc, scale, 0),
    ):
        with pytest.raises(ValueError, match="must"):
            gpjx.MultivariateT(*arguments)


def test_multivariate_t_traces(x64):
    t = gpjx.MultivariateT([0.0, 1.0], np.eye(2), 4)
    assert_allclose(jax.grad(t.log_prob)(np.array([1.0, 1.0])), [-6 / 5, 0], atol=1e-12)
    assert_allclose(jax.jit(lambda t, key: t.sample(key, 3))(t, KEY), t.sample(KEY, 3))
