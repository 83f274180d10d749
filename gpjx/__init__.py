"""Exact Gaussian-process regression on JAX.

posterior = gpjx.GP().fit(x, y)
lower, upper = posterior.predict(x_new).interval(0.95)
"""

import importlib
from typing import Any

from gpjx import datasets, kernels, paths
from gpjx.distributions import MultivariateNormal, MultivariateT, Normal, StudentT
from gpjx.fitting import ConvergenceWarning, FitResult
from gpjx.gp import GP
from gpjx.linear import LinearPosterior, linear_regression
from gpjx.marginal import MarginalPosterior
from gpjx.plotting import plot
from gpjx.posterior import Posterior
from gpjx.storage import load, save

__version__ = "0.2.0"

__all__ = [
    "GP",
    "ConvergenceWarning",
    "FitResult",
    "LinearPosterior",
    "MarginalPosterior",
    "MultivariateNormal",
    "MultivariateT",
    "Normal",
    "Posterior",
    "StudentT",
    "datasets",
    "kernels",
    "linear_regression",
    "load",
    "paths",
    "plot",
    "save",
]


def __getattr__(name: str) -> Any:
    if name == "sklearn":  # Slow to import, and optional.
        return importlib.import_module("gpjx.sklearn")
    raise AttributeError(f"module 'gpjx' has no attribute {name!r}")
