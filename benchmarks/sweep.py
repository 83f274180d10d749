"""Time every public call across sizes and kinds of data, to find whatever is out of line."""

import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpjx
from benchmarks.harness import Call, duration, seconds, table
from gpjx import kernels
from gpjx.sklearn import GPRegressor

LONG = 15
"""A call of more seconds than this is timed once, with its compilation."""


def _picture(posterior: gpjx.Posterior) -> None:
    gpjx.plot(posterior, (figure := Figure()).subplots())
    figure.savefig(io.BytesIO())


def _questions(
    posterior: gpjx.Posterior, new: np.ndarray, folder: str, slope: int | tuple[int, ...]
) -> Iterator[tuple[str, Call]]:
    key, few, path = jax.random.key(0), new[:200], Path(folder, "saved.npz")
    yield "predict at the data", posterior.predict
    yield "predict at n new points, with intervals", lambda: posterior.predict(new).interval(0.95)
    yield "derivative at 200 points", partial(posterior.predict, few, derivative=slope)
    yield "covariance at 200 points", partial(posterior.covariance, few)
    yield "100 draws at 200 points", partial(posterior.sample, key, few, 100)
    yield "band at 200 points", partial(posterior.band, key, few)
    if new.ndim == 1:
        yield "integral", partial(posterior.integral, 3.0, 30.0)
    yield "loo", posterior.loo
    yield "summary", posterior.summary
    yield "plot", partial(_picture, posterior)
    yield "save and load", lambda: (gpjx.save(posterior, path), gpjx.load(path))


def _line(n: int, folder: str) -> Iterator[tuple[str, Call]]:
    rng, key, gp = np.random.default_rng(n), jax.random.key(0), gpjx.GP()
    x, new, errors = (
        np.sort(37 * rng.beta(2, 3, n)),
        rng.uniform(0, 37, n),
        rng.uniform(0.2, 0.6, n),
    )
    y, order = np.cos(x) * np.exp(-x / 20) + errors * rng.standard_normal(n), rng.permutation(n)
    gappy, covariates = np.where(rng.random(n) < 0.3, np.nan, y), rng.standard_normal((n, 5))
    frame = pd.DataFrame(
        {"when": pd.Timestamp("2001-01-01", tz="UTC") + pd.to_timedelta(x, "D"), "y": y}
    )
    seasons = kernels.IntegratedBrownian() + kernels.Seasonal(period=6.3, harmonics=4)
    models = {
        "IBM": gp,
        "Matern52": gpjx.GP(kernels.Matern52()),
        "SHO": gpjx.GP(kernels.SHO()),
        "ReLU, 100 knots": gpjx.GP(kernels.ReLU(knots=np.linspace(1, 30, 100))),
        "IBM + Matern32, 4 states": gpjx.GP(kernels.IntegratedBrownian() + kernels.Matern32()),
        "IBM + Seasonal, 10 states": gpjx.GP(seasons),
    }
    for name, model in models.items():
        with_sigma = gpjx.GP(model.kernel, sigma=1.0)
        yield f"likelihood, {name}", partial(with_sigma.log_marginal_likelihood, x, y)
    held = gpjx.GP(sigma=1.0)
    yield "likelihood, shuffled", partial(held.log_marginal_likelihood, x[order], y[order])
    yield "condition", partial(held.condition, x, y)
    yield "fit", partial(gp.fit, x, y)
    yield "fit, shuffled", partial(gp.fit, x[order], y[order])
    yield "fit, tied", partial(gp.fit, x.round(1), y)
    yield "fit, 30% missing", partial(gp.fit, x, gappy)
    yield "fit, weights", partial(gp.fit, x, y, weights=errors**-2)
    yield "fit, yerr", partial(gp.fit, x, y, yerr=0.8 * errors)
    yield "fit, 5 covariates", partial(gp.fit, x, y, covariates=covariates)
    yield "fit, frame with dates", partial(gp.fit, frame.when, frame.y)
    yield "fit, GPRegressor", partial(GPRegressor().fit, x[:, None], y)
    for name in ["Matern52"] + ["IBM + Seasonal, 10 states"] * (n < 10**6):  # Or many minutes.
        yield f"fit, {name}", partial(models[name].fit, x, y)
    pieces = max(n // 250, 1)
    yield (
        "fit_many, 250 points each",
        partial(gp.fit_many, *(np.array_split(a[order], pieces) for a in (x, y))),
    )
    yield from _questions(gp.fit(x, y), new, folder, 1)
    yield "marginalize", partial(gp.marginalize, x, y)
    marginal = gp.marginalize(x, y)
    yield "marginalised intervals at 200 points", lambda: marginal.predict(new[:200]).interval(0.95)
    yield "marginalised intervals at the data", lambda: marginal.predict().interval(0.95)
    yield "marginalised band at 200 points", partial(marginal.band, key, new[:200])
    yield "10 prior draws, IBM", partial(gp.sample, key, x, 10)
    yield "10 prior draws, Matern52", partial(models["Matern52"].sample, key, x, 10)
    yield "linear_regression, 5 columns", partial(gpjx.linear_regression, covariates, y)


def _cloud(n: int, folder: str) -> Iterator[tuple[str, Call]]:
    rng = np.random.default_rng(n)
    X, new = rng.uniform(0, [1, 50, 0.01], (2, n, 3))
    y = np.sin(5 * X[:, 0]) * X[:, 1] / 50 + 30 * X[:, 2] + 0.2 * rng.standard_normal(n)
    gp = gpjx.GP(kernels.Matern52(lengthscale=[0.5, 60, 0.03]), sigma=0.2)
    yield "likelihood", partial(gp.log_marginal_likelihood, X, y)
    if n < 4000:
        yield "fit", partial(gpjx.GP().fit, X, y)
    yield from _questions(gp.condition(X, y), new, folder, (1, 0, 0))


def run(quick: bool, figure: Figure) -> tuple[object, str]:
    results, texts = {}, []
    parts = {
        "One input": (_line, [103, 10_300, 1_030_000]),
        "Dense, three inputs": (_cloud, [103, 1030, 7900]),
    }
    for (part, (calls, sizes)), ax in zip(parts.items(), figure.subplots(1, 2, sharey=True)):
        sizes, times = sizes[: 1 if quick else None], {}
        for n in sizes:
            with tempfile.TemporaryDirectory() as folder:
                for name, call in calls(n, folder):
                    first = seconds(call)
                    times.setdefault(name, {})[n] = {
                        "first": first,
                        "warm": first if first > LONG else seconds(call, 0.2),
                    }
                    print(
                        part, n, name, *map(duration, times[name][n].values()), sep=", ", flush=True
                    )
        for row in times.values():
            ax.loglog(list(row), [each["warm"] for each in row.values()], ".-", alpha=0.5)
        ax.set(title=part, xlabel="n", ylabel="seconds for each call")
        rows = [
            [
                name,
                *(duration(row[n]["warm"]) if n in row else "" for n in sizes),
                duration(row[sizes[0]]["first"]),
            ]
            for name, row in times.items()
        ]
        texts.append(
            table([part, *(f"n = {n:,}" for n in sizes), f"First call, n = {sizes[0]}"], rows)
        )
        results[part] = times
    return results, "\n\n".join(texts)
