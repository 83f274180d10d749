"""Every kernel through every solver and schedule, against the NumPy oracle."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk

KNOTS = np.array([1.0, 2.2, 2.3, 4.0, 6.5])


class Case(NamedTuple):
    kernel: Callable  # Of an amplitude a and a unit of length u.
    formula: Callable  # Of s, t and u, at a = 1.
    degree: int
    fast: bool = True
    shiftable: bool = True


def cauchy(s, t, width):
    return 1 / (1 + ((s - t) / width) ** 2)


CASES = {
    "Brownian": Case(
        lambda a, u: gk.Brownian(tau=a * u**-0.5), lambda s, t, u: oracle.brownian(s, t) / u, 0
    ),
    "IBM": Case(
        lambda a, u: gk.IntegratedBrownian(tau=a * u**-1.5),
        lambda s, t, u: oracle.ibm(s, t) / u**3,
        1,
    ),
    "quintic": Case(
        lambda a, u: gk.IntegratedBrownian(tau=a * u**-2.5 / 4, order=2),
        lambda s, t, u: oracle.quintic(s, t) / u**5 / 16,
        2,
    ),
    "ReLU": Case(
        lambda a, u: gk.ReLU(tau=a / u, knots=KNOTS),
        lambda s, t, u: oracle.relu(s, t, KNOTS) / u**2,
        1,
        shiftable=False,
    ),
    "Constant + Linear": Case(
        lambda a, u: gk.Constant(tau=a) + gk.Linear(tau=a / u),
        lambda s, t, u: 1 + s * t / u**2,
        -1,
        shiftable=False,
    ),
    "Matern12": Case(
        lambda a, u: gk.Matern12(tau=a, lengthscale=u),
        lambda s, t, u: oracle.matern(0, (s - t) / u),
        0,
    ),
    "Matern32": Case(
        lambda a, u: gk.Matern32(tau=a, lengthscale=u),
        lambda s, t, u: oracle.matern(1, (s - t) / u),
        -1,
    ),
    "Matern52": Case(
        lambda a, u: gk.Matern52(tau=a, lengthscale=u),
        lambda s, t, u: oracle.matern(2, (s - t) / u),
        0,
    ),
    "SHO": Case(
        lambda a, u: gk.SHO(tau=a, period=3 * u, quality=u),
        lambda s, t, u: oracle.sho(s - t, 3 * u, u),
        0,
        shiftable=False,
    ),
    "Brownian + Seasonal": Case(
        lambda a, u: (
            gk.Seasonal(tau=a, period=2 * u, harmonics=1, lengthscale=5 * u)
            + gk.Brownian(tau=a * u**-0.5)
        ),
        lambda s, t, u: oracle.seasonal(s - t, 2 * u, 1, 5 * u) + oracle.brownian(s, t) / u,
        0,
    ),
    "Matern32 * Seasonal": Case(
        lambda a, u: (
            gk.Matern32(tau=a, lengthscale=2 * u)
            * gk.Seasonal(period=3 * u, harmonics=1, lengthscale=9 * u)
        ),
        lambda s, t, u: (
            oracle.matern(1, (s - t) / (2 * u)) * oracle.seasonal(s - t, 3 * u, 1, 9 * u)
        ),
        0,
    ),
    "RBF * Periodic": Case(
        lambda a, u: gk.RBF(tau=a, lengthscale=3 * u) * gk.Periodic(period=2 * u, lengthscale=0.8),
        lambda s, t, u: np.exp(
            -0.5 * ((s - t) / (3 * u)) ** 2 - 2 * np.sin(np.pi * (s - t) / (2 * u)) ** 2 / 0.64
        ),
        0,
        fast=False,
    ),
    "RationalQuadratic + Custom": Case(
        lambda a, u: (
            gk.RationalQuadratic(tau=a, lengthscale=u, alpha=0.7)
            + gk.Custom(cauchy, tau=a, width=2 * u)
        ),
        lambda s, t, u: (1 + (s - t) ** 2 / (1.4 * u**2)) ** -0.7 + cauchy(s, t, 2 * u),
        1,
        fast=False,
    ),
}
ROUTES = {
    "dense": {"solver": "dense"},
    "sequential": {"schedule": "sequential"},
    "lanes": {"schedule": "lanes"},
}


def every(lanes=CASES):
    return pytest.mark.parametrize(
        ("case", "route"),
        [
            pytest.param(case, ROUTES[route], id=f"{name}-{route}")
            for name, case in CASES.items()
            for route in (ROUTES if case.fast else ["dense"])
            if route != "lanes" or name in lanes
        ],
    )


NEW = np.array([9.0, 0.2, 3.3, 3.3, 5.0])
P = np.array([0.8, 1.3, 0.4])  # a, u and sigma


def data(seed):
    """Unsorted, with a tie, a missing value and weights."""
    rng = np.random.default_rng(seed)
    x, y, w = rng.uniform(0.5, 8, 14), rng.standard_normal(14), rng.uniform(0.5, 2, 14)
    x[3], y[5] = x[9], np.nan
    return x, y, w


def model(case, route, p):
    trend = [None, "constant", "linear", "quadratic"][case.degree + 1]
    return gpjx.GP(case.kernel(p[0], p[1]), sigma=p[2], trend=trend, **route)


def exact(case, p, x, y, w):
    seen = ~np.isnan(y)
    k = lambda s, t: p[0] ** 2 * case.formula(s, t, p[1])  # noqa: E731
    return oracle.Exact.of(k, case.degree, x[seen], y[seen], p[2] ** 2 / w[seen])


def answers(gp, x, y, w, new=NEW):
    posterior = gp.condition(x, y, weights=w)
    prediction = posterior.predict(new)
    return posterior.log_marginal_likelihood, prediction.mean, prediction.variance


@every()
def test_plain_calls_match_the_oracle_in_any_order_offset_and_scale(case, route):
    for seed in range(3):
        x, y, w = data(seed)
        truth = exact(case, P, x, y, w)
        mean, covariance = truth.at(NEW)
        wanted = np.hstack([truth.log_likelihood, mean, covariance.diagonal()])
        gp, order = model(case, route, P), np.random.default_rng(seed).permutation(len(x))
        assert_allclose(np.hstack(answers(gp, x, y, w)), wanted, rtol=1e-9, atol=1e-10)
        assert_allclose(
            np.hstack(answers(gp, x[order], y[order], w[order])), wanted, rtol=1e-9, atol=1e-10
        )

        c = 10.0 ** (6 * (seed - 1))
        _, scaled_mean, variance = answers(model(case, route, P * [c, 1, c]), x, c * y, w)
        assert_allclose(
            np.hstack([scaled_mean / c, variance / c**2]), wanted[1:], rtol=1e-9, atol=1e-10
        )
        if case.shiftable:
            moved = answers(model(case, route, P * [1, c, 1]), c * (x - 1e4), y, w, c * (NEW - 1e4))
            assert_allclose(np.hstack(moved[1:]), wanted[1:], rtol=1e-7, atol=1e-8)


# A schedule sees only the form of a step: these are unrolled, Joseph's and packed.
@every(lanes=["IBM", "Matern52", "Matern32 * Seasonal"])
def test_jit_vmap_and_grad_match_the_oracle(case, route, x64):
    def traced(p, x, y, w):
        def likelihood(p, x, y):
            return model(case, route, p).log_marginal_likelihood(x, y, weights=w)

        value, slopes = jax.value_and_grad(likelihood, (0, 1, 2))(p, x, y)
        return value, slopes, answers(model(case, route, p), x, y, w)[1:]

    ps, batch = np.array([P, P * [2, 0.35, 0.5]]), [data(0), data(1)]
    results = jax.jit(jax.vmap(traced))(ps, *map(np.array, zip(*batch)))
    for i, (p, (x, y, w)) in enumerate(zip(ps, batch)):
        value, (by_p, by_x, by_y), (mean, variance) = jax.tree.map(
            lambda a, i=i: np.asarray(a)[i], results
        )
        truth = exact(case, p, x, y, w)
        assert_allclose(value, truth.log_likelihood, rtol=1e-9)
        assert_allclose(mean, truth.at(NEW)[0], rtol=1e-7, atol=1e-9)
        assert_allclose(variance, truth.at(NEW)[1].diagonal(), rtol=1e-7)
        assert_allclose(by_y[~np.isnan(y)], -truth.P @ truth.y, rtol=1e-7, atol=1e-9)
        assert by_y[5] == 0

        def at(v, p=p, x=x, y=y, w=w):
            return exact(case, p + v[:3], x + v[3] * (np.arange(14) == 7), y, w).log_likelihood

        assert_allclose([*by_p, by_x[7]], oracle.difference(at, np.zeros(4)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_second_derivatives(route, x64):
    case, (x, y, w) = CASES["Matern32"]._replace(degree=0), data(0)
    hessian = jax.jit(
        jax.hessian(lambda p: model(case, route, p).log_marginal_likelihood(x, y, weights=w))
    )(P)

    def slope(p):
        return oracle.difference(lambda p: exact(case, p, x, y, w).log_likelihood, p, 1e-4)

    assert_allclose(hessian, oracle.difference(slope, P, 1e-4), rtol=1e-4)


def test_gradients_of_predictions_and_draws(solver, x64):
    case, (x, y, w) = CASES["Brownian"], data(0)

    def total(v):
        posterior = model(case, {"solver": solver}, v[:3]).condition(x, y, weights=w)
        prediction = posterior.predict(NEW + v[3])
        return (prediction.mean + prediction.variance).sum()

    def truth(v):
        mean, covariance = exact(case, v[:3], x, y, w).at(NEW + v[3])
        return mean.sum() + covariance.trace()

    v = np.append(P, 0.0)
    assert_allclose(jax.jit(jax.grad(total))(v), oracle.difference(truth, v), rtol=1e-6)

    def draw(scale, key):  # Scaling y, tau and sigma together scales each draw.
        gp = model(case, {"solver": solver}, P * jnp.array([scale, 1, scale]))
        return (
            gp.condition(x, scale * np.nan_to_num(y), weights=w).sample(key, NEW[[0, 1, 2]]).sum()
        )

    keys = jax.random.split(jax.random.key(0), 2)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(draw), (None, 0)))(1.0, keys)
    assert_allclose(slopes, values, rtol=1e-7)
    assert values[0] != values[1]
