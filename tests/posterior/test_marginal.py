import jax
import numpy as np
import oracle
import pytest
import references
from numpy.testing import assert_allclose
from scipy import special, stats

import gpjx
from gpjx import kernels as gk
from gpjx.core.pytree import replace
from gpjx.posterior.mixture import MixtureCurve

KEY = jax.random.key(0)
X, Y = oracle.sine(12)
NEW = np.array([1.0, 4.0, 11.0])


class Mixture:
    def __init__(self, gamma, x=X, y=Y, prior=1.0):
        self.parts = [
            oracle.Exact.of(lambda s, t, g=g: g**2 * oracle.ibm(s, t), 1, x, y, 1.0) for g in gamma
        ]
        self.df, self.s2 = len(x) - 2, np.array([e.rss / e.df for e in self.parts])
        self.logs = np.array([-0.5 * (e.logdet + e.df * np.log(np.pi * e.rss)) for e in self.parts])
        self.weights = special.softmax(self.logs + np.log(prior))
        self.evidence = (
            special.logsumexp(self.logs) - np.log(2 * len(gamma)) + special.gammaln(self.df / 2)
        )

    def at(self, new, noise=0):
        means, covariances = map(np.array, zip(*(e.at(new) for e in self.parts)))
        return stats.t(
            self.df, means, np.sqrt(self.s2[:, None] * (covariances.diagonal(0, 1, 2) + noise))
        )


# From A. Guntuboyina's notebooks for STAT 238 (UC Berkeley, 2026).
@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [(None, 0.02778601223147127), (gk.ReLU(knots=np.arange(1, 63)), 0.027706956061029346)],
    ids=["ibm", "relu"],
)
def test_published_posterior_means_of_gamma(kernel, wanted):
    x, y = references.earnings_sample()
    posterior = gpjx.GP(kernel).marginalize(x, y, gamma=np.geomspace(1e-4, 10, 2000))
    assert_allclose(posterior.gamma @ posterior.gamma_weights, wanted, rtol=1e-7)


def test_a_given_grid_is_the_oracles_mixture_of_ts(solver):
    gamma = np.geomspace(1e-2, 1e2, 300)
    posterior, truth = gpjx.GP(solver=solver).marginalize(X, Y, gamma=gamma), Mixture(gamma)
    assert_allclose(posterior.gamma_weights, truth.weights, rtol=1e-6)
    assert_allclose(posterior.log_marginal_likelihood, truth.evidence, rtol=1e-8)
    assert_allclose(posterior.edf, truth.weights @ [e.edf for e in truth.parts], rtol=1e-7)
    for noise in (False, True):
        got, parts = posterior.predict(NEW, noise=noise), truth.at(NEW, noise)
        assert_allclose(got.mean, truth.weights @ parts.mean(), rtol=1e-7)
        assert_allclose(
            got.variance, truth.weights @ (parts.var() + (parts.mean() - got.mean) ** 2), rtol=1e-7
        )
        assert_allclose(
            [truth.weights @ parts.cdf(q) for q in got.interval(0.9)],
            [[0.05] * 3, [0.95] * 3],
            atol=1e-7,
        )
        assert_allclose(
            got.log_prob(NEW / 9), np.log(truth.weights @ parts.pdf(NEW / 9)), rtol=1e-6
        )
    for distribution, factor in ((posterior.sigma_posterior, 1), (posterior.tau_posterior, gamma)):
        for q, p in zip(distribution.interval(0.9), (0.05, 0.95)):
            assert_allclose(
                truth.weights @ stats.chi2(10).sf(10 * truth.s2 * factor**2 / q**2), p, atol=1e-7
            )


def test_the_default_prior_is_uniform_in_the_degrees_of_freedom():
    gamma = np.geomspace(1e-5, 1e4, 500)
    prior = np.gradient([e.edf for e in Mixture(gamma).parts])
    truth, posterior = Mixture(gamma, prior=np.maximum(prior, 1e-300)), gpjx.GP().marginalize(X, Y)
    assert_allclose(
        posterior.gamma_weights @ np.log(posterior.gamma), truth.weights @ np.log(gamma), atol=2e-3
    )
    assert_allclose(posterior.predict(NEW).mean, truth.weights @ truth.at(NEW).mean(), atol=1e-3)
    rescaled = gpjx.GP().marginalize(1e6 * X, 1e-6 * Y).predict(1e6 * NEW)
    assert_allclose(
        1e6 * np.array(rescaled.interval(0.95)), posterior.predict(NEW).interval(0.95), rtol=1e-5
    )


def test_the_grid_adapts_to_a_narrow_posterior():
    x, y = oracle.sine(30_000)
    posterior, fitted = gpjx.GP().marginalize(x, y), gpjx.GP().fit(x, y)
    assert posterior.gamma_weights.max() < 0.2
    assert_allclose(posterior.kernel.tau, fitted.kernel.tau, rtol=0.05)
    assert_allclose(
        posterior.predict(NEW[:2]).interval(0.95), fitted.predict(NEW[:2]).interval(0.95), atol=1e-3
    )


def test_every_question_works_on_the_mixture():
    posterior = gpjx.GP().marginalize(X, Y)
    prediction, draws = posterior.predict(NEW), posterior.sample(KEY, NEW, 8000)
    assert_allclose(posterior.covariance(NEW).diagonal(), prediction.variance, rtol=1e-8)
    assert_allclose(
        [(draws < q).mean(0) for q in prediction.interval(0.9)],
        [[0.05] * 3, [0.95] * 3],
        atol=0.012,
    )
    assert abs(np.corrcoef(np.arange(8000), np.abs(draws[:, 2] - prediction.mean[2]))[0, 1]) < 0.04
    lower, upper = posterior.band(jax.random.key(1), NEW)
    assert abs(((lower < draws) & (draws < upper)).all(1).mean() - 0.95) < 0.02
    grid = np.linspace(2, 3, 41)
    curve = posterior.predict(grid).mean
    assert_allclose(posterior.integral(2, 3).mean, np.trapezoid(curve, grid), rtol=1e-3)
    assert np.shape(posterior.integral(2, 3).interval(0.9)) == (2,)
    assert_allclose(
        posterior.predict(2.5, derivative=1).mean, (curve[21] - curve[19]) / 0.05, rtol=1e-3
    )
    line = posterior.coefficients.transform([1, 4.0])
    assert_allclose(
        line.interval(0.9),
        np.ravel(posterior.predict(4.0, component="trend").interval(0.9)),
        rtol=1e-7,
    )
    assert "gamma" in posterior.summary()


def test_loo_matches_integrating_again_without_the_row():
    gamma = np.geomspace(0.03, 30, 25)
    loo = gpjx.GP().marginalize(X, Y, gamma=gamma).loo()
    for i in (0, 5):
        refit = (
            gpjx.GP()
            .marginalize(np.delete(X, i), np.delete(Y, i), gamma=gamma)
            .predict(X[i], noise=True)
        )
        assert_allclose(
            [loo.mean[i], loo.interval(0.9)[1][i]],
            [refit.mean[0], refit.interval(0.9)[1][0]],
            rtol=1e-7,
        )


def test_with_ten_points_marginalize_covers_and_fit_does_not():
    rng, x, covered = np.random.default_rng(0), np.linspace(0.1, 1, 10), []
    root = np.linalg.cholesky(oracle.ibm(x[:, None], x))
    for _ in range(150):
        f = 30 * root @ rng.standard_normal(10)
        y = f + rng.standard_normal(10)
        intervals = (
            method(x, y).predict().interval(0.95)
            for method in (gpjx.GP().marginalize, gpjx.GP().fit)
        )
        covered.append([np.mean((lower < f) & (f < upper)) for lower, upper in intervals])
    full, plugged_in = np.mean(covered, 0)
    assert plugged_in < 0.9 <= full


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"yerr": 0.1}, "rules out yerr"),
        ({"gamma": [1, -1]}, "positive"),
        ({"gamma": []}, "empty"),
        ({"log_prior": lambda gamma: -np.inf + gamma}, "some mass"),
        ({"y": 2 * X}, "exactly on the trend"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gpjx.GP().marginalize(**{"x": X, "y": Y, **options})


def test_intervals_at_many_points_are_true_quantiles():
    x, y = oracle.sine(4500)
    posterior = gpjx.GP().marginalize(x, y)
    for mixture in (posterior.predict(), posterior.loo()):
        for end, p in zip(mixture.interval(0.9), (0.05, 0.95)):
            assert_allclose(mixture.cdf(end), p, rtol=1e-8)


def test_a_mixture_may_be_over_any_parameters():
    lengths, sigmas, weights = np.array([0.5, 3.0]), np.array([0.2, 0.4]), np.array([0.3, 0.7])
    single = gpjx.GP(gk.Matern32(), sigma=1.0).condition(X, Y)
    nodes = {"lengthscale": lengths, "sigma": sigmas}
    mixed = replace(single, curve=MixtureCurve(single.curve.problem, nodes, weights))
    wanted = 0
    for length, sigma, weight in zip(lengths, sigmas, weights):
        k = lambda s, t, length=length: oracle.matern(1, (s - t) / length)  # noqa: E731
        mean, covariance = oracle.Exact.of(k, 0, X, Y, sigma**2).at(NEW)
        wanted += weight * stats.t(11, mean, covariance.diagonal() ** 0.5).cdf(0.1)
    assert_allclose(mixed.predict(NEW).cdf(0.1), wanted, rtol=1e-9)
