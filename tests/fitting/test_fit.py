import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal

import gpjx
from gpjx import kernels as gk
from gpjx.fitting.periodograms import likely_periods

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


@pytest.mark.parametrize("name", ["mcycle", "earnings_500", "earnings_full"])
def test_mgcv_reml_splines(name, expected, table):
    case = expected["mgcv_reml_cubic_spline"][name]
    data = table(case["file"])
    x, y = (
        (data["times"], data["accel"])
        if name == "mcycle"
        else (data["Exper"], np.log(data["WeeklyEarnings"]))
    )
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


def test_mauna_loa(expected, table):
    data = table(expected["mauna_loa"]["file"])
    x, y = data["year"] + (data["month"] - 1) / 12, data["co2"] - data["co2"].mean()

    def model(a1, l1, a2, l2, l3, a3, l4, alpha, a4, l5, noise_var):
        kernel = (
            gk.RBF(tau=a1, lengthscale=l1)
            + gk.RBF(tau=a2, lengthscale=l2) * gk.Periodic(period=1, lengthscale=l3)
            + gk.RationalQuadratic(tau=a3, lengthscale=l4, alpha=alpha)
            + gk.RBF(tau=a4, lengthscale=l5)
        )
        return gpjx.GP(kernel, sigma=noise_var**0.5, trend=None)

    assert_allclose(
        model(**expected["mauna_loa"]["hyper"]).log_marginal_likelihood(x, y), -83.21465, atol=1e-5
    )
    posterior = model(50, 50, 2, 100, 1, 0.5, 1, 1, 0.1, 0.1, 0.01).fit(x, y, fixed="period")
    assert posterior.log_marginal_likelihood >= -83.22
    assert posterior.kernel[1][1].period == 1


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


def test_the_summary_detects_correlated_noise_and_only_that():
    x = np.linspace(0, 1, 500)
    smooth, doppler = np.sin(8 * x), 5 * np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    for seed in range(3):
        white = 0.3 * np.random.default_rng(seed).standard_normal(500)
        assert (
            "Matern12" in gpjx.GP().fit(x, smooth + signal.lfilter([1], [1, -0.7], white)).summary()
        )
        for curve in (smooth, doppler, 3.0 * (x > 0.4), 0 * x):
            assert "Matern12" not in gpjx.GP().fit(x, curve + white).summary()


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


def test_fit_many_gives_the_answers_of_fit_and_isolates_bad_series():
    xs, ys = map(list, zip(*(oracle.sine(n, n) for n in [*range(20, 60), 100])))
    ys[3], xs[7], ys[9] = ys[3][:-1], np.full_like(xs[7], np.nan), 0 * ys[9] + 2
    with pytest.warns(gpjx.ConvergenceWarning, match=r"indices \[3, 7\]"):
        fits = gpjx.GP().fit_many(xs, ys)
    frame = fits.to_frame()
    assert len(fits) == 41 and list(fits.errors) == [3, 7] == list(
        frame.index[frame.status == "failed"]
    )
    assert not fits[3] and fits[9].fit_result.noise_at_zero
    with pytest.raises(ValueError, match="Series 7 failed: x must be finite"):
        fits[7].predict()
    for i in set(range(41)) - {3, 7}:
        alone = gpjx.GP().fit(xs[i], ys[i])
        assert_allclose(
            [found(fits[i]), frame.loc[i, ["tau", "sigma"]]], [found(alone)] * 2, rtol=1e-9
        )
    assert_allclose(fits[-1].predict(NEW := [1.0, 12.0]).mean, alone.predict(NEW).mean, rtol=1e-9)


def test_fit_many_takes_the_options_of_fit():
    xs, ys = zip(*(oracle.sine(n, n) for n in (30, 40, 50)))
    options, errors = {"bounds": {"tau": (0.1, 0.5)}}, [np.full(len(x), 0.1) for x in xs]
    for fit, x, y in zip(gpjx.GP().fit_many(xs, ys, yerr=errors, **options), xs, ys):
        assert_allclose(found(fit), found(gpjx.GP().fit(x, y, yerr=0.1, **options)), rtol=1e-9)


def waves(x, *periods):
    noise = 0.2 * np.random.default_rng(1).standard_normal(len(x))
    return sum(k * np.sin(2 * np.pi * x / period) for k, period in enumerate(periods, 1)) + noise


@pytest.mark.parametrize(
    "bounds", [None, {"0.period": (5, 10), "1.period": (20, 40)}, {"period": (0.01, 1e3)}]
)
def test_each_periodic_term_finds_its_own_period(bounds):
    x = np.arange(120.0)
    kernel = gpjx.GP(gk.Periodic() + gk.Periodic()).fit(x, waves(x, 7, 30), bounds=bounds).kernel
    assert_allclose(sorted(term.period for term in kernel.terms), [7, 30], rtol=0.01)


@pytest.mark.parametrize(
    ("period", "start", "bounds"), [(1.3, 1, None), (1.3, 1.33, None), (0.11, 1, (0.1, 0.13))]
)
def test_uneven_times_reveal_a_period_below_their_spacing(period, start, bounds):
    x = np.random.default_rng(0).uniform(0, 150, 60)
    posterior = gpjx.GP(gk.Periodic(period=start)).fit(
        x, waves(x, period), bounds=bounds and {"period": bounds}
    )
    assert_allclose(posterior.kernel.period, period, rtol=1e-3)


def test_the_summary_names_the_one_lengthscale_at_its_bound():
    points = np.c_[X, np.random.default_rng(0).uniform(size=60)]
    summary = gpjx.GP().fit(points, Y, bounds={"lengthscale": ([0, 0], [1, np.inf])}).summary()
    assert "limit of their range: lengthscale[x[0]]" in summary
    assert ["lengthscale[x[0]]", "1", "-"] in map(str.split, summary.splitlines())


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


def test_the_summary_names_what_the_data_do_not_determine():
    summary = gpjx.GP().fit(np.c_[X, 0 * X], Y).summary()
    assert "do not determine lengthscale[x[1]]:" in summary


@pytest.mark.parametrize("n", [40, 5000, 50_000])
def test_no_start_is_an_alias_of_even_times(n):
    x = np.arange(float(n))
    found = likely_periods(x, waves(x, 4.3), 1.0, [], (0.01, np.inf), None)
    assert min(found) >= 2
    assert_allclose(found[0], 4.3, rtol=4 / n)
