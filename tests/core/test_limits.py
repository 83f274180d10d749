"""Sizes past a limit are refused before any work."""

import functools
import operator
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import gpjx
from gpjx import GP
from gpjx import kernels as K
from gpjx.core import limits, memory

X = np.linspace(0, 10, 30)
Y = np.sin(X)
KEY = jax.random.key(0)
MODEL = GP(K.Matern32(tau=1.0, lengthscale=2.0), sigma=0.1)
SMOOTH = GP(K.RBF(tau=1.0, lengthscale=2.0), sigma=0.1)
LIMITS = {name: value for name, value in vars(limits).items() if isinstance(value, limits.Limit)}


def with_an_id_as_a_category():
    x = np.arange(100_000.0)
    MODEL.condition(x, x, covariates=pd.Categorical(x))


TOO_LARGE = {
    "INPUTS": lambda: GP().fit(np.ones((3, 1001)), np.ones(3)),
    "LEVELS": with_an_id_as_a_category,
    "FLAT_COLUMNS": lambda: GP(K.RBF(), trend="quadratic").fit(np.eye(200), np.arange(200.0)),
    "KERNELS": lambda: functools.reduce(operator.add, [K.Matern12()] * 500),
    "HARMONICS": lambda: K.Seasonal(period=1.0, harmonics=100_000),
    "STATES": lambda: GP(
        K.Seasonal(period=5.0, harmonics=200) * K.Matern52(), solver="statespace"
    ).fit(X, Y),
    "DERIVATIVE": lambda: SMOOTH.condition(X, Y).predict(X, derivative=50),
    "GAMMAS": lambda: GP().marginalize(X, Y, gamma=np.linspace(1, 2, 10**6)),
    "BAND_DRAWS": lambda: MODEL.condition(X, Y).band(KEY, X, level=1 - 1e-12),
    "DENSE_INTEGRALS": lambda: SMOOTH.condition(X, Y).integral(0.0, np.linspace(1, 2, 10**5)),
}


@pytest.mark.parametrize("name", LIMITS)
def test_each_limit_is_enforced_and_stated(name):
    limit = LIMITS[name]
    with pytest.raises(ValueError, match=re.escape(f"at most {limit.most:,} {limit.what}")):
        TOO_LARGE[name]()
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    assert f"| {limit.what} | {limit.most:,} |".lower() in page.lower()


@pytest.mark.parametrize(
    "draw",
    [
        lambda n: MODEL.sample(KEY, X, n),
        lambda n: SMOOTH.sample(KEY, X, n),
        lambda n: MODEL.condition(X, Y).sample(KEY, X, n),
        lambda n: SMOOTH.condition(X, Y).sample(KEY, X, n),
        lambda n: MODEL.condition(X, Y).predict(X).sample(KEY, n),
        lambda n: MODEL.condition(X, Y).coefficients.sample(KEY, n),
        lambda n: gpjx.linear_regression(X, Y).coefficients.sample(KEY, n),
        lambda n: gpjx.paths.cholesky(KEY, K.RBF(), X, n),
        lambda n: gpjx.paths.brownian(KEY, X, n),
    ],
)
def test_too_many_draws_are_refused_by_every_sampler(draw):
    with pytest.raises(ValueError, match="GB of memory"):
        draw(10**12)


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/jobs/7", "jobs", memory.CGROUP_FILES[""]),
        ("3:cpu:/\n4:memory:/jobs/7", "memory/jobs", memory.CGROUP_FILES["memory"]),
    ],
)
def test_a_container_limits_memory(tmp_path, monkeypatch, membership, folder, files):
    limit_file, use_file, cache_key = files
    group = tmp_path / folder
    group.mkdir(parents=True)
    (group / limit_file).write_text("1000\n")
    (group / use_file).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{cache_key} 200\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    with jax.default_device(jax.devices("cpu")[0]):
        assert memory.available_bytes() == 500


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="ulimit is not enforced here")
def test_ulimit_limits_memory(monkeypatch):
    cap = psutil.Process().memory_info().vms + 10**9
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, resource: (cap, cap))
    with jax.default_device(jax.devices("cpu")[0]):
        assert memory.available_bytes() < 1.1e9


def test_jobs_wait_for_memory_that_others_hold(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    budget = memory.Budget()

    def job():
        with budget.reserving(10**8):
            return "done"

    with ThreadPoolExecutor(1) as pool:
        with budget.reserving(10**8):
            second = pool.submit(job)
            assert not wait([second], timeout=0.05).done
        assert second.result() == "done"
