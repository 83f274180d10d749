"""The posterior of the curve at given parameters, and every question asked of it."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np

from gpjx import inputs, labels, likelihood
from gpjx.arrays import (
    Array,
    Internal,
    assign,
    boundary,
    host,
    is_traced,
    namespace,
    random_array,
    require,
)
from gpjx.data import Data, noise_columns
from gpjx.distributions import MultivariateNormal, Normal, Points, probability
from gpjx.fitting import SINGULAR, FitResult
from gpjx.kernels import Kernel, ReLU
from gpjx.leastsquares import Regression
from gpjx.pytree import Pytree
from gpjx.questions import Question, ask, user_basis
from gpjx.solvers import SOLVERS
from gpjx.summary import Report, summarise
from gpjx.system import Query, Reduction, Rows, System, Ties


class Solved(Internal):
    """A system, with its factor if that is worth keeping."""

    system: System
    reduction: Reduction | None

    @classmethod
    def of(cls, system: System) -> Self:
        return cls(system, _reduce(system.padded()) if system.solver == "dense" else None)


@jax.jit
def _reduce(system: System) -> Reduction:
    return SOLVERS[system.solver].reduce(system)


@jax.jit
def _condition(system: System) -> tuple[Array, Reduction | None]:
    # XLA shares the one factorisation between the two.
    return likelihood.log_likelihood(system, False), _reduce(
        system
    ) if system.solver == "dense" else None


@jax.jit
def _precision(system: System, reduction: Reduction | None) -> tuple[Array, Array]:
    """Py and the diagonal of P, for P = V⁻¹ − V⁻¹H(HᵀV⁻¹H)⁻¹HᵀV⁻¹."""
    reduction = reduction or _reduce(system)
    solved, diagonal = SOLVERS[system.solver].solve(system, reduction)
    fitted, loadings = Regression.of(reduction.triangle).apply(solved[:-1])
    rest = diagonal - (loadings**2).sum(0)
    return solved[-1] - fitted, rest * (rest > 1e-12 * diagonal)


class Posterior(Pytree):
    """The distribution of the curve f given the data, at `kernel` and `sigma`."""

    kernel: Kernel
    sigma: Array
    log_marginal_likelihood: Array
    fit_result: FitResult | None
    _data: Data
    _solved: Solved

    @classmethod
    def _conditioned(cls, kernel: Kernel, data: Data, system: System) -> "Posterior":
        value, reduction = _condition(system.padded())
        require(host(value) == host(value), lambda: SINGULAR)
        return Posterior(kernel, system.sigma, host(value), None, data, Solved(system, reduction))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(kernel={self.kernel!r}, sigma={self.sigma})"

    @property
    def _system(self) -> System:
        return host(self._solved.system)

    def _valid(self) -> Array:
        value = host(self.log_marginal_likelihood)
        return namespace(value).where(value == value, 1.0, np.nan)

    def _points(self, x: Any) -> Array:
        return None if x is None else inputs.points(x, self._data.schema)[0]

    def _ask(self, x: Any, *options: Any) -> Question:
        return ask(self._data, self._system, self._points(x), *options)

    def _project(self, question: Question, joint: bool) -> tuple[Array, Array, Any]:
        """The mean; the loadings on β's uncertainty, shape (p, m); and the spread given β."""
        system, (query, columns, offset, valid) = self._system, question
        R, means, spread = SOLVERS[system.solver].project(
            system, self._solved.reduction, query, joint
        )
        fitted, loadings = Regression.of(R).apply(columns - means[:-1])
        valid = valid * self._valid()
        return (offset + means[-1] + fitted) * valid, loadings * valid, spread

    # A marginalised posterior replaces the methods from here to `_leave_one_out`.

    def _pointwise(self, question: Question, noise: Callable[[Array], Array]) -> Any:
        """`noise(sigma)` is the variance to add."""
        if not question.query.x.shape[1]:
            return Normal(np.zeros(0), np.zeros(0))
        mean, loadings, variance = self._project(question, False)
        variance = namespace(variance).maximum(variance, 0.0) + (loadings**2).sum(0)
        return Normal(
            mean, (variance + noise(self._system.sigma)) * abs(question.valid * self._valid())
        )

    def _moments(self, question: Question) -> tuple[Array, Array]:
        mean, loadings, joint = self._project(question, True)
        matrix = (joint.covariance() + loadings.T @ loadings) * (question.valid * self._valid())
        xp = namespace(matrix)
        return mean, (matrix + matrix.T) / 2 - xp.diag(xp.minimum(matrix.diagonal(), 0.0))

    def _draws(self, question: Question, key: Array, count: int, batch: int) -> Iterator[Array]:
        """`count` joint draws, `batch` at a time."""
        mean, loadings, joint = self._project(question, True)
        for start in range(0, count, batch):
            first, second = jax.random.split(jax.random.fold_in(key, start))
            n = min(batch, count - start)
            trend = Normal(np.zeros(len(loadings)), np.ones(len(loadings))).sample(first, n)
            yield mean + trend @ loadings + joint.sample(second, n)

    def _leave_one_out(self) -> Any:
        data, system = self._data, self._system
        rows, order = data.arranged(system.sigma, lambda _: system.solver)
        # The factor may be of other rows: collapsed, padded, or with ties in another order.
        reduction = None if is_traced(rows, system) else self._solved.reduction
        if reduction and not all(map(np.array_equal, rows, system.rows)):
            reduction = None
        residual, precision = host(
            _precision(system._replace(rows=rows, ties=Ties()).padded(), reduction)
        )
        y, n = host(data.rows.y), len(rows.y)
        order = np.arange(n) if order is None else order
        xp = namespace(rows, residual, order)
        parts = (xp.where(xp.isnan(rows.y), np.nan, a[:n]) for a in (residual, precision))
        residual, precision = (assign(np.full(len(y), np.nan), order, part) for part in parts)
        mean, variance = y - residual / xp.where(precision > 0, precision, np.nan), 1 / precision
        if xp is np and not np.isnan(precision).any():
            return Normal(mean, variance)
        absent = xp.isnan(precision)  # Leaving out a row that is absent changes nothing.
        whole = self.predict(noise=True)
        return Normal(
            xp.where(absent, whole.mean, mean), xp.where(absent, whole.variance, variance)
        )

    @property
    @boundary
    def edf(self) -> Array:
        """The effective degrees of freedom: the trace of the matrix that takes y to the fit."""
        system = self._system.padded()
        seen, noise = system.noise(system.rows)
        precision = host(_precision(system, self._solved.reduction))[1]
        return (seen * (1 - noise * precision)).sum() * self._valid()

    @property
    @boundary
    def coefficients(self) -> Any:
        """The distribution of β: of 1, x, x² and the covariates, in the user's units."""
        system = self._system
        reduction = self._solved.reduction or _reduce(system.padded())
        estimate, root, _ = Regression.of(host(reduction.triangle) * self._valid())
        B, shift = user_basis(system)
        return MultivariateNormal.from_root(B @ estimate + shift, B @ root)

    @property
    @boundary
    def knot_coefficients(self) -> Any:
        """The distribution of the ReLU term's changes of slope, one for each knot."""
        system = self._system
        found = [(i, term) for i, term in enumerate(system.kernel.terms) if isinstance(term, ReLU)]
        if len(found) != 1:
            raise AttributeError("knot_coefficients needs a kernel with exactly one ReLU term.")
        ((i, term),) = found
        x = system.corner[:, None] + 0 * term.knots
        column = np.arange(len(x)) == (term.columns or (0,))[0]
        query = Query(
            namespace(x).where(column[:, None], term.knots, x), (i,), tuple(map(int, column))
        )
        mean, matrix = self._moments(
            Question(query, np.zeros((system.width, x.shape[1])), 0.0, 1.0)
        )
        changes = functools.partial(namespace(matrix).diff, prepend=0.0)
        return MultivariateNormal._unflatten((), (None, changes(mean), changes(changes(matrix).T)))

    def _labelled(self, result: Any, x: Array, source: Any) -> Any:
        index = self._data.index if source is None else labels.Index(source)
        return result._replace(_points=Points(x, self._data.schema, index))

    @boundary
    def predict(
        self,
        x: Any = None,
        *,
        noise: bool = False,
        derivative: Any = 0,
        component: Any = None,
        covariates: Any = None,
        yerr: Any = None,
        weights: Any = None,
    ) -> Any:
        """The distribution of f at each x, by default the observed x.

        `noise=True` is for a new observation, with variance σ²/weights + yerr² added. At the
        observed x, `yerr`, `weights` and `covariates` default to the fitted ones.
        """
        labels.check_indexes(x=x, covariates=covariates, yerr=yerr, weights=weights)
        question = self._ask(x, derivative, component, covariates)
        points = question.query.x
        if noise and any(question.query.derivative):
            raise ValueError("Noise has no derivative: pass noise=True or derivative=, not both.")
        if not noise and (yerr is not None or weights is not None):
            raise ValueError("yerr and weights describe a new observation. Pass noise=True too.")
        weights, variances, valid = noise_columns(yerr, weights, points.shape[1])
        own = host(self._data.rows) if x is None else Rows(None, None)
        pairs = zip((weights, variances), (own.weights, own.variances))
        new = Rows(points, np.zeros(()), *(b if a is None else a for a, b in pairs))
        result = self._pointwise(
            question, lambda sigma: new.noise(sigma)[1] * valid if noise else 0.0
        )
        return self._labelled(result, points, x)

    def _ask_jointly(self, x: Any, *options: Any) -> Question:
        question = self._ask(x, *options)
        if not question.query.x.shape[1]:
            raise ValueError("x must hold at least one point, but is empty.")
        return question

    @boundary
    def covariance(
        self, x: Any = None, *, derivative: Any = 0, component: Any = None, covariates: Any = None
    ) -> Array:
        """The joint covariance matrix of f at x, shape (m, m)."""
        return self._moments(self._ask_jointly(x, derivative, component, covariates))[1]

    @boundary
    def sample(
        self,
        key: Array,
        x: Any = None,
        n: int = 1,
        *,
        derivative: Any = 0,
        component: Any = None,
        covariates: Any = None,
    ) -> Array:
        """Joint draws of f at x, shape (n, m)."""
        key = inputs.random_key(key)
        question, n = (
            self._ask_jointly(x, derivative, component, covariates),
            inputs.whole_number(n, "n", 1),
        )
        parts = list(self._draws(question, key, n, n))
        if len(parts) == 1:
            return parts[0]
        draws, order = (
            namespace(parts).concatenate(parts),
            random_array(jax.random.uniform, key, (n,)).argsort(),
        )
        return namespace(draws, order).take(draws, order, 0)

    @boundary
    def band(
        self,
        key: Array,
        x: Any = None,
        level: float = 0.95,
        *,
        derivative: Any = 0,
        component: Any = None,
        covariates: Any = None,
        draws: int = 2000,
    ) -> tuple[Array, Array]:
        """`(lower, upper)` that hold f at all of x at once, with probability `level`.

        The band is the pointwise one, widened by the `level` quantile over `draws` joint draws
        of the largest relative deviation.
        """
        key = inputs.random_key(key)
        question, level = (
            self._ask_jointly(x, derivative, component, covariates),
            probability(level),
        )
        count = max(inputs.whole_number(draws, "draws", 1), math.ceil(20 / (1 - level)))
        lower, upper = self._pointwise(question, lambda _: 0.0).interval(level)
        xp, centre, half = (
            namespace(lower, key if is_traced(key) else None),
            (lower + upper) / 2,
            (upper - lower) / 2,
        )
        # Where f is known exactly, deviations are rounding error.
        weights = xp.where(half > 1e-6 * half.max() + 1e-13 * abs(centre), 1 / half, 0.0)
        batches = self._draws(question, key, count, 16 * max(2**19 // len(half), 1))
        largest = xp.concatenate([(abs(batch - centre) * weights).max(1) for batch in batches])
        half = half * xp.maximum(xp.quantile(largest, level), 1.0)
        return centre - half, centre + half

    @boundary
    def integral(self, a: Any, b: Any, *, component: Any = None, covariates: Any = None) -> Any:
        """The distribution of ∫ f from a to b. `b` may be many upper limits, at no extra cost."""
        if len(self._data.schema.fields) > 1:
            raise ValueError("integral needs a model with one input column, but this has several.")
        lower, upper = self._points(a)[0], self._points(b)[0]
        if len(lower) != 1 or not len(upper):
            raise ValueError(
                f"a must be one limit and b at least one, but they hold "
                f"{len(lower)} and {len(upper)}."
            )
        xp, sign = namespace(lower, upper), 1.0
        if len(upper) == 1:
            sign, lower, upper = (
                xp.where(upper < lower, -1.0, 1.0),
                xp.minimum(lower, upper),
                xp.maximum(lower, upper),
            )
        valid = inputs.check(upper >= lower, upper, "Several limits b must not be below a", "")
        question = ask(self._data, self._system, upper[None], 0, component, covariates, lower[0])
        question = question._replace(valid=question.valid * valid * sign)
        result = self._pointwise(question, lambda _: 0.0)
        if np.ndim(b):
            return self._labelled(result, upper[None], b)
        return jax.tree.map(lambda leaf: leaf[..., 0], result)

    @boundary
    def loo(self) -> Any:
        """The predictive distribution of each y_i given all the other rows."""
        return self._labelled(self._leave_one_out(), self._data.rows.x, None)

    @boundary
    def summary(self) -> Report:
        """A table of the parameters and coefficients, with notes on anything that needs care."""
        return summarise(self)
