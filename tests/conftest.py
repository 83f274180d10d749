import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

# The workers fill the cores, and BLAS threads that wait by spinning would slow them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_configure(config):
    """Let the workers and their subprocesses share what any of them compiles in this run."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.15"
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"


def pytest_collection_finish():
    """Tracing makes millions of objects, and each full collection would walk every library's."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _machine_code(request):
    """On a few rows, optimising the machine code is most of a test's time, so it is left out.

    Tests that are marked `optimised` compile as users' programs do.
    """
    is_optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not is_optimised)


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
