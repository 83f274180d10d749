import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import gpjx

KEY = jax.random.key(0)
NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"


def digits(got, certified):
    certified = np.array(certified, float)
    error = np.abs(got - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


@pytest.mark.parametrize("name", NIST.split())
def test_nist_to_the_digits_of_householder_qr(name, expected, table):
    case = expected["nist"][name]
    data = table(case["file"])
    y, intercept = data["y"], not name.startswith("NoInt")
    H = (
        data["x"][:, None] ** np.array(case["powers"])
        if case["powers"]
        else np.column_stack([np.ones(16), *(data[f"x{j}"] for j in range(1, 7))])
    )
    Q, R = np.linalg.qr(H)
    beta = linalg.solve_triangular(R, Q.T @ y)
    s = np.linalg.norm(y - H @ beta) / case["df_resid"] ** 0.5
    householder = beta, s * np.linalg.norm(linalg.solve_triangular(R, np.eye(len(R))), axis=1), s

    posterior = gpjx.linear_regression(H[:, int(intercept) :], y, intercept=intercept)
    ours = (
        posterior.coefficients.loc,
        posterior.coefficients.scale.diagonal() ** 0.5,
        posterior.residual_std,
    )
    for got, peer, certified in zip(
        ours, householder, (case["coef"], case["se"], case["residual_sd"])
    ):
        assert digits(got, certified) >= max(digits(peer, certified) - 1, 6.4 * (name == "Filip"))
    assert_allclose(posterior.r_squared, float(case["r_squared"]), rtol=1e-7)


@pytest.mark.parametrize(("name", "drop"), [("all_knots_ols_500", 12), ("all_knots_ols_full", 2)])
def test_redundant_knots_are_named_and_can_be_dropped(name, drop, expected, table):
    case = expected["stat238"][name]
    data = table(case["file"])
    x, y = data["Exper"], np.log(data["WeeklyEarnings"])
    with pytest.raises(ValueError, match=f"collinear.*Drop {drop} "):
        gpjx.linear_regression(np.maximum(x[:, None] - np.arange(63), 0), y)
    posterior = gpjx.linear_regression(np.maximum(x[:, None] - np.unique(x)[:-1], 0), y)
    assert posterior.coefficients.df == case["df_resid"]
    assert float(f"{posterior.log_likelihood:.5g}") == case["loglik"]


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


def test_collinear_designs_are_named():
    x, y = oracle.sine(20)
    with pytest.raises(ValueError, match=r"\['a', 'c'\]"):
        gpjx.linear_regression(pd.DataFrame({"a": x, "b": x**2, "c": 1e6 + 0.1 * x}), y)
    with pytest.raises(ValueError, match="n = 2 and p = 2"):
        gpjx.linear_regression(x[:2], y[:2])
    with pytest.raises(ValueError, match="must be finite, but is inf at position 19"):
        gpjx.linear_regression(np.append(x[1:], np.inf), y)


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


def test_without_an_intercept_a_category_keeps_every_level(tmp_path):
    X, y = pd.DataFrame({"g": list("abc" * 4)}), np.arange(12.0) ** 2
    gpjx.save(gpjx.linear_regression(X, y, intercept=False), tmp_path / "groups")
    groups, means = gpjx.load(tmp_path / "groups"), y.reshape(4, 3).mean(0)
    assert groups.names == ["g[a]", "g[b]", "g[c]"]
    assert_allclose([groups.coefficients.mean, groups.predict(X[:3]).mean], [means, means])
    own_constant = gpjx.linear_regression(X.assign(one=1), y, intercept=False)
    assert_allclose(own_constant.coefficients.mean, [*(means[1:] - means[0]), means[0]])
