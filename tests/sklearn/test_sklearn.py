import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpjx
from gpjx import kernels as gk

x, Y = oracle.sine(40)
X, NEW = x[:, None], np.array([[1.0], [4.0], [12.0]])


@pytest.mark.filterwarnings("ignore:Skipping check")
def test_estimator_checks():
    results = check_estimator(gpjx.sklearn.GPRegressor(), on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("y", [Y, np.c_[Y, -Y]], ids=["one", "two"])
def test_it_stands_in_for_gaussian_process_regressor(y):
    kernel = 2.0 * sk.Matern(1.5, nu=2.5) + sk.WhiteKernel(0.2)
    theirs = GaussianProcessRegressor(kernel, alpha=0).fit(X, y)
    ours = gpjx.sklearn.GPRegressor(kernel, trend=None).fit(X, y)
    for option in ("return_std", "return_cov"):
        for a, b in zip(ours.predict(NEW, **{option: True}), theirs.predict(NEW, **{option: True})):
            assert a.shape == b.shape
            assert_allclose(a, b, atol=1e-4)
    draws = ours.sample_y(NEW, 4000)
    assert draws.shape == theirs.sample_y(NEW, 4000).shape
    assert_allclose(draws.std(-1), ours.predict(NEW, return_std=True)[1], rtol=0.05)
    assert (ours.predict(NEW, return_std=True, noise=False)[1] < 0.99 * draws.std(-1))[:2].all()


def test_scikit_learn_kernels_keep_their_values_and_limits():
    kernel = sk.RBF(3.0) * 2.0 * sk.ExpSineSquared(
        1.0, 6.0, periodicity_bounds="fixed"
    ) + sk.WhiteKernel(0.5, (0.25, 1))
    held = gpjx.sklearn.GPRegressor(kernel, trend=None, fixed="all").fit(X, Y)
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, Y)
    assert_allclose(held.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)
    fitted = gpjx.sklearn.GPRegressor(kernel).fit(X, Y)
    assert_allclose([fitted.kernel_[1].period, fitted.sigma_], [6, 0.5])
    with pytest.raises(TypeError, match="has no equal in gpjx"):
        gpjx.sklearn.GPRegressor(sk.RBF() ** 2).fit(X, Y)


def test_pipelines_and_parallel_searches():
    pipeline = make_pipeline(
        StandardScaler(), gpjx.sklearn.GPRegressor(gk.RBF(), sigma=0.3, fixed="all")
    )
    grid = {"gpregressor__kernel__lengthscale": [0.001, 0.5]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2, shuffle=True, random_state=0), n_jobs=2).fit(
        X, Y
    )
    assert search.best_estimator_[-1].kernel_.lengthscale == 0.5 and search.best_score_ > 0.5


def test_frames_with_dates():
    frame = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(x, "D")})
    assert_allclose(
        gpjx.sklearn.GPRegressor().fit(frame, Y).predict(frame),
        gpjx.GP().fit(x, Y).predict().mean,
        atol=1e-7,
    )


def test_a_failed_fit_leaves_the_estimator_unfitted():
    regressor = gpjx.sklearn.GPRegressor().fit(X, Y)
    with pytest.raises(ValueError, match="yerr"):
        regressor.fit(X, Y, yerr=-1.0)
    with pytest.raises(NotFittedError):
        regressor.predict(NEW)


def test_get_params_lists_what_set_params_takes():
    regressor = gpjx.sklearn.GPRegressor(gk.RBF(lengthscale=2.0) + gk.Linear())
    assert regressor.get_params()["kernel__0.lengthscale"] == 2
    regressor.set_params(**{"kernel__0.lengthscale": 3.0})
    assert clone(regressor).get_params()["kernel__0.lengthscale"] == 3
    regressor.set_params(**regressor.get_params())
    given = [slot.name for slot in regressor.kernel.slots() if slot.is_given]
    assert given == ["0.lengthscale"]


def test_rows_are_paired_by_position():
    shuffled = np.random.default_rng(0).permutation(40)
    y, weights = pd.Series(Y, shuffled), pd.Series(1 + x, shuffled)
    found = gpjx.sklearn.GPRegressor().fit(pd.DataFrame(X), y, weights=weights).predict(NEW)
    assert_allclose(found, gpjx.sklearn.GPRegressor().fit(X, Y, weights=1 + x).predict(NEW))
