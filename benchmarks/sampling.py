"""Cumulative sums against Cholesky sampling, as the grid grows."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import duration, seconds, table
from gpjx import kernels, paths

PROCESSES = {
    "Brownian": (kernels.Brownian(), paths.brownian),
    "integrated Brownian": (kernels.IntegratedBrownian(), paths.integrated_brownian),
}


def covariance_error(
    sample: Callable[..., np.ndarray], kernel: kernels.Kernel, count: int = 100_000
) -> float:
    """The worst entry of a sample covariance on an irregular grid, in standard errors."""
    t = np.sort(np.random.default_rng(0).uniform(0, 2, 16))
    draws, K = sample(t, count), kernel.gram(t)
    errors = np.sqrt((np.outer(K.diagonal(), K.diagonal()) + K**2) / count)
    return float(np.abs((draws.T @ draws / count - K) / errors).max())


def run(quick: bool, figure: Figure) -> tuple[object, str]:
    key, results, ax = jax.random.key(0), [], figure.subplots()
    shared = [2**k for k in range(4, 7 if quick else 14)]
    longer = shared + [10**5, 10**6, 10**7] * (not quick)
    for process, (kernel, cumsum) in PROCESSES.items():
        methods = {
            "cumsum": (partial(cumsum, key), longer),
            "Cholesky": (partial(paths.cholesky, key, kernel), shared),
        }
        for method, (sample, sizes) in methods.items():
            error = covariance_error(sample, kernel)
            assert error < 4.5, (
                f"The {method} sampler's covariance is {error:.1f} standard errors out."
            )
            times = []
            for n in sizes:
                call = partial(sample, np.arange(1, n + 1) / n)
                assert np.isfinite(call()).all()
                times.append(seconds(call, 0.01 if quick else 0.5))
            slope = np.polyfit(np.log(sizes[-3:]), np.log(times[-3:]), 1)[0]
            name = f"{process}, {method}"
            results.append(
                {
                    "name": name,
                    "sizes": sizes,
                    "seconds": times,
                    "slope": slope,
                    "covariance_error": error,
                }
            )
            ax.loglog(
                sizes,
                times,
                "o-" if method == "cumsum" else "s--",
                label=f"{name}: slope {slope:.2f}",
            )
    ax.set(
        xlabel="N, the points on one path",
        ylabel="seconds",
        title="Slopes are fitted to the three largest sizes",
    )
    ax.legend()
    rows = [
        [f"{n:,}", *(duration(r["seconds"][i]) if i < len(r["sizes"]) else "" for r in results)]
        for i, n in enumerate(longer)
    ]
    rows.append(["Slope", *(f"{r['slope']:.2f}" for r in results)])
    rows.append(
        [
            "Worst covariance error, in standard errors",
            *(f"{r['covariance_error']:.1f}" for r in results),
        ]
    )
    return results, table(["N", *(r["name"] for r in results)], rows)
