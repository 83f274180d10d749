import numpy as np
import pytest
import references
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpjx
from gpjx import kernels as gk


def found(posterior):
    return [posterior.kernel.tau, posterior.sigma]


# From mgcv 1.8-41: a cubic regression spline with a knot at every distinct x, fitted by REML.
MGCV = {
    "mcycle": {
        "gamma": 0.3074260927266412,
        "sigma2": 509.721417286,
        "edf": 13.9271059058,
        "x": [10, 20, 30, 40, 50],
        "mean": [-0.255027479985, -112.151106943, 29.0733845325, 3.09134725009, -7.22573566721],
    },
    "earnings_sample": {
        "gamma": 0.024760544155837345,
        "sigma2": 0.296405082327,
        "edf": 5.86896782324,
        "x": [0, 10, 20, 30, 40, 50],
        "mean": [
            5.48444262624,
            6.22569738188,
            6.45026710863,
            6.56179520458,
            6.49377069215,
            6.07475284393,
        ],
    },
    "earnings": {
        "gamma": 0.020010065334466406,
        "sigma2": 0.335848785521,
        "edf": 13.4348968833,
        "x": [0, 10, 20, 30, 40, 50, 60],
        "mean": [
            5.50370300804,
            6.23320908808,
            6.45860909578,
            6.49572564295,
            6.39236438369,
            6.02899263918,
            5.55844199423,
        ],
    },
}


@pytest.mark.parametrize("name", MGCV)
def test_mgcv_reml_splines(name):
    case, (x, y) = MGCV[name], getattr(references, name)()
    posterior = gpjx.GP().fit(x, y)
    got = [posterior.kernel.tau / posterior.sigma, posterior.sigma, posterior.edf]
    assert_allclose(got, [case["gamma"], case["sigma2"] ** 0.5, case["edf"]], rtol=1e-3)
    assert_allclose(posterior.predict(case["x"]).mean, case["mean"], atol=1e-3)


def test_nile(solver):
    posterior = gpjx.GP(gk.Brownian(), solver=solver).fit(*gpjx.datasets.nile())
    assert_allclose(np.square(found(posterior)), [1469.1, 15099], rtol=1e-3)
    assert_allclose(posterior.log_marginal_likelihood, -632.5456, atol=1e-4)


def test_tau_is_fitted_without_noise(solver):
    x = np.linspace(0.2, 0.8, 5)
    y = np.sin(15 * x) + 15 * np.exp(-(x**3) / 2) + 0.5 * (x - 0.5) ** 2 + 5 * np.log(x + 0.1) + 7
    assert_allclose(
        found(gpjx.GP(gk.Brownian(), sigma=0, solver=solver).fit(x, y)), [3.943306705, 0], rtol=1e-9
    )


# Rasmussen and Williams's model of CO₂, at the optimum in scikit-learn's user guide.
MAUNA_LOA = 34.4, 41.8, 3.27, 180, 1.44, 0.446, 0.957, 17.7, 0.197, 0.138, 0.0336


def mauna_loa_model(a1, l1, a2, l2, l3, a3, l4, alpha, a4, l5, noise_var):
    kernel = (
        gk.RBF(tau=a1, lengthscale=l1)
        + gk.RBF(tau=a2, lengthscale=l2) * gk.Periodic(period=1, lengthscale=l3)
        + gk.RationalQuadratic(tau=a3, lengthscale=l4, alpha=alpha)
        + gk.RBF(tau=a4, lengthscale=l5)
    )
    return gpjx.GP(kernel, sigma=noise_var**0.5, trend=None)


@pytest.mark.optimised
def test_mauna_loa():
    data, model = references.undistributed("co2_r_1959_1997.csv"), mauna_loa_model
    x, y = data["year"] + (data["month"] - 1) / 12, data["co2"] - data["co2"].mean()
    assert_allclose(model(*MAUNA_LOA).log_marginal_likelihood(x, y), -83.21465, atol=1e-5)
    posterior = model(50, 50, 2, 100, 1, 0.5, 1, 1, 0.1, 0.1, 0.01).fit(x, y, fixed="period")
    assert posterior.log_marginal_likelihood >= -83.22
    assert posterior.kernel[1][1].period == 1


def test_that_model_on_the_weekly_record_is_scikit_learns():
    dates, ppm = gpjx.datasets.co2()
    rows = np.flatnonzero(~np.isnan(ppm))[::4][:468]
    x, y = dates[rows].astype(float)[:, None] / 365.25, ppm[rows] - 340
    a1, l1, a2, l2, l3, a3, l4, alpha, a4, l5, noise_var = MAUNA_LOA
    kernel = (
        a1**2 * sk.RBF(l1)
        + a2**2 * sk.RBF(l2) * sk.ExpSineSquared(l3, 1)
        + a3**2 * sk.RationalQuadratic(l4, alpha)
        + a4**2 * sk.RBF(l5)
    )
    peer = GaussianProcessRegressor(kernel, alpha=noise_var, optimizer=None).fit(x, y)
    ours = mauna_loa_model(*MAUNA_LOA).log_marginal_likelihood(x, y)
    assert_allclose(ours, peer.log_marginal_likelihood_value_, rtol=1e-8)
