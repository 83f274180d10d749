import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk
from gpjx import paths
from gpjx.distributions.deviates import fast_normal
from gpjx.paths.slabs import SLAB

KEY = jax.random.key(0)
T = np.array([0.0, 0.1, 0.7, 0.7, 2.0, 3.5])


@pytest.mark.parametrize(
    ("sample", "k"),
    [
        (lambda n: paths.brownian(KEY, T, n, tau=2), oracle.brownian),
        (lambda n: paths.integrated_brownian(KEY, T, n, tau=2), oracle.ibm),
        (lambda n: paths.cholesky(KEY, gk.Brownian(tau=2), T, n), oracle.brownian),
        (lambda n: paths.cholesky(KEY, gk.IntegratedBrownian(tau=2), T, n), oracle.ibm),
    ],
)
def test_samplers_have_the_kernels_covariance(sample, k):
    draws = sample(40_000)
    assert (draws.shape, draws.dtype) == ((40_000, 6), np.float64)
    assert (draws[:, 0] == 0).all()
    oracle.assert_draws(draws, 0, 4 * k(T[:, None], T))


def test_increments_are_independent_normal_deviates():
    from scipy import stats

    z = np.diff(paths.brownian(KEY, np.arange(1, 2**19 + 70_001), 2), prepend=0)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs(np.mean(np.abs(z) > 4) / (2 * stats.norm.sf(4)) - 1) < 0.5
    for signal in (z[0], z[0] ** 2 - 1):  # No correlation at any lag, within or between paths.
        spectrum = np.abs(np.fft.rfft(signal, 2 * len(signal))) ** 2
        correlations = np.fft.irfft(spectrum)[: len(signal)]
        assert np.abs(correlations[1:]).max() < 6 * correlations[0] / len(signal) ** 0.5
    assert abs(np.corrcoef(z)[0, 1]) < 0.006


def test_both_integrals_are_of_the_same_brownian_path():
    t = np.cumsum(np.random.default_rng(0).uniform(0, 1e-4, 40_000))
    B, steps = paths.brownian(KEY, t, 3), np.diff(t, prepend=0)
    jumps = np.diff(B, prepend=0)
    relu = paths.integrated_brownian(KEY, t, 3, method="relu")
    assert_allclose(relu[:, -1], jumps @ (t[-1] - t), rtol=1e-9)
    # What the trapezoid rule leaves is the integral of a Brownian bridge.
    bridges = np.diff(paths.integrated_brownian(KEY, t, 3), prepend=0) - steps * (B - jumps / 2)
    assert_allclose(np.var((bridges / np.sqrt(steps**3 / 12))[:, steps > 1e-6]), 1, rtol=0.02)


def test_paths_are_the_same_under_jit_vmap_and_grad(x64):
    t = np.linspace(0, 1, 20_000)
    plain = paths.integrated_brownian(KEY, t, 3)
    assert isinstance(plain, jax.Array)
    assert_allclose(
        jax.jit(lambda k, t: paths.integrated_brownian(k, t, 3))(KEY, t), plain, atol=1e-13
    )
    assert_allclose(paths.integrated_brownian(KEY, t, 2), plain[:2], atol=1e-13)
    keys = jax.random.split(KEY)
    assert_allclose(
        jax.vmap(lambda k: paths.brownian(k, T))(keys)[1], paths.brownian(keys[1], T), atol=1e-13
    )
    assert_allclose(
        jax.grad(lambda tau: paths.brownian(KEY, T, tau=tau).sum())(2.0),
        paths.brownian(KEY, T).sum(),
    )
    stretch = jax.grad(lambda c: paths.brownian(KEY, c * T).sum())(1.0)
    assert_allclose(stretch, paths.brownian(KEY, T).sum() / 2)
    assert np.isnan(jax.jit(lambda t: paths.brownian(KEY, t))(T[::-1])).all()


def test_float32_paths_trace_without_64_bit_mode_and_keep_their_steps():
    t = 1e3 + 1e-5 * np.arange(4000)
    draws = jax.jit(lambda key: paths.brownian(key, t, 4, dtype=np.float32))(KEY)
    assert draws.dtype == np.float32
    assert_allclose(np.diff(draws).var(), 1e-5, rtol=0.1)
    assert_allclose(draws, paths.brownian(KEY, t, 4, dtype=np.float32), rtol=1e-4)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda key: paths.brownian(key, t))(KEY)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paths.brownian(KEY, [1, 0.5]), "increasing"),
        (lambda: paths.brownian(KEY, [-1, 0.5]), "not negative"),
        (lambda: paths.brownian(KEY, [0, np.nan]), "finite"),
        (lambda: paths.brownian(KEY, []), "empty"),
        (lambda: paths.brownian(0, T), "JAX key"),
        (lambda: paths.brownian(KEY, T, 0), "n_paths"),
        (lambda: paths.brownian(KEY, T, tau=-1), "tau"),
        (lambda: paths.brownian(KEY, T, dtype=int), "dtype"),
        (lambda: paths.brownian(KEY, T, 10**13), "GB"),
        (lambda: paths.integrated_brownian(KEY, T, method="euler"), "method"),
        (lambda: paths.cholesky(KEY, gk.RBF(), np.arange(10.0**6)), "GB"),
        (lambda: gpjx.GP().sample(KEY, [-1.0, 2.0]), "negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_deviates_are_box_muller_to_rounding(x64):
    z = np.asarray(fast_normal(KEY, 4096)).reshape(2, -1)
    u, v = np.asarray(jax.random.uniform(KEY, (2, 2048)))
    exact = np.sqrt(-2 * np.log1p(-u)) * np.exp(2j * np.pi * v)
    assert_allclose(z, [exact.real, exact.imag], rtol=0, atol=1e-14)


@pytest.mark.parametrize("sample", [paths.brownian, paths.integrated_brownian])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_huge_step_costs_the_values_before_it_no_digits(sample, dtype):
    t = 1e-6 * np.arange(1, 15)
    near, far = (sample(KEY, np.append(t, last), 4, dtype=dtype)[:, :-1] for last in (2e-5, 1e12))
    assert (near == far).all()


def test_a_path_made_in_slabs_is_the_one_made_whole(x64):
    t = np.cumsum(np.random.default_rng(0).exponential(1e-6, 2 * SLAB + 777))

    def draw(key, t):
        return paths.integrated_brownian(key, t, 2, tau=3.0)

    assert_allclose(draw(KEY, t), jax.jit(draw)(KEY, t), atol=1e-12)


def test_a_path_is_the_plain_cumulative_sum_of_its_deviates(x64):
    steps = np.random.default_rng(0).exponential(size=64)
    wanted = []
    for path in range(3):
        key = jax.random.fold_in(jax.random.fold_in(jax.random.fold_in(KEY, 0), path), 0)
        wanted.append(jax.lax.cumsum(np.sqrt(steps) * fast_normal(key, 64)))
    assert_allclose(paths.brownian(KEY, steps.cumsum(), 3), wanted, atol=1e-12)
