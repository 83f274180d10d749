"""Write `release-VERSION.npz` and its answers, with whichever gpjx is on the path.

Run it once at each release. The files hold every kernel and every kind of record.
"""

import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import gpjx
from gpjx import kernels as gk

HERE = Path(__file__).parent
RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(0, 10, 20))
Y = np.sin(X) + 0.3 * RNG.standard_normal(20)
FRAME = pd.DataFrame({"a": X, "b": RNG.uniform(0, 2, 20)})


def bump(s, t, width):
    return jnp.exp(-jnp.sum(((s - t) / width) ** 2))


def posteriors():
    every_kernel = (
        gk.Brownian(tau=0.3, columns="a")
        + gk.IntegratedBrownian(tau=0.01, order=2, columns="a")
        + gk.ReLU(tau=0.2, knots=[0.5, 1.5], columns="b")
        + gk.Constant(tau=0.4) * gk.Linear(tau=0.1) * gk.Matern12(lengthscale=[3, 4])
        + gk.Matern32(tau=0.5, lengthscale=2) * (gk.Matern52() + gk.RBF(lengthscale=0.7))
        + gk.RationalQuadratic(tau=0.6, lengthscale=1.5, alpha=0.8)
        + gk.Periodic(tau=0.7, period=3, lengthscale=0.9, columns="a")
        + gk.Seasonal(tau=0.8, period=4, harmonics=2, columns="a")
        + gk.SHO(tau=0.9, period=1.1, quality=2.5, columns="b")
        + gk.Custom(bump, tau=0.2, width=1.7)
    )
    one_of_two_columns = gk.IntegratedBrownian(columns="a")
    with warnings.catch_warnings(action="ignore"):
        fitted, failed = gpjx.GP().fit_many([X], [Y])[0], gpjx.GP().fit_many([X], [Y[1:]])[0]
    return [
        gpjx.GP(every_kernel, sigma=0.3, mean=lambda x: x[:, 0]).condition(FRAME, Y),
        gpjx.GP(one_of_two_columns, sigma=0.3).condition(FRAME, Y),
        gpjx.GP().marginalize(X, Y),
        fitted,
        gpjx.linear_regression(FRAME, Y, weights=X),
        failed,
    ]


def load(path):
    return gpjx.load(path, [bump], mean=lambda x: x[:, 0])


def answers(saved):
    """Intervals at new points and for the coefficients, from all but the failure."""
    frame = FRAME[::4] + 0.25
    queries = [frame, frame, frame.a, frame.a, frame]
    intervals = []
    for posterior, query in zip(saved, queries):
        intervals += [posterior.predict(query).interval(0.9), posterior.coefficients.interval(0.9)]
    return np.hstack(intervals)


if __name__ == "__main__":
    originals = posteriors()
    gpjx.save(originals, HERE / f"release-{gpjx.__version__}.npz")
    np.save(HERE / f"answers-{gpjx.__version__}.npy", answers(originals))
