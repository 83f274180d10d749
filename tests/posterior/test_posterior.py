import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate

import gpjx
from gpjx import kernels as gk

KEY = jax.random.key(0)
X, Y = oracle.SIX
NEW = np.array([9.0, -2.0, 2.5, -3.5, 0.7, 0.7])


def shifted(k):
    """The same process, started left of every query. A flat trend absorbs the difference."""
    return lambda s, t: k(s + 5, t + 5)


# From dense arithmetic with 80 digits. Each pair is a mean and a variance.
SIX_POINTS = {
    "ibm": {
        "tau": 0.5,
        "sigma": 0.8,
        "log_marginal_likelihood": -9.851954509557396,
        "f": {
            "-2": [-0.2872600905309, 3.4011572399907],
            "0": [1.4263446934576, 0.4402868899707],
            "2": [2.9663721456015, 0.2045504444221],
            "2.5": [3.2982609602439, 0.201067681079],
            "9": [7.1734759984683, 3.4985062207924],
        },
        "integral_0.5_to_6": [20.346768328312944, 4.079795353762934],
        "slope": {
            "-2": [0.8568023919942541, 0.8485914049668449],
            "2": [0.6691521882243733, 0.126924943371833],
            "9": [0.6175791630305117, 0.8570816597343883],
        },
    },
    "brownian": {
        "tau": 0.5,
        "sigma": 0.8,
        "log_marginal_likelihood": -12.461752347082134,
        "f": {
            "-2": [2.22091059975, 0.8021435398812],
            "0": [2.22091059975, 0.3021435398812],
            "2": [3.0567113818895, 0.2432903642649],
            "2.5": [3.2361526714456, 0.2007383560722],
            "9": [5.0553122591525, 0.8818167347706],
        },
        "integral_0.5_to_6": [19.919722592816974, 3.846975905623807],
    },
    "ibm_interpolation": {
        "tau": 0.5,
        "sigma": 0,
        "log_marginal_likelihood": -420.382047229846,
        "f": {
            "-2": [-5.513789359392, 0.9623597538907],
            "0": [1.0, 0.0],
            "2": [1.1613704910122, 0.0053864336046],
            "2.5": [2.0, 0.0],
            "9": [10.5706840390879, 1.3597538906985],
        },
        "integral_0.5_to_6": [19.305058812884546, 0.042228519787770945],
        "slope": {
            "-2": [3.2568946796959826, 0.573923271806008],
            "2": [-0.7176257690915672, 0.03285478746933687],
            "9": [2.285342019543974, 0.6732718060079623],
        },
    },
    "brownian_interpolation": {
        "tau": 0.5,
        "sigma": 0,
        "log_marginal_likelihood": -51.51266031365557,
        "f": {
            "-2": [1.0, 0.5],
            "0": [1.0, 0.0],
            "2": [2.3333333333333, 0.0833333333333],
            "2.5": [2.0, 0.0],
            "9": [6.0, 0.5],
        },
        "integral_0.5_to_6": [20.4, 0.30442708333333335],
    },
}


@pytest.mark.parametrize("name", SIX_POINTS)
def test_six_points(name, solver):
    case = SIX_POINTS[name]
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
    assert gpjx.GP(sigma=1.0).condition(X, Y).sigma == 1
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


def test_a_dense_integral_refines_under_jit_too(x64):
    def variance(period):
        gp = gpjx.GP(gk.Periodic(period=period), trend=None, sigma=1e8)
        return gp.condition(X, Y).integral(0, 100).variance

    # Over whole periods only the constant of the Fourier series is left: e⁻¹ I₀(1).
    assert_allclose(jax.jit(variance)(2.0), 1e4 * np.i0(1) / np.e, rtol=1e-8)


def test_a_posterior_holds_its_model():
    posterior = gpjx.GP(mean=2.0, trend="quadratic").fit(*oracle.sine(30))
    model = posterior.model
    assert (model.kernel, model.sigma) == (posterior.kernel, posterior.sigma)
    assert (model.mean, model.trend, model.solver) == (2, "quadratic", "auto")
    again = model.condition(*oracle.sine(30))
    assert_allclose(again.predict(NEW).interval(), posterior.predict(NEW).interval(), rtol=1e-12)
