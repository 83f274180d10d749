"""The model: y = mean + trend + g(x) + noise, with g a Gaussian process."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from gpjx import fitting, inputs, likelihood, many, prior
from gpjx.arrays import (
    Array,
    boundary,
    host,
    is_compiling,
    is_traced,
    on_cpu,
    require,
    require_memory,
)
from gpjx.data import Data, known_mean
from gpjx.kernels import Constant, IntegratedBrownian, Kernel, Linear, Matern52
from gpjx.kernels.splines import Wiener
from gpjx.marginal import MarginalPosterior
from gpjx.posterior import Posterior, Solved
from gpjx.pytree import Pytree, static
from gpjx.solvers import dense, statespace
from gpjx.starts import Plan, Search, with_parameters
from gpjx.system import System

DEGREES = {None: -1, "constant": 0, "linear": 1, "quadratic": 2}
SPLINE = IntegratedBrownian()


def _choice(value: Any, options: Sequence[Any], name: str) -> None:
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, but is {value!r}.")


_compiled_log_likelihood = jax.jit(likelihood.log_likelihood, static_argnums=1)


def _log_likelihood(system: System) -> Array:
    # Shards are padded where they lie. Under jit the size is fixed, so dense work needs none.
    ready = system.schedule == "sharded" or (
        system.solver == "dense" and is_traced(system) and is_compiling()
    )
    return _compiled_log_likelihood(system if ready else system.padded(), False)


def _checked(system: System) -> System:
    """The system, if the solver can be accurate at its parameters."""
    return system._replace(
        valid=system.valid * (1.0 if system.solver == "dense" else statespace.check_gaps(system))
    )


class GP(Pytree):
    """A Gaussian-process regression model.

    Args:
        kernel: By default `IntegratedBrownian` for one input column, and `Matern52` with a
            lengthscale per column for several.
        sigma: The noise's standard deviation. If None, `fit` estimates it; elsewhere it is 0
            with `yerr` and 1 without. Zero means interpolation, and is held.
        mean: A known mean: a number, or a pure function of all of x.
        trend: A polynomial with a flat prior: None, "constant", "linear", "quadratic", or "auto"
            for the kernel's null space and at least a constant.
        solver: "dense", "statespace", or "auto" for the fastest.
        schedule: How the state-space solver runs: "sequential", "lanes", or "auto" by device.

    Methods that take data also take `yerr` (known standard deviations, added to σ in
    quadrature), `weights` (the noise variance is σ²/w) and `covariates` (flat-prior columns).
    """

    kernel: Kernel | None = None
    _: KW_ONLY
    sigma: Array = None
    mean: Any = None
    trend: str | None = static(default="auto")
    solver: str = static(default="auto")
    schedule: str = static(default="auto")

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel | None):
            raise TypeError(
                f"kernel must be a gpjx kernel such as Matern32(), but is {self.kernel!r}."
            )
        _choice(self.trend, ["auto", *DEGREES], "trend")
        _choice(self.solver, ["auto", "dense", "statespace"], "solver")
        _choice(self.schedule, ["auto", "sequential", "lanes"], "schedule")
        if callable(self.mean) and not isinstance(self.mean, jax.tree_util.Partial):
            self._set(mean=jax.tree_util.Partial(self.mean))
        for name, least, rule in (("sigma", 0.0, " and not negative"), ("mean", -math.inf, "")):
            if (value := getattr(self, name)) is None or callable(value):
                continue
            self._set(**{name: (value := inputs.number(value, name))})
            if value.ndim:
                remedy = (
                    "For a noise that varies, pass yerr= or weights=."
                    if rule
                    else "Pass a function of x."
                )
                raise ValueError(
                    f"{name} must be a single number, but has shape {value.shape}. {remedy}"
                )
            if not is_traced(value):
                inputs.check(
                    (value >= least) & np.isfinite(value), value, f"{name} must be finite{rule}", ""
                )
        if self.kernel is not None:
            self._degree(self.kernel)

    def _degree(self, kernel: Kernel) -> int:
        degree = (
            max(0, *(t._degree for t in kernel.terms))
            if self.trend == "auto"
            else DEGREES[self.trend]
        )
        for term in kernel.terms:
            if (isinstance(term, Constant) and degree >= 0) or (
                isinstance(term, Linear) and degree >= 1
            ):
                raise ValueError(
                    f"The flat trend would swallow the {type(term).__name__} term, whose tau would "
                    "then mean nothing. Pass trend=None to keep the term, or drop it."
                )
        return degree

    def _kernel(self, columns: int) -> Kernel:
        if self.kernel is not None:
            return host(self.kernel)
        return SPLINE if columns == 1 else Matern52(lengthscale=np.ones(columns))

    def _schedule(self) -> str:
        return self.schedule if self.schedule != "auto" else "sequential" if on_cpu() else "lanes"

    def _solver(self, kernel: Kernel, columns: int, rows: int) -> str:
        states = kernel._states if columns == 1 else math.inf
        if self.solver == "statespace" and states == math.inf:
            raise ValueError(
                'solver="statespace" needs one input column and a kernel with an O(n) form, but '
                f'got {columns} column(s) and {kernel!r}. Pass solver="auto".'
            )
        # A very large state loses to the dense solver on few rows, where that is as accurate.
        slower = (
            states > 16 and rows**2 < 15 * states**3 and (kernel._stationary or states == math.inf)
        )
        if self.solver == "statespace" or (self.solver == "auto" and not slower):
            return "statespace"
        remedy = (
            "On one input column, the Matérn, SHO, Seasonal and Brownian kernels need O(n) with "
            'solver="auto". Otherwise, fit a subset or average the data in bins.'
        )
        require_memory(dense.MATRICES * rows**2, f"The dense solver on {rows:,} rows", remedy)
        return "dense"

    def _is_shift_invariant(self) -> bool:
        """Whether an offset may be taken off x without changing the model."""
        if callable(self.mean):
            return False
        if self.kernel is None:
            return self.trend in ("auto", "linear", "quadratic")
        degree = self._degree(self.kernel)
        return all(
            t._stationary or (isinstance(t, Wiener) and degree >= t._degree)
            for t in self.kernel.terms
        )

    def _read(self, x: Any, y: Any, yerr: Any, weights: Any, covariates: Any) -> Data:
        return Data.read(x, y, yerr, weights, covariates, self.mean, self._is_shift_invariant())

    def _system(self, data: Data, sigma: Array = None, shards: int = 1) -> tuple[Kernel, System]:
        columns = len(data.schema.fields)
        kernel = self._kernel(columns)
        if sigma is None:
            sigma = (
                np.float64(data.rows.variances is None) if self.sigma is None else host(self.sigma)
            )
        solver = functools.partial(self._solver, kernel, columns)
        schedule = "sharded" if shards > 1 else self._schedule()
        return kernel, data.system(
            kernel._bind(data.schema), sigma, self._degree(kernel), solver, schedule, shards
        )

    @boundary
    def log_marginal_likelihood(
        self, x: Any, y: Any, *, yerr: Any = None, weights: Any = None, covariates: Any = None
    ) -> Array:
        """log p(y), with the flat coefficients integrated out (the REML likelihood).

        JAX arrays that are sharded over a mesh stay there, and x must then be sorted.
        """
        arguments = x, y, yerr, weights, covariates
        mesh = next(
            (
                m
                for a in arguments
                if isinstance(a, jax.Array) and (m := jax.typeof(a).sharding.mesh).size > 1
            ),
            None,
        )
        if mesh is None and (
            on_cpu() or not isinstance(x, jax.Array) or not isinstance(y, jax.Array)
        ):
            value = host(_log_likelihood(_checked(self._system(self._read(*arguments))[1])))
            return value * require(value == value, lambda: fitting.SINGULAR)
        value = _resident_log_likelihood(self, arguments, mesh)
        rule = (
            "The likelihood is NaN. x must be finite, and sorted if it is sharded; y must not be "
            "infinite; noise must not be negative. "
        )
        return value * require(value == value, lambda: rule + fitting.SINGULAR)

    @boundary
    def condition(
        self, x: Any, y: Any, *, yerr: Any = None, weights: Any = None, covariates: Any = None
    ) -> Posterior:
        """The posterior at the given parameters."""
        data = self._read(x, y, yerr, weights, covariates)
        kernel, system = self._system(data)
        return Posterior._conditioned(kernel, data, _checked(system))

    def _plan(self, data: Data, fixed: Any, bounds: Any, log_prior: Any, optimizer: Any) -> Plan:
        if is_traced(self, data):
            raise TypeError(
                "fit cannot be traced. Under jit, use log_marginal_likelihood and condition."
            )
        if optimizer is not None and not (
            hasattr(optimizer, "init") and hasattr(optimizer, "update")
        ):
            raise TypeError(
                f"optimizer must come from optax, such as optax.adam(0.05), but is {optimizer!r}."
            )
        kernel, sigma = self._kernel(len(data.schema.fields)), host(self.sigma)
        plan = Plan(
            kernel, sigma, data.rows.variances is not None, fixed, bounds, log_prior is not None
        )
        if log_prior is not None:
            fitting.check_prior(log_prior, {**kernel.parameters, "sigma": np.float64(1)})
        return plan

    def _search(self, data: Data, plan: Plan) -> Search:
        estimated = self.sigma is None and "sigma" in plan.free
        return Search(self._system(data, np.float64(1) if estimated else None)[1], plan)

    def _fitted(self, data: Data, search: Search, fit: fitting.Fitted) -> Posterior:
        system = _checked(with_parameters(search.system, fit.values))
        kernel = self._kernel(len(data.schema.fields))._with(fit.values)
        return Posterior(
            kernel, system.sigma, fit.log_likelihood, fit.result, data, Solved.of(system)
        )

    @boundary
    def fit(
        self,
        x: Any,
        y: Any,
        *,
        yerr: Any = None,
        weights: Any = None,
        covariates: Any = None,
        fixed: Any = (),
        bounds: Any = None,
        log_prior: Callable[[dict[str, Array]], Array] | None = None,
        optimizer: Any = None,
        progress: bool | None = None,
    ) -> Posterior:
        """The posterior at the maximum of the marginal likelihood.

        Args:
            fixed: Names to hold: "sigma", "tau" for every term's, or "1.tau" for one.
            bounds: `(low, high)` by the same names; None leaves a side open.
            log_prior: A JAX function of the dict of parameters, added to the likelihood.
            optimizer: Any optax optimiser; by default L-BFGS. It works on the parameters' logs.
            progress: Whether to show progress; by default for long fits that someone is watching.
        """
        data = self._read(x, y, yerr, weights, covariates)
        search = self._search(data, self._plan(data, fixed, bounds, log_prior, optimizer))
        with fitting.progress_bar(progress, unit=" steps") as report:
            warm_up = functools.partial(statespace.warm_up, search.system)
            (fit,) = fitting.fit([search], log_prior, optimizer, report, warm_up)
        if fit is None:
            raise ValueError(fitting.failure(search))
        if not fit.result.converged:
            warnings.warn(
                f"The fit {fit.result.message}, so {', '.join(fit.result.free)} may not be at "
                "their best. Hold some with fixed=, give bounds= or starting values, or change "
                "the optimizer.",
                fitting.ConvergenceWarning,
                stacklevel=3,
            )
        return self._fitted(data, search, fit)

    @boundary
    def fit_many(
        self,
        xs: Any,
        ys: Any,
        *,
        yerr: Any = None,
        weights: Any = None,
        covariates: Any = None,
        fixed: Any = (),
        bounds: Any = None,
        log_prior: Callable[[dict[str, Array]], Array] | None = None,
        optimizer: Any = None,
        progress: bool | None = None,
        mesh: Mesh | None = None,
    ) -> many.Fits:
        """Fit each series on its own, with the answers of `fit`. Lengths may differ.

        `xs`, `ys` and any `yerr`, `weights` and `covariates` hold one entry for each series.
        With a `mesh`, its devices share the series.
        """
        plans: dict[Any, Plan] = {}

        def prepare(*series: Any) -> tuple[Data, Search]:
            data = self._read(*series)
            if (kind := (len(data.schema.fields), data.rows.variances is None)) not in plans:
                with many.not_the_series_fault():
                    plans[kind] = self._plan(data, fixed, bounds, log_prior, optimizer)
            return data, self._search(data, plans[kind])

        series = many.series(xs=xs, ys=ys, yerr=yerr, weights=weights, covariates=covariates)
        fit = functools.partial(fitting.fit, log_prior=log_prior, optimizer=optimizer)
        return many.fit_all(series, prepare, fit, self._fitted, progress, mesh)

    @boundary
    def marginalize(
        self,
        x: Any,
        y: Any,
        *,
        yerr: Any = None,
        weights: Any = None,
        covariates: Any = None,
        gamma: Any = None,
        log_prior: Callable[[Array], Array] | None = None,
    ) -> MarginalPosterior:
        """The posterior with σ and γ = τ/σ integrated out, and the other parameters held.

        The prior is flat in log σ. By default it is uniform in the effective degrees of freedom,
        on a grid that adapts to the posterior. A given `gamma` grid has equal mass at each point.
        `log_prior(gamma)` is the log density of log γ or, on a given grid, each point's log mass.
        """
        data = self._read(x, y, yerr, weights, covariates)
        if is_traced(self, data):
            raise TypeError("marginalize cannot be traced. Call it outside jit.")
        if yerr is not None or (self.sigma is not None and self.sigma == 0):
            raise ValueError(
                "marginalize integrates over σ in closed form, which rules out yerr and sigma=0. "
                "For errors known up to a factor, pass weights=1/yerr**2. Otherwise use fit, or "
                "sample log_marginal_likelihood with NumPyro."
            )
        kernel, system = self._system(data, np.float64(1))
        return MarginalPosterior._integrated(kernel, data, system, gamma, log_prior)

    @boundary
    def sample(self, key: Array, x: Any, n: int = 1) -> Array:
        """Prior draws of mean + g, without trend or noise, shape (n, len(x))."""
        points, schema = inputs.points(x)
        if not points.shape[1]:
            raise ValueError("x must hold at least one point, but is empty.")
        kernel = self._kernel(len(points))._bind(schema)
        valid = kernel._check_domain(points)
        draws = prior.draw(
            inputs.random_key(key), kernel, points, inputs.whole_number(n, "n", 1), self._schedule()
        )
        return (draws + known_mean(host(self.mean), points)) * valid


@functools.partial(jax.jit, static_argnums=2)
def _resident_log_likelihood(gp: GP, arguments: tuple[Any, ...], mesh: Any) -> Array:
    """For data that must stay on its devices: every step is traced."""

    def value(gp: GP, arguments: tuple[Any, ...]) -> Array:
        system = _checked(gp._system(gp._read(*arguments), shards=mesh.size if mesh else 1)[1])
        return _log_likelihood(system)

    if mesh is None:
        return value(gp, arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(value, out_sharding=jax.sharding.PartitionSpec())(
            gp, arguments
        )
