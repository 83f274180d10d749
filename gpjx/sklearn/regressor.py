"""The estimator for regression."""

from collections.abc import Sequence
from typing import Self, TypeVar

import jax
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process import kernels as theirs
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from gpjx.core.arrays import host
from gpjx.core.types import Array, DataLike
from gpjx.fitting.plan import Bounds, Fixed, Optimizer
from gpjx.gp import GP
from gpjx.kernels import Kernel
from gpjx.posterior.posterior import Posterior
from gpjx.sklearn.conversion import Conversion
from gpjx.tables.labels import index_of

T = TypeVar("T")

NESTED = "kernel__"
LARGEST_SEED = 2**31 - 1
"""It fits a JAX key in either mode."""


def _one_or_all(each: list[T]) -> T | list[T]:
    return each[0] if len(each) == 1 else each


def _by_output(arrays: Sequence[Array], axis: int = -1) -> np.ndarray:
    """One output's array or, as scikit-learn does, several along a new axis."""
    return np.array(arrays[0]) if len(arrays) == 1 else np.stack(host(arrays), axis)


def _by_position(values: DataLike | None) -> DataLike | None:
    return values if index_of(values) is None else np.asarray(values)


class GPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A stand-in for `GaussianProcessRegressor` with a `WhiteKernel`.

    Args:
        kernel: gpjx's or scikit-learn's. By default, that of `GP`.
        sigma, trend, solver: See `GP`.
        fixed, bounds, optimizer: See `GP.fit`. `fixed="all"` skips the fit.

    Attributes:
        posterior_: The `Posterior`. Each column of y is fitted on its own, and with several this
            is a list. So are `kernel_` and `sigma_`.
        log_marginal_likelihood_value_: Summed over the outputs.

    Example:
        mean, std = GPRegressor().fit(X, y).predict(X_new, return_std=True)
    """

    def __init__(
        self,
        kernel: Kernel | theirs.Kernel | None = None,
        *,
        sigma: float | None = None,
        trend: str | None = "auto",
        solver: str = "auto",
        fixed: Fixed = (),
        bounds: Bounds | None = None,
        optimizer: "Optimizer | None" = None,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.trend = trend
        self.solver = solver
        self.fixed = fixed
        self.bounds = bounds
        self.optimizer = optimizer

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """As usual. With `deep`, a gpjx kernel's parameters are there too."""
        params = super().get_params(deep)
        if deep and isinstance(self.kernel, Kernel):
            params |= {NESTED + name: value for name, value in self.kernel.parameters.items()}
        return params

    def set_params(self, **params: DataLike | Kernel | None) -> Self:
        """As usual; `kernel__lengthscale` and `kernel__1.tau` reach into a gpjx kernel too."""
        kernel = params.get("kernel", self.kernel)
        nested = [name for name in params if name.startswith(NESTED)]
        if isinstance(kernel, Kernel) and nested:
            values = {name.removeprefix(NESTED): params.pop(name) for name in nested}
            # A placeholder that comes back from `get_params` must not count as given.
            current = kernel.parameters
            changed = {
                name: value for name, value in values.items() if value is not current.get(name)
            }
            params["kernel"] = kernel.with_parameters(changed)  # type: ignore[arg-type]
        return super().set_params(**params)

    def _inputs(self, X: DataLike, reset: bool) -> DataLike:
        """Frames pass whole, so that dates and column names reach the model."""
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        fewest = 2 if reset else 1
        return validate_data(self, X, reset=reset, dtype="numeric", ensure_min_samples=fewest)

    def _model(self) -> tuple[GP, list[str], Bounds | None]:
        """The model, what is fixed, and the bounds, with those of a scikit-learn kernel added."""
        fixed = [self.fixed] if isinstance(self.fixed, str) else list(self.fixed)
        if not isinstance(self.kernel, theirs.Kernel):
            model = GP(self.kernel, sigma=self.sigma, trend=self.trend, solver=self.solver)
            return model, fixed, self.bounds
        converted = Conversion(self.kernel, has_flat_constant=self.trend is not None)
        sigma = converted.sigma if self.sigma is None else self.sigma
        model = GP(converted.kernel, sigma=sigma, trend=self.trend, solver=self.solver)
        return model, fixed + converted.fixed, {**converted.bounds, **(self.bounds or {})}

    def fit(
        self,
        X: DataLike,
        y: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
    ) -> Self:
        """Fit X of shape (n, d) and y of shape (n,) or (n, outputs). See `GP` for the rest.

        As everywhere in scikit-learn, rows are paired by position, whatever their indexes.
        """
        self._posteriors: list[Posterior] = []
        for fitted in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, fitted)
        yerr = _by_position(yerr)
        weights = _by_position(weights)
        targets = validate_data(self, y=y, multi_output=True, y_numeric=True)
        inputs = self._inputs(X, reset=True)
        model, fixed, bounds = self._model()

        def posterior_of(target: np.ndarray) -> Posterior:
            if "all" in fixed:
                return model.condition(inputs, target, yerr=yerr, weights=weights)
            return model.fit(
                inputs,
                target,
                yerr=yerr,
                weights=weights,
                fixed=fixed,
                bounds=bounds,
                optimizer=self.optimizer,
                progress=False,
            )

        posteriors = [host(posterior_of(target)) for target in targets.reshape(len(targets), -1).T]
        self._posteriors = posteriors
        self.posterior_ = _one_or_all(posteriors)
        self.kernel_ = _one_or_all([posterior.kernel for posterior in posteriors])
        self.sigma_ = _one_or_all([float(posterior.sigma) for posterior in posteriors])
        evidences = [float(posterior.log_marginal_likelihood) for posterior in posteriors]
        self.log_marginal_likelihood_value_ = sum(evidences)
        return self

    def predict(
        self, X: DataLike, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean and, on request, its standard deviation or its covariance.

        Those are of new observations, unless `noise=False`.
        """
        check_is_fitted(self)
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        inputs = self._inputs(X, reset=False)
        predictions = [posterior.predict(inputs, noise=noise) for posterior in self._posteriors]
        mean = _by_output([prediction.mean for prediction in predictions])
        if return_std:
            return mean, _by_output([prediction.std for prediction in predictions])
        if not return_cov:
            return mean
        matrices = [np.array(posterior.covariance(inputs)) for posterior in self._posteriors]
        if noise:
            for matrix, posterior in zip(matrices, self._posteriors):
                matrix[np.diag_indices_from(matrix)] += posterior.sigma**2
        return mean, _by_output(matrices)

    def sample_y(
        self,
        X: DataLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        *,
        noise: bool = True,
    ) -> np.ndarray:
        """Joint draws, with shape (len(X), n_samples) or (len(X), outputs, n_samples).

        They are of new observations, unless `noise=False`.
        """
        check_is_fitted(self)
        inputs = self._inputs(X, reset=False)
        generator = check_random_state(random_state)
        draws = []
        for posterior in self._posteriors:
            key = jax.random.key(generator.randint(LARGEST_SEED))
            draws.append(np.array(posterior.sample(key, inputs, n_samples)).T)
        if noise:
            for curves, posterior in zip(draws, self._posteriors):
                curves += posterior.sigma * generator.standard_normal(curves.shape)
        return _by_output(draws, axis=1)
