"""Exact Gaussian-process regression on JAX: from noisy data to a curve with honest uncertainty.

Example:
    posterior = gpjx.GP().fit(x, y)
    lower, upper = posterior.predict(x_new).interval(0.95)

Start with `help(gpjx.GP)` and `help(gpjx.Posterior)`. Kernels are in `gpjx.kernels`, and Brownian
paths in `gpjx.paths`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gpjx import datasets, kernels, paths
from gpjx.distributions.families import Normal, StudentT
from gpjx.distributions.multivariate import Multivariate, MultivariateNormal, MultivariateT
from gpjx.distributions.pointwise import Pointwise
from gpjx.fitting.result import ConvergenceWarning, FitResult
from gpjx.gp import GP
from gpjx.plotting import plot
from gpjx.posterior.linear import LinearPosterior, linear_regression
from gpjx.posterior.marginal import MarginalPosterior
from gpjx.posterior.posterior import Posterior
from gpjx.storage import load, save

__version__ = "0.3.0"

__all__ = [
    "GP",
    "ConvergenceWarning",
    "FitResult",
    "LinearPosterior",
    "MarginalPosterior",
    "Multivariate",
    "MultivariateNormal",
    "MultivariateT",
    "Normal",
    "Pointwise",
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

if TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any name.
    from gpjx import sklearn as sklearn
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "sklearn":  # Slow to import, and optional.
            return importlib.import_module("gpjx.sklearn")
        raise AttributeError(f"module 'gpjx' has no attribute {name!r}")
