import json
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

# The workers fill the cores, and BLAS threads that wait by spinning would slow them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

REFERENCE = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Let the workers and their subprocesses share what any of them compiles in this run."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.15"


def _reference(name):
    if not (REFERENCE / name).exists():
        pytest.skip(f"the reference file {name} is not distributed with gpjx")
    return REFERENCE / name


@pytest.fixture
def expected():
    return json.loads(_reference("expected.json").read_text())


@pytest.fixture
def table():
    return lambda name: np.genfromtxt(_reference(name), delimiter=",", names=True)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["dense", "statespace"])
def solver(request):
    return request.param


@pytest.fixture
def compilations():
    """A list that grows with each XLA compilation."""
    seen = []

    def listener(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture(autouse=True, scope="module")
def _release_executables():
    """Every compiled kernel is a memory map, and a process may hold only so many."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 20_000:
        jax.clear_caches()
