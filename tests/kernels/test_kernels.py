import pickle
from datetime import timedelta

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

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
