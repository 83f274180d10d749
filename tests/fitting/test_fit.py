import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gpjx
from gpjx import kernels as gk

X, Y = oracle.sine(60)


def best(objective, start):
    """The oracle's own maximum, in log space."""
    options = {"xatol": 1e-8, "fatol": 1e-12}
    return np.exp(
        optimize.minimize(
            lambda v: -objective(*np.exp(v)), np.log(start), method="Nelder-Mead", options=options
        ).x
    )


def rational(s, t, width, power):
    return jnp.exp(-power * jnp.log1p(((s - t) / width) ** 2 / power))


def likelihood(tau, sigma, extra=0.0):
    return oracle.Exact.of(
        lambda s, t: tau**2 * oracle.ibm(s, t), 1, X, Y, sigma**2 + extra
    ).log_likelihood


def found(posterior):
    return [posterior.kernel.tau, posterior.sigma]


def test_the_default_fit_is_the_oracles_maximum(solver):
    posterior = gpjx.GP(solver=solver).fit(X, Y)
    assert_allclose(found(posterior), best(likelihood, [1, 0.3]), rtol=1e-4)
    assert_allclose(posterior.log_marginal_likelihood, likelihood(*found(posterior)), rtol=1e-10)
    result = posterior.fit_result
    assert result.converged and len(result.history) == result.steps + 1
    assert_allclose(result.history[-1], posterior.log_marginal_likelihood)


def test_fixed_bounds_yerr_and_priors():
    held = gpjx.GP(sigma=0.5).fit(X, Y, fixed="sigma")
    assert_allclose(found(held), [*best(lambda tau: likelihood(tau, 0.5), [1]), 0.5], rtol=1e-4)
    held = gpjx.GP(gk.IntegratedBrownian(tau=0.1)).fit(X, Y, fixed=["tau"])
    assert_allclose(found(held), [0.1, *best(lambda sigma: likelihood(0.1, sigma), [1])], rtol=1e-4)
    bounded = gpjx.GP().fit(X, Y, bounds={"tau": (None, 0.1)})
    assert_allclose(found(bounded), found(held), rtol=1e-4)
    assert bounded.kernel.tau <= 0.1 and "ran to a limit of their range: tau" in bounded.summary()
    assert_allclose(
        found(gpjx.GP().fit(X, Y, yerr=0.2)),
        best(lambda *p: likelihood(*p, 0.04), [1, 0.3]),
        rtol=1e-4,
    )
    pulled = gpjx.GP().fit(X, Y, log_prior=lambda p: -8 * jnp.log(p["tau"] / 3) ** 2)
    assert_allclose(
        found(pulled),
        best(lambda t, s: likelihood(t, s) - 8 * np.log(t / 3) ** 2, [1, 0.3]),
        rtol=1e-4,
    )
    assert_allclose(pulled.log_marginal_likelihood, likelihood(*found(pulled)), rtol=1e-10)
    assert found(gpjx.GP(sigma=0.5).fit(X, Y, fixed=("tau", "sigma"))) == [1, 0.5]


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_any_optax_optimizer(optimizer):
    assert_allclose(
        found(gpjx.GP().fit(X, Y, optimizer=optimizer)), best(likelihood, [1, 0.3]), rtol=1e-3
    )


def test_a_fit_that_stops_short_warns():
    with pytest.warns(gpjx.ConvergenceWarning, match="did not converge") as caught:
        posterior = gpjx.GP().fit(X, Y, optimizer=optax.sgd(1e-9))
    assert not posterior.fit_result.converged and caught[0].filename == __file__


def test_the_highest_of_two_peaks_wins():
    x, winners = np.linspace(0, 1, 200), set()
    for amplitude in np.linspace(0.3, 0.8, 8):
        y = (
            3 * np.sin(5 * x)
            + amplitude * np.sin(130 * x)
            + 0.25 * np.random.default_rng(0).standard_normal(200)
        )
        posterior = gpjx.GP().fit(x, y)
        scan = [
            oracle.Exact.of(lambda s, t, g=g: g**2 * oracle.ibm(s, t), 1, x, y, 1.0)
            for g in np.geomspace(10, 1e5, 25)
        ]
        highest = max(
            -0.5 * (e.df * np.log(2 * np.pi * np.e * e.rss / e.df) + e.logdet) for e in scan
        )
        assert posterior.log_marginal_likelihood > highest - 1e-5
        winners.add(posterior.edf > 30)
    assert winners == {False, True}


@pytest.mark.parametrize(
    "make",
    [
        lambda c: gk.IntegratedBrownian(),
        lambda c: gk.Brownian(),
        lambda c: gk.IntegratedBrownian(order=2),
        lambda c: gk.ReLU(knots=c * np.arange(1, 10)),
        lambda c: gk.Matern32(),
        lambda c: gk.SHO(),
        lambda c: gk.Seasonal(period=c * 2 * np.pi, harmonics=1),
        lambda c: gk.RBF(),
        lambda c: gk.RationalQuadratic(),
        lambda c: gk.Periodic(),
        lambda c: gk.RBF() * gk.Matern52() + gk.Linear(),
        lambda c: gk.Custom(rational, width=1, power=1),
    ],
    ids=lambda make: repr(make(1))[:24],
)
def test_units_never_matter(make):
    plain = gpjx.GP(make(1.0)).fit(X, Y).predict().mean
    assert np.abs(plain - np.sin(X)).mean() < 0.15
    for cx, cy in ((1e-6, 1), (1e6, 1), (1, 1e-6), (1, 1e6)):
        assert_allclose(gpjx.GP(make(cx)).fit(cx * X, cy * Y).predict().mean / cy, plain, atol=1e-3)


@pytest.mark.parametrize("y", [7 + 0 * X, 0 * X, 0.3 * X - 1e3], ids=["constant", "zero", "line"])
def test_degenerate_y(y, solver):
    posterior = gpjx.GP(solver=solver).fit(X, y)
    assert_allclose(posterior.predict().mean, y, atol=1e-10)
    assert posterior.predict().std.max() < 1e-10 and np.isfinite(posterior.log_marginal_likelihood)
    assert posterior.fit_result.noise_at_zero and "noise is at zero" in posterior.summary()


@pytest.mark.parametrize("kernel", [gk.RBF(), gk.IntegratedBrownian()], ids=["RBF", "IBM"])
def test_noiseless_data_survive_failed_factorisations(kernel):
    posterior = gpjx.GP(kernel).fit(X, np.sin(X))
    assert_allclose(posterior.predict([2.0, 5.0]).mean, np.sin([2.0, 5.0]), atol=1e-3)
    assert posterior.fit_result.noise_at_zero


def test_several_inputs_with_repeated_rows_and_an_idle_column():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.uniform(size=(50, 3)), 2, 0) * [1e-3, 1e4, 1]
    y = np.sin(6e3 * points[:, 0]) + (points[:, 1] / 1e4) ** 2 + 0.05 * rng.standard_normal(100)
    posterior = gpjx.GP().fit(points, y, yerr=0.01)

    def value(v):
        r = np.linalg.norm((points[:, None] - points) / np.exp(v[1:4]), axis=2)
        return oracle.Exact(
            np.exp(2 * v[0]) * oracle.matern(2, r), np.ones((100, 1)), y, np.exp(2 * v[4]) + 1e-4
        ).log_likelihood

    v = np.log(np.hstack([posterior.kernel.tau, posterior.kernel.lengthscale, posterior.sigma]))
    assert_allclose(oracle.difference(value, v, 1e-4), 0, atol=5e-3)
    assert "limit of their range: lengthscale[x[2]]" in posterior.summary()


def test_intervals_for_the_parameters_come_from_the_curvature():
    posterior = gpjx.GP().fit(X, Y)
    v = np.log(found(posterior))
    hessian = oracle.difference(
        lambda v: oracle.difference(lambda v: likelihood(*np.exp(v)), v, 1e-3), v, 1e-3
    )
    row = next(line for line in posterior.summary().splitlines() if line.startswith("  tau"))
    wanted = np.exp(v[0] + np.array([0, -1.96, 1.96]) * np.linalg.inv(-hessian)[0, 0] ** 0.5)
    assert_allclose(list(map(float, row.split()[1:])), wanted, rtol=1e-3)
    assert "marginalize" not in posterior.summary()
    assert "marginalize" in gpjx.GP().fit(X[::6], Y[::6]).summary()


def test_progress(capsys):
    gpjx.GP().fit(X, Y)
    assert capsys.readouterr().err == ""
    gpjx.GP().fit(X, Y, progress=True)
    assert "log-likelihood" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": "lengthscale"}, "which the model lacks"),
        ({"fixed": "1.tau"}, "which the model lacks"),
        ({"bounds": {"noise": (0, 1)}}, "which the model lacks"),
        ({"bounds": {"tau": (2, 1)}}, "low ≤ high"),
        ({"bounds": (0, 1)}, "dict"),
        ({"bounds": {"tau": (2, 3)}, "fixed": "tau"}, "outside its bounds"),
        ({"optimizer": "adam"}, "optax"),
        ({"log_prior": lambda p: p["noise"]}, "keys"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpjx.GP().fit(X, Y, **options)
    with pytest.raises((ValueError, TypeError), match=message):
        gpjx.GP().fit_many([X], [Y], **options)


def test_a_custom_function_without_a_gradient_is_named_as_the_cause():
    def root(lift):
        return gk.Custom(lambda s, t, w: jnp.exp(-jnp.sqrt(((s - t) / w) ** 2 + lift)), w=2.0)

    with pytest.raises(ValueError, match=r"gradient is not.*sqrt\(r2 \+ 1e-30\)"):
        gpjx.GP(root(0.0)).fit(X, Y)
    assert_allclose(
        gpjx.GP(root(1e-30)).fit(X, Y).log_marginal_likelihood,
        gpjx.GP(gk.Matern12(), solver="dense").fit(X, Y).log_marginal_likelihood,
        atol=1e-5,
    )
