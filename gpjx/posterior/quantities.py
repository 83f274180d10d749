"""Turn what a user asks of the curve into a linear function of the process g and of β."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core import limits
from gpjx.core.arrays import host, is_traced, namespace, stack_columns
from gpjx.core.checks import quoted, whole_number
from gpjx.core.types import Array, DataLike, Numbers, Scalar
from gpjx.kernels.derivatives import differentiate, each_column
from gpjx.linalg import quadrature
from gpjx.model.build import Problem
from gpjx.model.data import Data
from gpjx.model.specification import MeanFunction, known_mean
from gpjx.posterior.components import Component, ComponentName, read_component
from gpjx.solvers.base import Query
from gpjx.solvers.system import System
from gpjx.tables.matrices import read_regressors
from gpjx.trend.monomials import CONSTANT, INTEGRAL

Derivative: TypeAlias = int | Sequence[int] | Mapping[int | str, int]
"""An order or, with several columns, an order for each: `(1, 0)` or `{"age": 1}`."""


class Quantity(NamedTuple):
    """`factor · (offset + columnsᵀβ + query(g))`, at each of m points."""

    query: Query
    columns: Array
    """Shape (p, m)."""
    offset: Numbers
    factor: Numbers
    """1, or −1 for a reversed integral, or NaN for bad input under a trace."""

    @property
    def length(self) -> int:
        return self.query.x.shape[1]


def at_points(
    problem: Problem,
    x: Array | None,
    derivative: Derivative = 0,
    component: ComponentName | None = None,
    covariates: DataLike | None = None,
) -> Quantity:
    """A derivative of a component at points of shape (d, m), or at the data if x is None."""
    system = problem.system
    chosen = read_component(component, system)
    points = problem.data.rows.x if x is None else x
    valid = _check_points(system, points)
    orders = _read_orders(derivative, problem.data)
    terms = tuple(sorted(chosen.terms))
    for i in terms:
        valid = valid * system.kernel.terms[i].check_derivative(orders, system.rows.x)

    is_level = not any(orders)
    if x is None and covariates is None and chosen.has_covariates:
        values = problem.data.rows.covariates
    else:
        values = _read_covariates(problem.data, covariates, points, chosen, is_needed=is_level)
    of_one = 1.0 if is_level else 0.0
    columns, offset = _flat_part(
        system, chosen, system.trend.polynomials(points, orders), values, of_one, points
    )
    if chosen.has_mean:
        offset = offset + _mean_derivative(problem.mean, points, each_column(orders))
    return Quantity(Query(points, terms, orders), columns, offset, valid)


def integrals(
    problem: Problem,
    lower: Scalar,
    upper: Array,
    component: ComponentName | None,
    covariates: DataLike | None,
) -> Quantity:
    """The integrals of a component on one column, from `lower` to each of `upper`."""
    system = problem.system
    chosen = read_component(component, system)
    valid = _check_points(system, namespace(lower, upper).append(upper, lower)[None])
    points = upper[None]
    at_upper = system.trend.polynomials(points, [INTEGRAL])
    at_lower = system.trend.polynomials(lower + 0 * points, [INTEGRAL])
    polynomials = [end - start for end, start in zip(at_upper, at_lower)]
    values = _read_covariates(problem.data, covariates, points, chosen, is_needed=True)
    columns, offset = _flat_part(system, chosen, polynomials, values, upper - lower, points)
    if chosen.has_mean:
        offset = offset + _mean_integral(problem.mean, lower, upper)
    return Quantity(
        Query(points, tuple(sorted(chosen.terms)), (INTEGRAL,), lower), columns, offset, valid
    )


def knot_slopes(system: System) -> Quantity:
    """The slope of the one broken-line term, just right of each of its knots."""
    knots_of = {i: term.slope_changes() for i, term in enumerate(system.kernel.terms)}
    broken = [(i, knots) for i, knots in knots_of.items() if knots is not None]
    if len(broken) != 1:
        raise AttributeError("knot_coefficients needs a kernel with exactly one ReLU term.")
    ((index, knots),) = broken
    corner = system.trend.corner
    is_own = np.arange(len(corner)) == knots.column
    x = namespace(corner, knots).where(is_own[:, None], knots.places, corner[:, None])
    query = Query(x, terms=(index,), orders=tuple(is_own.astype(int).tolist()))
    return Quantity(query, np.zeros((system.trend.width, x.shape[1])), offset=0.0, factor=1.0)


def _check_points(system: System, x: Array) -> Numbers:
    valid = system.process.check_points(x)
    if is_traced(x):  # Concrete points were checked as they were read.
        valid = valid * jnp.where(jnp.isfinite(x).all(), 1.0, jnp.nan)
    return valid


def _read_orders(derivative: Derivative, data: Data) -> tuple[int, ...]:
    """The order of the derivative in each column."""
    width = data.columns
    listed: object = derivative
    if isinstance(derivative, Mapping):
        by_position = {data.schema.position(column): order for column, order in derivative.items()}
        listed = [by_position.get(j, 0) for j in range(width)]
    elif not np.ndim(derivative) and (width == 1 or derivative == 0):
        listed = [derivative] * width
    orders = np.array(listed, object)
    if orders.shape != (width,):
        example = (1, *[0] * (width - 1))
        raise ValueError(
            f"With {width} inputs, derivative must give an order for each, such as "
            f"{example} or {{column: 1}}, but is {quoted(derivative)}."
        )
    read = tuple(whole_number(order, "derivative", 0) for order in orders)
    limits.DERIVATIVE.check(sum(read))
    return read


def _read_covariates(
    data: Data, given: DataLike | None, points: Array, chosen: Component, is_needed: bool
) -> Array | None:
    """Their values at the points, or None if they play no part."""
    schema = data.covariate_schema
    if given is None:
        if schema is not None and schema.names and chosen.has_covariates and is_needed:
            raise ValueError(
                f"The model was fitted with covariates {schema.names}, so new points "
                'need covariates= too. For the curve without them, pass component="smooth".'
            )
        return None
    if schema is None:
        raise ValueError("covariates were given, but the model was fitted without any.")
    values, _ = read_regressors(given, "covariates", points.shape[1], schema)
    return values if chosen.has_covariates else None


def _flat_part(
    system: System,
    chosen: Component,
    polynomials: list[Array],
    covariates: Array | None,
    of_one: Numbers,
    points: Array,
) -> tuple[Array, Numbers]:
    """A quantity's columns and offset.

    Args:
        polynomials: The quantity of each monomial.
        of_one: The quantity of the constant 1, by which the covariates count too.
    """
    trend = system.trend
    m = points.shape[1]
    columns = [
        column if monomial in chosen.monomials else np.zeros(m)
        for monomial, column in zip(trend.monomials, polynomials)
    ]
    # The baseline was taken off y and the covariates, and belongs with the trend's constant.
    baseline = trend.baseline if CONSTANT in chosen.monomials else np.zeros(len(trend.baseline))
    if covariates is None:
        covariates = np.zeros((trend.covariate_count, m))
    columns += list((covariates - baseline[:-1, None]) * of_one)
    return stack_columns(columns, m), baseline[-1] * of_one


def _mean_derivative(mean: Scalar | MeanFunction | None, x: Array, columns: list[int]) -> Numbers:
    """The known mean, differentiated once in each of `columns`."""
    if not columns:
        return known_mean(mean, x)
    if not callable(mean):
        return 0.0

    def in_the_others(x: Array) -> Array:
        return jnp.asarray(_mean_derivative(mean, x, columns[1:]))

    try:
        return host(differentiate(in_the_others, jnp.asarray(x), columns[0]))
    except jax.errors.JAXTypeError:
        raise TypeError("A derivative needs a mean function written with jax.numpy.") from None


def _mean_integral(mean: Scalar | MeanFunction | None, lower: Scalar, upper: Array) -> Array:
    if not callable(mean):
        return known_mean(mean, upper[None]) * (upper - lower)

    def estimate(count: int) -> quadrature.Estimate:
        edges = namespace(lower, upper).linspace(lower, upper, count + 1).T
        panels = quadrature.Panels.between(edges[:, :-1], edges[:, 1:])
        values = known_mean(mean, panels.nodes.reshape(1, -1))
        terms = namespace(values).reshape(values, panels.nodes.shape) * panels.weights
        totals = terms.sum((1, 2))
        return quadrature.Estimate(totals, totals, sizes=abs(terms).sum((1, 2)))

    return quadrature.refine(estimate)
