"""gpjx works under the caller's JAX settings, threads and processes."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import GP
from gpjx import kernels as K
from gpjx.core import precision
from gpjx.core.threads import in_threads
from gpjx.fitting import many

X = np.linspace(0, 10, 30)
Y = np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=30)

OUTLIVES_MAIN = """
import threading
from gpjx.core.threads import in_threads

def late():
    threading.main_thread().join()
    print(in_threads(abs, [-1, -2]))

threading.Thread(target=late).start()
"""


def test_workers_keep_the_callers_settings():
    def settings(_):
        return jax.default_device.value, jax.default_matmul_precision.value

    device = jax.devices()[-1]
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        assert in_threads(settings, range(4)) == [(device, "highest")] * 4


def test_work_goes_on_after_the_main_thread_has_ended():
    done = subprocess.run([sys.executable, "-c", OUTLIVES_MAIN], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 2]", done.stderr


def test_plain_calls_work_under_the_strictest_settings():
    key = jax.random.key(0)

    def answers():
        posterior = GP().fit(X, Y)
        return [
            *posterior.predict([2.5]).interval(),
            posterior.sample(key, [2.5]),
            gpjx.paths.brownian(key, X),
            gpjx.linear_regression(X, Y).predict([2.5]).mean,
        ]

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.transfer_guard("disallow"),
    ):
        strict = answers()
    for found, expected in zip(strict, answers()):
        assert_allclose(found, expected)


def test_paths_from_an_rbg_key_are_the_same_under_jit():
    key = jax.random.key(0, impl="rbg")
    with jax.enable_x64():
        jitted = jax.jit(lambda key: gpjx.paths.brownian(key, X, 3))(key)
        assert_allclose(gpjx.paths.brownian(key, X, 3), jitted, atol=1e-12)


def test_a_forked_child_is_refused_where_it_would_hang(monkeypatch):
    monkeypatch.setattr(precision, "_jax_process", [-1])
    with pytest.raises(RuntimeError, match="spawn"):
        GP(K.Matern32(), sigma=0.1).condition(X, Y)


def test_no_error_in_one_series_loses_the_others(monkeypatch):
    set_up = many.set_up

    def failing_on_short_series(model, data, plan):
        if len(data.rows.y) < len(Y):
            raise ZeroDivisionError("in the short one")
        return set_up(model, data, plan)

    monkeypatch.setattr(many, "set_up", failing_on_short_series)
    with pytest.warns(gpjx.ConvergenceWarning, match="1 of 2 series"):
        fits = GP().fit_many([X[:20], X], [Y[:20], Y])
    assert_allclose(fits[1].sigma, GP().fit(X, Y).sigma, rtol=1e-6)
    with pytest.raises(ValueError, match="ZeroDivisionError: in the short one"):
        fits[0].predict()
