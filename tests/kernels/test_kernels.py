import pickle
from datetime import timedelta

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


def test_pure_functions_broadcast_and_follow_jax_rules():
    s, t = np.array([[0.0], [1.5], [4.0]]), np.array([0.5, 2.0])
    assert_allclose(gk.brownian(s, t), oracle.brownian(s, t))
    assert_allclose(gk.integrated_brownian(s, t), oracle.ibm(s, t), rtol=1e-6)
    assert_allclose(gk.brownian_plus_constant(s, t, 2.0, 7.0), 7 + 4 * oracle.brownian(s, t))
    wanted = 7 * (1 + s * t) + 4 * oracle.ibm(s, t)
    assert_allclose(gk.integrated_brownian_plus_linear(s, t, 2.0, 7.0), wanted, rtol=1e-6)
    assert gk.brownian(1, 2).dtype == jnp.float32
    assert_allclose(gk.integrated_brownian(3000, 3000), 9e9, rtol=1e-6)
    assert np.isnan(gk.brownian(-1.0, 2.0))


def test_gram_and_diag():
    x, other = np.array([2.0, 0.5, 3.0]), np.array([1.0, 4.0])
    kernel = gk.Brownian(tau=2) * gk.Matern32(lengthscale=3) + gk.Constant(tau=0.5)
    wanted = (
        4 * oracle.brownian(x[:, None], other) * oracle.matern(1, (x[:, None] - other) / 3) + 0.25
    )
    assert_allclose(kernel.gram(x, other), wanted, rtol=1e-14)
    assert_allclose(kernel.diag(x), kernel.gram(x).diagonal(), rtol=1e-14)


def test_kernels_are_immutable_pytrees_with_named_parameters():
    kernel = sum([gk.Brownian(tau=2), gk.RBF() * gk.Periodic(period=timedelta(hours=12))])
    assert kernel.parameters["1.1.period"] == 0.5
    assert kernel.with_parameters({"0.tau": 3})[0].tau == 3
    assert jax.tree.map(lambda v: -v, kernel)[0].tau == -2
    assert repr(pickle.loads(pickle.dumps(kernel))) == repr(kernel)
    with pytest.raises(AttributeError):
        kernel[0].tau = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gk.RBF(1.0), "positional"),
        (lambda: gk.RBF(tau=-1), "tau must be finite and not negative"),
        (lambda: gk.RBF(tau=[1, 2]), "single number"),
        (lambda: gk.RBF(lengthscale=[1, 0]), "lengthscale must be positive"),
        (lambda: gk.RBF(tau="1"), "text"),
        (lambda: gk.SHO(quality=np.nan), "quality"),
        (lambda: gk.IntegratedBrownian(order=3), "order"),
        (lambda: gk.Seasonal(period=1, harmonics=0), "harmonics"),
        (lambda: gk.ReLU(knots=[2, 1]), "increase"),
        (lambda: gk.ReLU(knots=[]), "at least one"),
        (lambda: 2 * gk.RBF(), "set its tau"),
        (lambda: gk.Brownian().gram([-1.0]), "negative"),
        (lambda: gk.Brownian().gram(np.ones((2, 2))), "columns="),
        (lambda: gk.RBF(lengthscale=[1, 2]).gram(np.ones((2, 3))), "one lengthscale"),
        (lambda: gk.RBF(columns=4).gram(np.ones((2, 3))), "no column 4"),
        (lambda: gk.Custom(lambda s, t: s * t, width=1), "unexpected keyword"),
        (lambda: gk.Custom(lambda s, t: np.exp(s * t)).gram([1.0]), "jax.numpy"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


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


def test_columns_and_custom_in_several_dimensions():
    X = np.random.default_rng(0).uniform(size=(6, 3))
    kernel = gk.Brownian(columns=2) + gk.Custom(
        lambda s, t, power: (s @ t) ** power, power=2, columns=[0, 1]
    )
    assert_allclose(
        kernel.gram(X), oracle.brownian(X[:, 2:], X[:, 2]) + (X[:, :2] @ X[:, :2].T) ** 2
    )


def test_a_custom_function_keeps_its_own_tau():
    kernel = gk.Custom(lambda s, t, tau: jnp.exp(-jnp.abs(s - t) / tau), tau=4.0)
    assert_allclose(kernel.gram([0.0], [2.0]), [[np.exp(-0.5)]])
