"""gpjx as a scikit-learn estimator."""

import functools
import math
import operator
from typing import Any, Self

import jax
import numpy as np

from gpjx import kernels, labels
from gpjx.arrays import host
from gpjx.gp import GP
from gpjx.optional import need

need("sklearn", "sklearn")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.gaussian_process import kernels as theirs  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402

MATERNS = {
    0.5: kernels.Matern12,
    1.5: kernels.Matern32,
    2.5: kernels.Matern52,
    math.inf: kernels.RBF,
}
NAMES = {"length_scale": "lengthscale", "periodicity": "period", "alpha": "alpha"}


def _parts(kernel: Any, joiner: Any) -> list[Any]:
    return (
        [*_parts(kernel.k1, joiner), *_parts(kernel.k2, joiner)]
        if isinstance(kernel, joiner)
        else [kernel]
    )


class _Conversion:
    """A scikit-learn kernel as a gpjx kernel, with its noise, fixed values and bounds."""

    def __init__(self, kernel: Any, flat_constant: bool) -> None:
        self.sigma: float | None = None
        self.fixed: list[str] = []
        self.bounds: dict[str, Any] = {}
        terms = _parts(kernel, theirs.Sum)
        for white in [term for term in terms if type(term) is theirs.WhiteKernel][:1]:
            terms = [term for term in terms if term is not white]
            self.sigma = math.sqrt(white.noise_level)
            self._limit("sigma", white.noise_level_bounds, 0.5)
        if flat_constant:  # The trend does this term's job.
            terms = [term for term in terms if type(term) is not theirs.ConstantKernel]
        if not terms:
            raise ValueError(
                f"{kernel} has no term but noise and a constant. Add one, such as RBF()."
            )
        self.kernel = self._joined(terms, self._term, operator.add, "")

    def _limit(self, name: str, bounds: Any, power: float = 1.0) -> None:
        if isinstance(bounds, str):
            self.fixed.append(name)
        elif not np.array_equal(bounds, (1e-5, 1e5)):  # Its default, which ignores the units.
            self.bounds[name] = tuple(np.transpose(bounds) ** power)

    def _joined(self, parts: list[Any], convert: Any, join: Any, at: str) -> kernels.Kernel:
        names = [f"{at}{i}." for i in range(len(parts))] if len(parts) > 1 else [at]
        return functools.reduce(join, map(convert, parts, names))

    def _term(self, term: Any, at: str) -> kernels.Kernel:
        factors = _parts(term, theirs.Product)
        scale = next((f for f in factors if type(f) is theirs.ConstantKernel), None)
        rest = [factor for factor in factors if factor is not scale]
        if scale is None or not rest or any(isinstance(factor, theirs.Sum) for factor in rest):
            return self._joined(factors, self._factor, operator.mul, at)
        first = "0.tau" if len(rest) > 1 else "tau"
        self._limit(at + first, scale.constant_value_bounds, 0.5)
        return self._joined(rest, self._factor, operator.mul, at).with_parameters(
            {first: scale.constant_value**0.5}
        )

    def _factor(self, factor: Any, at: str) -> kernels.Kernel:
        kind = type(factor)
        if kind is theirs.Sum:
            return self._joined(_parts(factor, theirs.Sum), self._term, operator.add, at)
        if kind is theirs.ConstantKernel:
            self._limit(at + "tau", factor.constant_value_bounds, 0.5)
            return kernels.Constant(tau=factor.constant_value**0.5)
        known = {
            theirs.RBF: kernels.RBF,
            theirs.RationalQuadratic: kernels.RationalQuadratic,
            theirs.ExpSineSquared: kernels.Periodic,
        }
        mine = MATERNS.get(factor.nu) if kind is theirs.Matern else known.get(kind)
        if mine is None:
            raise TypeError(
                f"scikit-learn's {factor} has no equal in gpjx. Use gpjx.kernels (Linear for "
                "DotProduct, Custom for any other), with one WhiteKernel at most, as a term of "
                "its own."
            )
        names = {old: new for old, new in NAMES.items() if hasattr(factor, old)}
        for old, new in names.items():
            self._limit(at + new, getattr(factor, old + "_bounds"))
        return mine(**{new: getattr(factor, old) for old, new in names.items()})


class GPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A stand-in for `GaussianProcessRegressor` with a `WhiteKernel`.

    The parameters are those of `GP` and `GP.fit`. `kernel` may be scikit-learn's own, and
    `fixed="all"` skips the fit. Each column of y is fitted on its own.

    Attributes:
        posterior_: The `Posterior`, or a list of them for several outputs. Likewise `kernel_`
            and `sigma_`.
        log_marginal_likelihood_value_: Summed over the outputs.
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        sigma: float | None = None,
        trend: str | None = "auto",
        solver: str = "auto",
        fixed: Any = (),
        bounds: Any = None,
        optimizer: Any = None,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.trend = trend
        self.solver = solver
        self.fixed = fixed
        self.bounds = bounds
        self.optimizer = optimizer

    def set_params(self, **params: Any) -> Self:
        """As usual; `kernel__lengthscale` and `kernel__1.tau` reach into a gpjx kernel too."""
        kernel = params.get("kernel", self.kernel)
        if isinstance(kernel, kernels.Kernel):
            nested = {
                k.removeprefix("kernel__"): params.pop(k)
                for k in list(params)
                if k.startswith("kernel__")
            }
            params["kernel"] = kernel.with_parameters(nested) if nested else kernel
        return super().set_params(**params)

    def _inputs(self, X: Any, reset: bool) -> Any:
        """Frames pass whole, so that dates and column names reach the model."""
        if not hasattr(X, "columns"):
            return validate_data(
                self, X, reset=reset, dtype="numeric", ensure_min_samples=1 + reset
            )
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def fit(self, X: Any, y: Any, *, yerr: Any = None, weights: Any = None) -> Self:
        labels.check_indexes(X=X, y=y, yerr=yerr, weights=weights)
        y, X = validate_data(self, y=y, multi_output=True, y_numeric=True), self._inputs(X, True)
        kernel, sigma, bounds = self.kernel, self.sigma, self.bounds
        fixed = [self.fixed] if isinstance(self.fixed, str) else list(self.fixed)
        if isinstance(kernel, theirs.Kernel):
            found = _Conversion(kernel, self.trend is not None)
            kernel, sigma = found.kernel, found.sigma if sigma is None else sigma
            fixed, bounds = fixed + found.fixed, {**found.bounds, **(bounds or {})}
        gp = GP(kernel, sigma=sigma, trend=self.trend, solver=self.solver)
        options = {"fixed": fixed, "bounds": bounds, "optimizer": self.optimizer, "progress": False}
        method = gp.condition if "all" in fixed else functools.partial(gp.fit, **options)
        self._posteriors = [
            host(method(X, column, yerr=yerr, weights=weights))
            for column in y.reshape(len(y), -1).T
        ]
        each: list[Any] = [(p, p.kernel, float(p.sigma)) for p in self._posteriors]
        results: Any = each[0] if len(each) == 1 else map(list, zip(*each))
        self.posterior_, self.kernel_, self.sigma_ = results
        self.log_marginal_likelihood_value_ = float(
            sum(p.log_marginal_likelihood for p in self._posteriors)
        )
        return self

    def _outputs(self, arrays: list[Any], axis: int = -1) -> np.ndarray:
        return np.array(arrays[0]) if len(arrays) == 1 else np.stack(host(arrays), axis)

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Any:
        """The mean, and its deviation or covariance, with the noise unless `noise=False`."""
        check_is_fitted(self)
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        X = self._inputs(X, False)
        predictions = [p.predict(X, noise=noise) for p in self._posteriors]
        mean = self._outputs([p.mean for p in predictions])
        if return_cov:
            return mean, self._outputs(
                [
                    host(p.covariance(X)) + noise * p.sigma**2 * np.eye(len(mean))
                    for p in self._posteriors
                ]
            )
        return (mean, self._outputs([p.std for p in predictions])) if return_std else mean

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> np.ndarray:
        """Joint draws, shape (len(X), n_samples), or (len(X), outputs, n_samples)."""
        check_is_fitted(self)
        X, generator = self._inputs(X, False), check_random_state(random_state)
        draws = [
            host(p.sample(jax.random.key(generator.randint(2**31 - 1)), X, n_samples)).T
            for p in self._posteriors
        ]
        errors = (
            noise * p.sigma * generator.standard_normal(draws[0].shape) for p in self._posteriors
        )
        return self._outputs(list(map(np.add, draws, errors)), 1)
