import jax
import numpy as np
import oracle
import pandas as pd
from numpy.testing import assert_allclose
from scipy import stats

import gpjx

KEY = jax.random.key(0)


def test_the_posterior_is_the_textbook_one():
    rng = np.random.default_rng(0)
    X, y, w = 5 + rng.normal(size=(9000, 2)), rng.normal(size=9000), rng.uniform(0.5, 2, 9000)
    y[3], w[8], X[3, 0] = np.nan, 0, np.nan
    posterior = gpjx.linear_regression(X, y, weights=w)
    X, y, w = (np.delete(a, [3, 8], 0) for a in (X, y, w))
    H, df = np.c_[np.ones(len(y)), X], len(y) - 3
    inverse = np.linalg.inv(H.T * w @ H)
    beta = inverse @ H.T @ (w * y)
    s2, t = w @ (y - H @ beta) ** 2 / df, posterior.coefficients
    assert t.df == df and "2 missing" in posterior.summary()
    assert_allclose(t.loc, beta, rtol=1e-8)
    assert_allclose(t.scale, s2 * inverse, rtol=1e-8)
    assert_allclose(
        posterior.rss([beta, beta + 1]), [s2 * df, w @ (y - H @ (beta + 1)) ** 2], rtol=1e-10
    )
    assert_allclose(
        t.log_prob(beta + 0.01) - t.log_prob(beta),
        len(y) / 2 * np.log(s2 * df / posterior.rss(beta + 0.01)),
        rtol=1e-7,
    )
    for noise in (False, True):
        peer = stats.t(df, H[:4] @ beta, np.sqrt(s2 * (np.diag(H[:4] @ inverse @ H[:4].T) + noise)))
        assert_allclose(
            posterior.predict(X[:4], noise=noise).interval(0.9), peer.interval(0.9), rtol=1e-7
        )


def test_the_posterior_of_sigma():
    posterior = gpjx.linear_regression(*oracle.SIX)
    sigma, squared = (
        posterior.sigma_posterior,
        stats.invgamma(2, scale=2 * posterior.residual_std**2),
    )
    assert_allclose(np.square(sigma.interval(0.9)), squared.interval(0.9))
    assert_allclose(
        [sigma.mean, sigma.variance + sigma.mean**2],
        [squared.expect(np.sqrt), squared.mean()],
        rtol=1e-7,
    )
    assert_allclose(sigma.log_prob(1.5), squared.logpdf(2.25) + np.log(3))
    assert stats.kstest(sigma.sample(KEY, 5000) ** 2, squared.cdf).pvalue > 1e-3


def test_large_regressors():
    t = gpjx.linear_regression(1.7e12 + 1000 * np.arange(6), [1, 3, 2, 5, 4, 6]).coefficients
    assert_allclose(t.loc[1], 31 / 35000, rtol=1e-13)
    assert_allclose(t.marginal(1).interval(0.95), [0.241259e-3, 1.530170e-3], rtol=1e-5)


def test_without_an_intercept_a_category_keeps_every_level(tmp_path):
    X, y = pd.DataFrame({"g": list("abc" * 4)}), np.arange(12.0) ** 2
    gpjx.save(gpjx.linear_regression(X, y, intercept=False), tmp_path / "groups")
    groups, means = gpjx.load(tmp_path / "groups"), y.reshape(4, 3).mean(0)
    assert groups.names == ["g[a]", "g[b]", "g[c]"]
    assert_allclose([groups.coefficients.mean, groups.predict(X[:3]).mean], [means, means])
    own_constant = gpjx.linear_regression(X.assign(one=1), y, intercept=False)
    assert_allclose(own_constant.coefficients.mean, [*(means[1:] - means[0]), means[0]])
