"""Read what a user asks of the curve: where, which derivative, which component."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, host, is_traced, namespace
from gpjx.data import Data, design, known_mean
from gpjx.solvers import derivatives, quadrature
from gpjx.system import Query, System, exponents, monomials


class Question(NamedTuple):
    """The quantity `valid · (offset + columnsᵀβ + query(g))`, with columns of shape (p, m).

    `valid` is 1, or −1 for a reversed integral, or NaN for bad input under a trace.
    """

    query: Query
    columns: Array
    offset: Array
    valid: Array


class Component(NamedTuple):
    """Some terms, the trend up to some degree, and perhaps the known mean and the covariates."""

    terms: tuple[int, ...]
    degree: int
    mean: bool
    covariates: bool

    @classmethod
    def read(cls, component: Any, system: System) -> "Component":
        terms = system.kernel.terms
        everything = tuple(range(len(terms)))
        named = {
            "smooth": cls(everything, system.degree, True, False),
            "trend": cls((), system.degree, True, False),
            "covariates": cls((), -1, False, True),
        }

        def one(name: Any) -> Component:
            if isinstance(name, str) and name in named:
                return named[name]
            if isinstance(name, numbers.Integral) and -len(terms) <= int(name) < len(terms):
                return cls(
                    (everything[name],), min(terms[name]._degree, system.degree), False, False
                )
            raise ValueError(
                f"component must be a term's index below {len(terms)}, one of {list(named)}, or a "
                f"list of those, but is {component!r}."
            )

        if component is None:
            return cls(everything, system.degree, True, True)
        names = (
            component
            if isinstance(component, list | tuple | range | np.ndarray) and len(component)
            else [component]
        )
        chosen, degrees, means, covariates = zip(*map(one, names))
        return cls(tuple(sorted(set().union(*chosen))), max(degrees), any(means), any(covariates))


def _orders(derivative: Any, data: Data, system: System, terms: tuple[int, ...]) -> tuple[int, ...]:
    """The order of the derivative in each column."""
    width = len(data.schema.fields)
    if isinstance(derivative, dict):
        by_position = {data.schema.position(column): order for column, order in derivative.items()}
        derivative = [by_position.get(j, 0) for j in range(width)]
    elif not np.ndim(derivative) and (width == 1 or derivative == 0):
        derivative = [derivative] * width
    if np.shape(derivative) != (width,):
        raise ValueError(
            f"With {width} inputs, derivative must give an order for each, such as "
            f"{(1, *[0] * (width - 1))} or {{column: 1}}, but is {derivative!r}."
        )
    orders = tuple(inputs.whole_number(order, "derivative", 0) for order in derivative)
    for i in terms:
        for _, leaf in system.kernel.terms[i]._leaves():
            if (total := leaf._own(np.array(orders)).sum()) > leaf._smoothness:
                raise ValueError(
                    f"{type(leaf).__name__} has {leaf._smoothness} derivative(s), but derivative "
                    f"{total} was asked for. Use a smoother kernel, such as Matern52 or "
                    "IntegratedBrownian(order=2), or pick smooth terms with component=."
                )
    return orders


def _mean_derivative(mean: Any, x: Array, orders: tuple[int, ...]) -> Array:
    if not any(orders):
        return known_mean(mean, x)
    if not callable(mean):
        return 0.0
    j = next(j for j, order in enumerate(orders) if order)
    lower = (*orders[:j], orders[j] - 1, *orders[j + 1 :])
    direction = jnp.zeros(x.shape).at[j].set(1.0)
    try:
        return host(
            jax.jvp(lambda x: _mean_derivative(mean, x, lower), (jnp.asarray(x),), (direction,))[1]
        )
    except jax.errors.JAXTypeError:
        raise TypeError("A derivative needs a mean function written with jax.numpy.") from None


def _mean_integral(mean: Any, a: Array, b: Array) -> Array:
    if not callable(mean):
        return known_mean(mean, b) * (b - a)

    def estimate(panels: int) -> tuple[Array, Array, Array]:
        edges = namespace(a, b).linspace(a, b, panels + 1).T
        nodes, weights = quadrature.rule(edges[:, :-1], edges[:, 1:])
        terms = known_mean(mean, nodes.reshape(1, -1)).reshape(nodes.shape) * weights
        return terms.sum((1, 2)), terms.sum((1, 2)), abs(terms).sum((1, 2))

    return quadrature.refine(estimate)


def _covariates(data: Data, given: Any, m: int) -> Array:
    if data.covariate_schema is None:
        raise ValueError("covariates were given, but the model was fitted without any.")
    if given is None:
        raise ValueError(
            f"The model was fitted with covariates {data.covariate_schema.names}, so new points "
            'need covariates= too. For the curve without them, pass component="smooth".'
        )
    return design(given, "covariates", m, data.covariate_schema)[0]


def ask(
    data: Data,
    system: System,
    x: Array,
    derivative: Any = 0,
    component: Any = None,
    covariates: Any = None,
    lower: Array = None,
) -> Question:
    """The question at encoded points x, or at the data if x is None; with `lower`, the integral."""
    chosen, own = Component.read(component, system), x is None
    x = host(data.rows.x) if own else x
    xp, corner = namespace(x, system.corner, lower), system.corner[:, None]
    valid = system.process._check_domain(x if lower is None else xp.append(x, lower)[None])
    if is_traced(x):
        valid = valid * jnp.where(jnp.isfinite(x).all(), 1.0, jnp.nan)
    mean = host(data.mean) if chosen.mean else None
    if lower is None:
        orders = _orders(derivative, data, system, chosen.terms)
        columns, offset = (
            monomials(x - corner, system.degree, orders),
            _mean_derivative(mean, x, orders),
        )
        constant, terms = float(not any(orders)), [system.kernel.terms[i] for i in chosen.terms]
        valid = valid * derivatives.check(terms, system.rows.x, orders)
    else:
        orders, constant, offset = (-1,), x[0] - lower, _mean_integral(mean, lower, x[0])
        ends = (monomials(end - corner, system.degree, orders) for end in (x, lower + 0 * x))
        columns = [b - a for b, a in zip(*ends)]
    columns = [
        c * float(sum(k) <= chosen.degree)
        for c, k in zip(columns, exponents(len(x), system.degree))
    ]

    # The level was taken off y and the covariates, and belongs to the trend's constant.
    values = np.zeros((len(system.level) - 1, x.shape[1]))
    if covariates is not None or (len(values) and chosen.covariates and max(orders) <= 0):
        given = (
            host(data.rows.covariates)
            if own and covariates is None
            else _covariates(data, covariates, x.shape[1])
        )
        values = given if chosen.covariates else values
    level = system.level * (chosen.degree >= 0)
    columns += list((values - level[:-1, None]) * constant)
    query = Query(x, chosen.terms, orders, lower)
    return Question(query, inputs.stack(columns, x.shape[1]), offset + level[-1] * constant, valid)


def user_basis(system: System) -> tuple[Array, Array]:
    """(B, c) such that B β + c are the coefficients of 1, x, x² and the covariates as given."""
    powers, xp = (
        exponents(len(system.corner), system.degree),
        namespace(system.corner, system.level),
    )

    def entry(mine: tuple[int, ...], theirs: tuple[int, ...]) -> Array:
        factors = zip(system.corner, mine, theirs)
        return math.prod(
            math.comb(b, a) * (-c) ** (b - a) if b >= a else 0.0 for c, a, b in factors
        )

    first, identity = np.arange(system.width) == 0, np.eye(system.width)
    top = [
        [entry(a, b) for b in powers] + list(-system.level[:-1] * (i == 0))
        for i, a in enumerate(powers)
    ]
    B = xp.asarray([*top, *identity[len(powers) :]], float).reshape(identity.shape)
    return B, first * system.level[-1]
