import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import tinygp
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpjx
from gpjx import kernels as gk


def _agree(kernel, X, y, new, value, mean, variance):
    posterior = gpjx.GP(kernel, sigma=0.3, trend=None).condition(X, y)
    assert_allclose(posterior.log_marginal_likelihood, value, rtol=1e-8)
    assert_allclose(posterior.predict(new).mean, mean, rtol=1e-8, atol=1e-10)
    assert_allclose(posterior.predict(new).variance, variance, rtol=1e-8)


SCALES = np.array([0.7, 2.0, 1.2])


@pytest.mark.parametrize(
    ("kernel", "theirs", "d"),
    [
        (gk.RBF(tau=2, lengthscale=SCALES), 4 * sk.RBF(SCALES), 3),
        (gk.Matern12(lengthscale=SCALES), sk.Matern(SCALES, nu=0.5), 3),
        (gk.Matern32(lengthscale=SCALES), sk.Matern(SCALES, nu=1.5), 3),
        (gk.Matern52(lengthscale=SCALES), sk.Matern(SCALES, nu=2.5), 3),
        (gk.RationalQuadratic(lengthscale=1.5, alpha=0.4), sk.RationalQuadratic(1.5, 0.4), 3),
        (gk.Constant(tau=2) + gk.Linear(), sk.DotProduct(2), 3),
        (gk.Periodic(period=1.7, lengthscale=0.9), sk.ExpSineSquared(0.9, 1.7), 1),
    ],
)
def test_against_scikit_learn(kernel, theirs, d):
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(30, d)), rng.normal(size=30), rng.normal(size=(5, d))
    peer = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(X, y)
    mean, std = peer.predict(new, return_std=True)
    _agree(kernel, X, y, new, peer.log_marginal_likelihood_value_, mean, std**2)


@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        *(
            (gk.SHO(tau=2, period=np.pi, quality=q), lambda k, q=q: k.quasisep.SHO(2.0, q, 2.0))
            for q in (0.1, 0.5, 30.0)
        ),
        (gk.Matern12(lengthscale=2), lambda k: k.Exp(2.0)),
        (gk.Matern32(lengthscale=2), lambda k: k.Matern32(2.0)),
        (gk.Matern52(lengthscale=2), lambda k: k.Matern52(2.0)),
        (gk.RBF(lengthscale=2), lambda k: k.ExpSquared(2.0)),
        (gk.RationalQuadratic(alpha=3), lambda k: k.RationalQuadratic(alpha=3.0)),
        (gk.Periodic(period=1.7, lengthscale=0.5), lambda k: k.ExpSineSquared(1.7, gamma=8.0)),
    ],
)
def test_against_tinygp(kernel, theirs, x64):
    (x, y), new = oracle.sine(30), np.array([-1.0, 2.0, 11.0])

    @jax.jit
    def peer():
        gp = tinygp.GaussianProcess(
            theirs(tinygp.kernels), jnp.array(x), diag=0.09, solver=tinygp.solvers.DirectSolver
        )
        value, conditioned = gp.condition(y, new, diag=0.0)
        return value, conditioned.loc, conditioned.variance

    _agree(kernel, x, y, new, *peer())
