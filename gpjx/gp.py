"""The model: y = mean + trend + g(x) + noise, with g a Gaussian process."""

import warnings
from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from gpjx.core.arrays import is_traced
from gpjx.core.checks import random_key, whole_number
from gpjx.core.precision import boundary
from gpjx.core.pytree import replace
from gpjx.core.types import Array, DataLike, Scalar
from gpjx.fitting.fit import Fit, fit
from gpjx.fitting.gamma import GammaPrior, integrate
from gpjx.fitting.many import fit_many, split_series
from gpjx.fitting.plan import Bounds, Fixed, LogPrior, Optimizer, Options
from gpjx.fitting.result import ConvergenceWarning, FitResult
from gpjx.fitting.unknowns import fit_of_noise, with_shape_estimated
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.model import placement, prior
from gpjx.model.build import build, read_data
from gpjx.model.data import Observations
from gpjx.model.specification import Specification
from gpjx.posterior.marginal import MarginalPosterior, at_medians, over_grid
from gpjx.posterior.posterior import Posterior, at_optimum, conditioned
from gpjx.posterior.sequence import PosteriorSequence

MOST_INDICES = 20
"""A warning lists no more series than this."""


class GP(Specification):
    """A Gaussian-process regression model.

    Args:
        kernel: By default `IntegratedBrownian` for one input column, and `Matern52` with a
            lengthscale per column for several.
        sigma: The noise's standard deviation. If None it is estimated, except that with `yerr`
            only `fit` moves it from 0. Zero means interpolation, and is held.
        mean: A known mean: a number, or a pure function of all of x.
        trend: A polynomial with a flat prior: None, "constant", "linear", "quadratic", or "auto"
            for a constant and whatever each of the kernel's terms needs.
        solver: "dense", "statespace", or "auto" for the fastest. All are exact.
        schedule: How the state-space solver runs: "sequential", "lanes", or "auto" by device.

    Example:
        posterior = gpjx.GP().fit(x, y)
        lower, upper = posterior.predict(x_new).interval(0.95)

    The methods that take data share these arguments:
        x: Shape (n,) or (n, d), as an array, a series or a frame of numbers or dates. It may be
            unsorted or tied.
        y: Shape (n,). Rows in which it is missing are left out.
        yerr: Known standard deviations, which are added to σ in quadrature.
        weights: A row's noise variance is σ²/weight.
        covariates: More columns with a flat prior. Categories become indicators.
    """

    @boundary
    def fit(
        self,
        x: DataLike,
        y: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
        covariates: DataLike | None = None,
        fixed: Fixed = (),
        bounds: Bounds | None = None,
        log_prior: LogPrior | None = None,
        optimizer: "Optimizer | None" = None,
        progress: bool | None = None,
    ) -> Posterior:
        """The posterior at the parameters that maximise the marginal likelihood.

        Starting values come from the data, and any that were given are tried too. A fit that
        stops short issues a `ConvergenceWarning`.

        Args:
            x, y, yerr, weights, covariates: See `GP`.
            fixed: Names to hold: "sigma", "tau" for every term's, or "1.tau" for one.
            bounds: `(low, high)` by the same names. None leaves a side open.
            log_prior: A JAX function of the dict of parameters, added to the likelihood.
            optimizer: An optax optimiser, which works on the parameters' logs. By default, L-BFGS.
            progress: Whether to show progress. By default, only for long fits that someone sees.

        Example:
            posterior = gpjx.GP(Matern32()).fit(x, y, bounds={"lengthscale": (2, None)})
            print(posterior.summary())
        """
        data = read_data(self, Observations(x, y, yerr, weights, covariates))
        found = fit(self, data, Options(fixed, bounds, log_prior, optimizer), progress)
        _warn_if_short(found.optimum.result)
        return at_optimum(self, found)

    @boundary
    def condition(
        self,
        x: DataLike,
        y: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
        covariates: DataLike | None = None,
    ) -> Posterior:
        """The posterior at the model's own parameters. It works under `jit`, `grad` and `vmap`.

        A σ that was not given is estimated, which cannot be traced. With `yerr` it is 0.

        Args:
            x, y, yerr, weights, covariates: See `GP`.

        Example:
            posterior = gpjx.GP(Matern32(lengthscale=2.0), sigma=0.3).condition(x, y)
        """
        observations = Observations(x, y, yerr, weights, covariates)
        if found := fit_of_noise(self, observations):
            _warn_if_short(found.optimum.result)
            return at_optimum(self, found)
        return conditioned(self, build(self, read_data(self, observations)))

    @boundary
    def log_marginal_likelihood(
        self,
        x: DataLike,
        y: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
        covariates: DataLike | None = None,
    ) -> Scalar:
        """log p(y), with the flat coefficients integrated out: the restricted (REML) likelihood.

        It works under `jit`, `grad` and `vmap`. JAX arrays that are sharded over a mesh stay
        there, and x must then be sorted. A σ that was not given is as in `condition`.

        Args:
            x, y, yerr, weights, covariates: See `GP`.

        Example:
            slopes = jax.grad(lambda model: model.log_marginal_likelihood(x, y))(model)
        """
        observations = Observations(x, y, yerr, weights, covariates)
        if found := fit_of_noise(self, observations):
            _warn_if_short(found.optimum.result)
            return np.float64(found.optimum.log_likelihood)
        return placement.log_marginal_likelihood(self, observations)

    @boundary
    def fit_many(
        self,
        xs: DataLike,
        ys: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
        covariates: DataLike | None = None,
        fixed: Fixed = (),
        bounds: Bounds | None = None,
        log_prior: LogPrior | None = None,
        optimizer: "Optimizer | None" = None,
        progress: bool | None = None,
        mesh: Mesh | None = None,
    ) -> PosteriorSequence:
        """Fit each of many series on its own, with the answers of `fit`, over all cores.

        A series that cannot be fitted keeps its place, and a `ConvergenceWarning` names it.

        Args:
            xs, ys, yerr, weights, covariates: One entry for each series. Lengths may differ.
            fixed, bounds, log_prior, optimizer, progress: See `fit`.
            mesh: With one, its devices share the series.

        Example:
            table = gpjx.GP().fit_many([x] * len(ys), ys).to_frame()
        """
        series = split_series(xs=xs, ys=ys, yerr=yerr, weights=weights, covariates=covariates)
        fits = fit_many(self, series, Options(fixed, bounds, log_prior, optimizer), progress, mesh)
        for message in _complaints(fits):
            _warn(message)
        return PosteriorSequence(self, fits)

    @boundary
    def marginalize(
        self,
        x: DataLike,
        y: DataLike,
        *,
        yerr: DataLike | None = None,
        weights: DataLike | None = None,
        covariates: DataLike | None = None,
        gamma: DataLike | None = None,
        log_prior: GammaPrior | None = None,
    ) -> MarginalPosterior:
        """The posterior with σ and γ = τ/σ integrated out, and the other parameters held.

        Those that were not given are first estimated, as by `fit`.
        The prior is flat in log σ. By default it is uniform in the effective degrees of freedom,
        on a grid of γ that adapts to the posterior.

        Args:
            x, y, weights, covariates: See `GP`. `yerr` is refused.
            gamma: A grid of your own, with equal mass at each point.
            log_prior: Of an array of γ, it gives the log density of log γ or, on your own grid,
                each point's log mass.

        Example:
            lower, upper = gpjx.GP().marginalize(x, y).predict(x_new).interval(0.95)
        """
        data = read_data(self, Observations(x, y, yerr, weights, covariates))
        if is_traced(self, data):
            raise TypeError("marginalize cannot be traced. Call it outside jit.")
        if yerr is not None or (self.sigma is not None and self.sigma == 0):
            raise ValueError(
                "marginalize integrates over σ in closed form, which rules out yerr and sigma=0. "
                "For errors known up to a factor, pass weights=1/yerr**2. Otherwise use fit, or "
                "sample log_marginal_likelihood with NumPyro."
            )
        kernel, result = with_shape_estimated(self, data)
        _warn_if_short(result)
        problem = build(replace(self, kernel=kernel), data, Gaussian())
        grid, evidence = integrate(kernel, problem.system, gamma, log_prior)
        return over_grid(self, at_medians(problem, grid), grid, evidence)

    @boundary
    def sample(self, key: Array, x: DataLike, n: int = 1) -> Array:
        """Draws of mean + g from the prior, without the trend or the noise.

        Args:
            key: A JAX key.
            x: m points, in any order.
            n: How many draws.

        Returns:
            An array of shape (n, m).

        Example:
            curves = gpjx.GP(Matern32()).sample(jax.random.key(0), np.linspace(0, 9, 200), 5)
        """
        return prior.draw(self, random_key(key), x, whole_number(n, "n", 1))


def _warn_if_short(result: FitResult | None) -> None:
    if result is not None and not result.converged:
        _warn(
            f"The fit {result.message}, so {', '.join(result.free)} may not be at their best. "
            "Hold some with fixed=, give bounds= or starting values, or change the optimizer.",
            depth=1,
        )


def _warn(message: str, depth: int = 0) -> None:
    # The levels are this function, `depth` helpers, the method, its boundary and the user's call.
    warnings.warn(message, ConvergenceWarning, stacklevel=4 + depth)


def _complaints(fits: Sequence[Fit | str]) -> list[str]:
    """A message for the series that failed, and one for those that stopped short, if any did."""
    failed = [i for i, each in enumerate(fits) if isinstance(each, str)]
    found = {i: each.optimum.result for i, each in enumerate(fits) if isinstance(each, Fit)}
    unsettled = [i for i, result in found.items() if not result.converged]
    return [
        f"{len(indices)} of {len(fits)} series {what}, at indices {indices[:MOST_INDICES]}. "
        "See .to_frame()."
        for indices, what in ((failed, "could not be fitted"), (unsettled, "did not converge"))
        if indices
    ]
