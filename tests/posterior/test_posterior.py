import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, stats

import gpjx
from gpjx import kernels as gk

KEY = jax.random.key(0)
X, Y = oracle.SIX
NEW = np.array([9.0, -2.0, 2.5, -3.5, 0.7, 0.7])


def shifted(k):
    """The same process, started left of every query. A flat trend absorbs the difference."""
    return lambda s, t: k(s + 5, t + 5)


@pytest.mark.parametrize("name", ["ibm", "brownian", "ibm_interpolation", "brownian_interpolation"])
def test_six_points(name, solver, expected):
    case = expected["six_points"][name]
    kernel = (gk.IntegratedBrownian if "ibm" in name else gk.Brownian)(tau=case["tau"])
    posterior = gpjx.GP(kernel, sigma=case["sigma"], solver=solver).condition(X, Y)
    assert_allclose(
        posterior.log_marginal_likelihood, case["log_marginal_likelihood"], rtol=0, atol=1e-9
    )
    for derivative, values in enumerate([case["f"], *[case.get("slope")] * ("slope" in case)]):
        prediction = posterior.predict(list(map(float, values)), derivative=derivative)
        assert_allclose(
            np.c_[prediction.mean, prediction.variance], list(values.values()), rtol=0, atol=1e-9
        )
    integral = posterior.integral(0.5, 6)
    assert_allclose(
        [integral.mean, integral.variance], case["integral_0.5_to_6"], rtol=0, atol=1e-9
    )


def test_interpolants_are_the_classical_ones(solver):
    grid, spline = np.linspace(0, 7, 29), interpolate.CubicSpline(X, Y, bc_type="natural")
    cubic = gpjx.GP(sigma=0, solver=solver).condition(X, Y)
    assert_allclose(cubic.predict(grid).mean, spline(grid), atol=1e-10)
    assert_allclose(cubic.predict(grid, derivative=1).mean, spline(grid, 1), atol=1e-10)
    assert_allclose(cubic.integral(1, 5).mean, spline.integrate(1, 5), atol=1e-10)
    linear = gpjx.GP(gk.Brownian(), sigma=0, solver=solver).condition(X, Y)
    assert_allclose(linear.predict(grid).mean, np.interp(grid, X, Y), atol=1e-10)
    assert_allclose(linear.integral(0, 7).mean, np.trapezoid(Y, X), atol=1e-10)
    broken = gpjx.GP(gk.ReLU(knots=X[1:-1]), sigma=0, solver=solver).condition(X, Y)
    assert_allclose(broken.predict(grid).mean, np.interp(grid, X, Y), atol=1e-10)
    assert_allclose(broken.knot_coefficients.mean, np.diff(np.diff(Y) / np.diff(X)), atol=1e-9)
    assert_allclose(broken.coefficients.std, 0, atol=1e-5)


def test_the_mean_is_the_smoothing_spline():
    x, y = oracle.sine(60)
    posterior = gpjx.GP(gk.IntegratedBrownian(tau=0.5), sigma=0.3).condition(x, y)
    assert_allclose(
        posterior.predict().mean, interpolate.make_smoothing_spline(x, y, lam=0.36)(x), atol=1e-7
    )


@pytest.mark.parametrize(
    "route", [{"solver": "dense"}, {"schedule": "sequential"}, {"schedule": "lanes"}]
)
def test_covariance_and_draws_on_both_sides_of_the_data(route):
    posterior = gpjx.GP(sigma=0.8, **route).condition(X, Y)
    mean, covariance = oracle.Exact.of(shifted(oracle.ibm), 1, X, Y, 0.64).at(NEW)
    assert_allclose(posterior.covariance(NEW), covariance, atol=1e-9)
    oracle.assert_draws(posterior.sample(KEY, NEW, 20_000), mean, covariance)


@pytest.mark.parametrize(
    ("kernel", "k", "degree", "most"),
    [
        (gk.IntegratedBrownian(order=2), shifted(oracle.quintic), 2, 2),
        (gk.Matern52(lengthscale=2), lambda s, t: oracle.matern(2, (s - t) / 2), 0, 2),
        (gk.SHO(period=4, quality=0.3), lambda s, t: oracle.sho(s - t, 4, 0.3), 0, 1),
        (gk.ReLU(knots=[-1, 1.2, 1.4, 4]), lambda s, t: oracle.relu(s, t, [-1, 1.2, 1.4, 4]), 1, 1),
    ],
)
def test_derivatives_and_integrals_are_linear_maps_of_the_curve(kernel, k, degree, most, solver):
    posterior = gpjx.GP(kernel, sigma=0.8, solver=solver).condition(X, Y)
    truth, h = oracle.Exact.of(k, degree, X, Y, 0.64), 0.02

    def mapped(points, weights):
        mean, covariance = truth.at(points)
        return np.array([weights @ mean, weights @ covariance @ weights])

    for derivative, stencil in list(enumerate([[-0.5, 0, 0.5], [1, -2, 1]], 1))[:most]:
        got = posterior.predict([-2.0, 2.5], derivative=derivative)
        for i, at in enumerate([-2.0, 2.5]):
            wide, narrow = (
                mapped(at + s * np.array([-1, 0, 1]), np.array(stencil) / s**derivative)
                for s in (2 * h, h)
            )
            assert_allclose([got.mean[i], got.variance[i]], 2 * narrow - wide, rtol=2e-2, atol=1e-3)
    ends = np.array([-2.0, 1.0, 8.0])
    got = posterior.integral(-3, ends)
    for i, end in enumerate(ends):
        grid, step = np.linspace(-3, end, 111, retstep=True)
        weights = np.r_[1, np.tile([4, 2], 55)[:-1], 1] * step / 3
        assert_allclose([got.mean[i], got.variance[i]], mapped(grid, weights), rtol=2e-3)
    assert_allclose(posterior.integral(8, [-3]).mean, -got.mean[-1:], rtol=1e-9)


def test_components(solver):
    seasons = lambda s, t: oracle.seasonal(s - t, 3, 2, 20)  # noqa: E731
    trend = shifted(oracle.ibm)
    truth = oracle.Exact.of(lambda s, t: trend(s, t) + seasons(s, t), 1, X, Y, 0.25)
    kernel = gk.Seasonal(period=3, harmonics=2, lengthscale=20) + gk.IntegratedBrownian()
    posterior = gpjx.GP(kernel, sigma=0.5, solver=solver).condition(X, Y)
    for component, (mean, covariance) in {
        0: truth.at(NEW, seasons, -1),
        1: truth.at(NEW, trend),
        (0, 1): truth.at(NEW),
    }.items():
        got = posterior.predict(NEW, component=component)
        assert_allclose([got.mean, got.variance], [mean, covariance.diagonal()], atol=1e-9)
    assert_allclose(
        posterior.covariance(NEW, component=0), truth.at(NEW, seasons, -1)[1], atol=1e-9
    )
    assert_allclose(
        posterior.predict(NEW, component="trend").mean,
        np.polyval(posterior.coefficients.mean[::-1], NEW),
    )
    slope = np.diff(truth.at(np.array([2 - 1e-4, 2 + 1e-4]), trend)[0]) / 2e-4
    assert_allclose(posterior.predict(2, derivative=1, component=1).mean, slope, rtol=1e-6)
    with pytest.raises(ValueError, match="Seasonal has 0 derivative"):
        posterior.predict(2, derivative=1)


def test_mean_covariates_yerr_and_weights(solver):
    rng = np.random.default_rng(0)
    x, y, Z = rng.uniform(3, 9, 20).round(), rng.normal(size=20), 50 + rng.normal(size=(20, 2))
    yerr, w, Z_new = (
        rng.uniform(0.1, 0.5, 20),
        rng.uniform(0.5, 2, 20),
        50 + rng.normal(size=(6, 2)),
    )
    noise, k = 0.09 / w + yerr**2, lambda s, t: oracle.matern(1, s[:, None] - t)
    truth = oracle.Exact(k(x, x), np.c_[np.ones(20), x, Z], y - np.sin(x), noise)
    gp = gpjx.GP(gk.Matern32(), sigma=0.3, mean=jnp.sin, trend="linear", solver=solver)
    posterior = gp.condition(x, y, yerr=yerr, weights=w, covariates=Z)
    assert_allclose(
        [posterior.log_marginal_likelihood, posterior.edf],
        [truth.log_likelihood, truth.edf],
        rtol=1e-9,
    )
    assert_allclose(posterior.coefficients.mean, truth.beta, rtol=1e-8)
    assert_allclose(posterior.coefficients.covariance, truth.beta_covariance, rtol=1e-8)

    for options, columns in (({"covariates": Z_new}, Z_new), ({"component": "smooth"}, 0 * Z_new)):
        mean, covariance = truth.moments(k(NEW, x), np.c_[np.ones(6), NEW, columns], k(NEW, NEW))
        got = posterior.predict(NEW, noise=True, yerr=0.2, weights=4, **options)
        assert_allclose(
            [got.mean, got.variance],
            [mean + np.sin(NEW), covariance.diagonal() + 0.0625],
            rtol=1e-8,
        )
    assert_allclose(posterior.predict(noise=True).variance - posterior.predict().variance, noise)
    curve = posterior.predict(np.linspace(4, 5, 41), component="smooth").mean
    assert_allclose(
        posterior.predict(4.5, derivative=1).mean, (curve[21] - curve[19]) / 0.05, rtol=1e-3
    )
    assert_allclose(
        posterior.integral(4, 5, component="smooth").mean, np.trapezoid(curve, dx=0.025), rtol=1e-4
    )
    with pytest.raises(ValueError, match="need covariates"):
        posterior.predict(NEW)


def test_sigma_defaults_to_zero_with_yerr_and_to_one_without():
    assert gpjx.GP().condition(X, Y).sigma == 1
    assert gpjx.GP().condition(X, Y, yerr=0.5).sigma == 0


def test_loo_matches_refitting_without_each_row(solver):
    x, y = np.array([3, 0, 1, 1, 5, 2, 3, 4.5]), np.array([2, 0, 1, 3, np.nan, 2, 5, 4])
    w, gp = np.linspace(0.5, 2, 8), gpjx.GP(sigma=0.7, solver=solver)
    loo = gp.condition(x, y, weights=w).loo()
    for i in range(8):
        refit = gp.condition(*(np.delete(a, i) for a in (x, y)), weights=np.delete(w, i))
        wanted = refit.predict(x[i], noise=True, weights=w[i])
        assert_allclose(
            [loo.mean[i], loo.variance[i]], [wanted.mean[0], wanted.variance[0]], rtol=1e-9
        )


def test_knot_coefficients_are_ridge_regression(solver):
    knots, (x, y) = np.array([2.0, 4, 5, 8]), oracle.sine(30)
    design = np.c_[np.ones(30), x, np.maximum(x[:, None] - knots, 0)]
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.diag([0, 0, 4, 4, 4, 4]))
    got = (
        gpjx.GP(gk.ReLU(tau=0.5, knots=knots), sigma=0.3, solver=solver)
        .condition(x, y)
        .knot_coefficients
    )
    assert_allclose(got.mean, (covariance @ design.T @ y / 0.09)[2:], rtol=1e-8)
    assert_allclose(got.covariance, covariance[2:, 2:], rtol=1e-7)


def test_the_relu_model_converges_to_the_ibm():
    grid = np.linspace(0, 7, 15)
    limit, errors = gpjx.GP(sigma=0.8).condition(X, Y).predict(grid), []
    for step in (0.1, 0.01):
        kernel = gk.ReLU(tau=step**0.5, knots=np.arange(step / 2, 7, step))
        got = gpjx.GP(kernel, sigma=0.8).condition(X, Y).predict(grid)
        errors.append(np.abs([got.mean - limit.mean, got.std - limit.std]).max())
    assert errors[1] < errors[0] / 50 < 1e-3


def test_partial_derivatives_are_right_at_zero_distance():
    rng = np.random.default_rng(0)
    points, y, scales = rng.normal(size=(15, 2)), rng.normal(size=15), np.array([1.5, 0.7])
    posterior = gpjx.GP(gk.Matern52(lengthscale=scales), sigma=0.3, trend="quadratic").condition(
        points, y
    )

    def k(s, t):
        return oracle.matern(2, np.linalg.norm((s[:, None] - t) / scales, axis=2))

    def columns(p):
        return np.c_[np.ones(len(p)), p, p[:, 0] ** 2, p.prod(1), p[:, 1] ** 2]

    truth, pair = (
        oracle.Exact(k(points, points), columns(points), y, 0.09),
        points[0] + [[0, -1e-4], [0, 1e-4]],
    )
    mean, covariance = truth.moments(k(pair, points), columns(pair), k(pair, pair))
    got, w = posterior.predict(points[:1], derivative=(0, 1)), np.array([-5e3, 5e3])
    assert_allclose([got.mean[0], got.variance[0]], [w @ mean, w @ covariance @ w], rtol=1e-5)
    assert_allclose(posterior.coefficients.mean, truth.beta, rtol=1e-8)
    with pytest.raises(ValueError, match="an order for each"):
        posterior.predict(points, derivative=1)


def test_intervals_and_bands_cover_95_percent():
    rng, x, grid, runs = (
        np.random.default_rng(0),
        np.linspace(0.3, 6, 20),
        np.linspace(0.1, 7, 30),
        4000,
    )
    both = np.append(x, grid)
    f = rng.multivariate_normal(np.zeros(50), oracle.ibm(both[:, None], both), runs, method="eigh")
    y, gp = f[:, :20] + 0.5 * rng.standard_normal((runs, 20)), gpjx.GP(sigma=0.5)
    # The mean is linear in y and the widths do not depend on it, so one band serves every run.
    means = y @ np.array([gp.condition(x, unit).predict(grid).mean for unit in np.eye(20)])
    centred = gp.condition(x, np.zeros(20))
    errors = np.abs(f[:, 20:] - means)
    assert abs((errors < centred.predict(grid).interval(0.95)[1]).mean() - 0.95) < 0.01
    assert abs((errors < centred.band(KEY, grid, draws=20_000)[1]).all(1).mean() - 0.95) < 0.012


def test_normal_predictions_match_scipy():
    prediction = gpjx.GP().condition(X, Y).predict()
    peer = stats.norm(prediction.mean, prediction.std)
    assert_allclose(prediction.interval(0.9), peer.interval(0.9))
    assert_allclose(prediction.log_prob(Y[:, None]), peer.logpdf(Y))
    assert_allclose(prediction.cdf(Y), peer.cdf(Y))


def test_a_posterior_passes_through_jit(solver, x64):
    gp = gpjx.GP(sigma=0.8, solver=solver)

    def ask(posterior, new):
        return (
            posterior.predict(new).interval(0.9)[0],
            posterior.loo().mean,
            posterior.edf,
            posterior.coefficients.mean,
        )

    wanted = np.hstack(ask(gp.condition(X, Y), NEW))
    traced = jax.jit(gp.condition)(X, Y)
    assert_allclose(np.hstack(ask(traced, NEW)), wanted, rtol=1e-9)
    assert_allclose(np.hstack(jax.jit(ask)(traced, NEW)), wanted, rtol=1e-9)


def matern_by_hand(s, t):
    r = 3**0.5 * jnp.abs(s - t)
    return (1 + r) * jnp.exp(-r)


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (lambda s, t: jnp.exp(-jnp.abs(s - t)), 1),
        (lambda s, t: jnp.exp(-((s - t) ** 2)) + 1e-4 * jnp.minimum(s + 9, t + 9), 1),
        (lambda s, t: jnp.exp(-(jnp.sqrt((s - t) ** 2) ** 2)), 1),
        (matern_by_hand, 2),
    ],
)
def test_a_derivative_that_a_custom_kernel_lacks_is_refused(function, derivative):
    with pytest.raises(ValueError, match="lacks this derivative"):
        gpjx.GP(gk.Custom(function)).condition(X, Y).predict(NEW, derivative=derivative)


def test_a_derivative_that_a_custom_kernel_has():
    custom, built_in = (
        gpjx.GP(kernel, solver="dense").condition(X, Y).predict(NEW, derivative=1).interval(0.9)
        for kernel in (gk.Custom(matern_by_hand), gk.Matern32())
    )
    assert_allclose(custom, built_in, rtol=1e-10)


def test_a_dense_integral_refines_under_jit_too(x64):
    def variance(period):
        gp = gpjx.GP(gk.Periodic(period=period), trend=None, sigma=1e8)
        return gp.condition(X, Y).integral(0, 100).variance

    # Over whole periods only the constant of the Fourier series is left: e⁻¹ I₀(1).
    assert_allclose(jax.jit(variance)(2.0), 1e4 * np.i0(1) / np.e, rtol=1e-8)


def test_components_and_derivatives_share_one_compilation(compilations):
    posterior = gpjx.GP(gk.IntegratedBrownian() + gk.Matern12()).condition(X, Y)
    whole, before = posterior.predict(NEW).mean, len(compilations)
    assert_allclose(sum(posterior.predict(NEW, component=i).mean for i in (0, 1)), whole)
    posterior.predict(NEW, component=0, derivative=1)
    assert len(compilations) == before
