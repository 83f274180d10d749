"""Where float64 is hard pressed, against more digits."""

import jax
import mpmath
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

schedules = pytest.mark.parametrize("schedule", ["sequential", "lanes"])


def extended_likelihood(x, y, tau, sigma):
    """The IBM's REML likelihood for each tau, by a diffuse Kalman filter in long double."""
    x, y, q, r = (np.asarray(v, np.longdouble) for v in (x, y, tau**2, sigma**2))
    h, one = x[1] - x[0], np.ones_like(q)
    level, slope = (
        y[1] * one,
        (y[1] - y[0]) / h * one,
    )  # The state given two points and a flat line.
    a, b, c = r * one, r / h * one, 2 * r / h**2 + q * h / 3
    logs, squares = 2 * np.log(h) * one, 0 * one
    for d, z in zip(np.diff(x[1:]), y[2:]):
        dc = d * c
        a, b, c = a + d * (b + b + dc) + q * (d * d * d / 3), b + dc + q * (d * d / 2), c + q * d
        F, level = a + r, level + d * slope
        v = z - level
        k0, k1 = a / F, b / F
        level, slope, a, c, b = level + k0 * v, slope + k1 * v, k0 * r, c - k1 * b, k1 * r
        logs, squares = logs + np.log(F), squares + v * v / F
    return -0.5 * ((len(x) - 2) * np.log(2 * np.longdouble(np.pi)) + logs + squares)


TAUS = 0.3 * np.array([1e-10, 1e-7, 1e-3, 1.0, 1e3])


def million_points():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1e6, 10**6))
    return x, np.sin(x / 3e4) + 0.3 * rng.standard_normal(len(x))


@pytest.mark.optimised
def test_a_million_points_from_too_smooth_to_interpolating():
    (x, y), taus = million_points(), TAUS
    # `extended_likelihood` takes a quarter of a minute, and x86's long double. To print these
    # again, run this file with the tests' folder on the path.
    wanted = [
        -2902728.8753171717,
        -214545.27059490635,
        -230772.620912686,
        -727816.7538399018,
        -5680663.826245336,
    ]
    for schedule in ("sequential", "lanes"):
        models = [
            gpjx.GP(gk.IntegratedBrownian(tau=tau), sigma=0.3, schedule=schedule) for tau in taus
        ]
        assert_allclose(
            [gp.log_marginal_likelihood(x, y) for gp in models], wanted, rtol=0, atol=1e-4
        )


def precise(k, degree, x, y, noise, new):
    with mpmath.workdps(90):
        x, y, new = (np.array([mpmath.mpf(v) for v in a]) for a in (x, y, new))
        invert = lambda A: np.array(mpmath.inverse(mpmath.matrix(A.tolist())).tolist())  # noqa: E731
        return (
            a.astype(float)
            for a in oracle.Exact.of(k, degree, x, y, mpmath.mpf(noise), invert=invert).at(new)
        )


def ibm_and_ou(s, t):
    return oracle.ibm(s, t) + np.vectorize(mpmath.exp)(-np.abs(s - t))


@pytest.mark.parametrize(
    ("kernel", "k", "degree", "schedule"),
    [
        (gk.IntegratedBrownian(), oracle.ibm, 1, "sequential"),
        (gk.IntegratedBrownian(), oracle.ibm, 1, "lanes"),
        (gk.Brownian(), oracle.brownian, 0, "sequential"),
        (gk.Matern12() + gk.IntegratedBrownian(), ibm_and_ou, 1, "sequential"),
    ],
)
def test_inside_a_long_gap(kernel, k, degree, schedule):
    x = np.append(np.arange(1.0, 9), 1e5 + np.arange(8))
    y = np.random.default_rng(0).standard_normal(16)
    new = np.array([8.5, 100, 5e4, 1e5 - 100, 1e5 - 1, 1e5 - 0.01, 1e5 + 0.5, 1e5 + 3])
    mean, covariance = precise(k, degree, x, y, 1.0, new)
    posterior = gpjx.GP(kernel, sigma=1.0, schedule=schedule).condition(x, y)
    assert_allclose(posterior.predict(new).mean, mean, rtol=1e-7)
    assert_allclose(posterior.predict(new).variance, covariance.diagonal(), rtol=1e-7)
    sizes = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    assert_allclose(posterior.covariance(new) / sizes, covariance / sizes, atol=1e-7)


def test_the_quintic_spline_crosses_moderate_gaps_and_refuses_longer_ones():
    gp, y = gpjx.GP(gk.IntegratedBrownian(order=2), sigma=1.0), np.cos(np.arange(16))
    x, new = np.append(np.arange(1.0, 9), 500 + np.arange(8)), np.array([8.5, 250, 499, 503])
    mean, covariance = precise(oracle.quintic, 2, x, y, 1.0, new)
    prediction = gp.condition(x, y).predict(new)
    assert_allclose(
        [prediction.mean, prediction.variance], [mean, covariance.diagonal()], rtol=1e-7
    )
    with pytest.raises(ValueError, match="cannot cross a gap"):
        gp.condition(x + 1e5 * (x > 9), y)


def test_interpolation_with_steps_far_below_the_lengthscale():
    x, new = np.array([0, 1e-4, 3e-4, 4e-4, 7e-4]), np.array([2e-4, 6e-4])

    def k(s, t):
        z = mpmath.sqrt(5) * np.abs(s - t)
        return (1 + z + z**2 / 3) * np.vectorize(mpmath.exp)(-z)

    mean, covariance = precise(k, 0, x, np.sin(1e3 * x), 0, new)
    prediction = gpjx.GP(gk.Matern52(), sigma=0).condition(x, np.sin(1e3 * x)).predict(new)
    assert_allclose(prediction.mean, mean, rtol=1e-7)
    assert_allclose(prediction.variance, covariance.diagonal(), rtol=1e-6)


def test_queries_a_rounding_error_from_exact_data_disturb_nothing():
    x, y = oracle.SIX
    posterior = gpjx.GP(sigma=0).condition(x, y)
    crowded = posterior.predict(np.hstack([2.0, np.nextafter(x, 9), np.nextafter(x, -9)]))
    assert_allclose(crowded.mean, np.hstack([posterior.predict(2.0).mean, y, y]), rtol=1e-10)
    assert_allclose(
        crowded.variance,
        np.append(posterior.predict(2.0).variance, 0 * crowded.mean[1:]),
        atol=1e-13,
    )


def test_finite_priors_match_the_oracle_and_approach_the_flat_trend(solver):
    (x, y), new = oracle.SIX, np.array([0.5, 2.0, 9.0])
    flat, errors = gpjx.GP(sigma=0.8).condition(x, y), []
    for C in (1e1, 1e3, 1e5):
        kernel = gk.Constant(tau=C**0.5) + gk.Linear(tau=C**0.5) + gk.IntegratedBrownian()
        posterior = gpjx.GP(kernel, sigma=0.8, trend=None, solver=solver).condition(x, y)
        truth = oracle.Exact.of(
            lambda s, t, C=C: C * (1 + s * t) + oracle.ibm(s, t), -1, x, y, 0.64
        )
        assert_allclose(posterior.log_marginal_likelihood, truth.log_likelihood, rtol=1e-8)
        assert_allclose(posterior.predict(new).mean, truth.at(new)[0], rtol=1e-7)
        limit = posterior.log_marginal_likelihood + np.log(2 * np.pi * C)
        errors.append(
            [
                limit - flat.log_marginal_likelihood,
                *(posterior.predict(new).variance - flat.predict(new).variance),
            ]
        )
    assert (np.abs(errors) < np.array([[1e-0], [1e-2], [1e-4]])).all()


@schedules
def test_many_blocks_agree_with_the_dense_solver(schedule, x64):
    x, y = oracle.sine(2500)
    covariates = np.random.default_rng(1).standard_normal((2500, 5))

    def both(**route):
        def value(kernel, x):
            return gpjx.GP(kernel, sigma=0.3, **route).log_marginal_likelihood(
                x, y, covariates=covariates
            )

        return np.hstack(
            jax.tree.leaves(jax.jit(jax.value_and_grad(value, (0, 1)))(gk.Matern32(), x))
        )

    assert_allclose(both(schedule=schedule), both(solver="dense"), rtol=1e-7, atol=1e-7)


def test_a_dense_factor_made_in_strips_matches_the_filter(x64):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 50, 1111)
    y = np.where(rng.random(1111) < 0.05, np.nan, np.sin(x) + 0.3 * rng.standard_normal(1111))

    def derivatives(solver):
        def value(p):
            gp = gpjx.GP(gk.Matern12(tau=p[0], lengthscale=p[1]), sigma=p[2], solver=solver)
            return gp.log_marginal_likelihood(x, y)

        both = jax.jit(lambda p: jax.jvp(jax.value_and_grad(value), (p,), (p,)))
        return np.hstack(jax.tree.leaves(both(np.array([1.2, 3.0, 0.4]))))

    assert_allclose(derivatives("dense"), derivatives("statespace"), rtol=1e-8)


def test_a_dense_posterior_from_strips_matches_the_filter():
    rng = np.random.default_rng(1)
    x, new = rng.uniform(0, 50, 1111), rng.uniform(-5, 55, 2000)
    y = np.sin(x) + 0.3 * rng.standard_normal(1111)

    def answers(solver):
        post = gpjx.GP(gk.Matern12(), sigma=0.4, solver=solver).condition(x, y)
        f, left_out = post.predict(new), post.loo()
        return np.hstack([f.mean, f.variance, left_out.mean, left_out.variance])

    assert_allclose(answers("dense"), answers("statespace"), rtol=1e-8, atol=1e-11)


def test_leave_one_out_under_jit_with_tied_inputs(x64):
    rng = np.random.default_rng(2)
    x, y, yerr = rng.integers(0, 9, 65) / 1.0, rng.standard_normal(65), rng.uniform(0.2, 2, 65)
    post = gpjx.GP(gk.RBF()).condition(x, y, yerr=yerr)
    assert_allclose(jax.jit(lambda post: post.loo().mean)(post), post.loo().mean, atol=1e-10)


@pytest.mark.optimised
def test_the_dense_gradient_needs_under_five_matrices_whatever_the_columns(x64):
    n, d = 1200, 24

    def value(lengthscale, x, y):
        return gpjx.GP(gk.RBF(lengthscale=lengthscale), sigma=1.0).log_marginal_likelihood(x, y)

    compiled = jax.jit(jax.grad(value)).lower(np.ones(d), np.ones((n, d)), np.ones(n)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 5 * 8 * n**2


if __name__ == "__main__":
    print(extended_likelihood(*million_points(), TAUS, 0.3).astype(float).tolist())
