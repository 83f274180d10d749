"""Monomials in the input columns, with their derivatives, integrals and names."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from gpjx.core.arrays import namespace
from gpjx.core.types import Array, Numbers

Monomial: TypeAlias = tuple[int, ...]
"""The columns that it multiplies, in order: () is 1, (0,) is x₀, and (0, 0, 1) is x₀²x₁."""

CONSTANT: Monomial = ()
INTEGRAL = -1
"""The order of derivative that stands for the integral."""


def ordered(monomials: Iterable[Monomial]) -> tuple[Monomial, ...]:
    """Each monomial once, lowest degree first."""
    return tuple(sorted(set(monomials), key=lambda monomial: (len(monomial), monomial)))


def up_to(degree: int, columns: int) -> tuple[Monomial, ...]:
    """Every monomial of at most that degree. Degree −1 has none."""
    by_degree = (
        itertools.combinations_with_replacement(range(columns), k) for k in range(degree + 1)
    )
    return tuple(itertools.chain(*by_degree))


def evaluate(monomial: Monomial, x: Array, orders: Sequence[int] = ()) -> Array:
    """A monomial at points of shape (d, n), or its derivative of those `orders` in each column.

    An order of `INTEGRAL` integrates from 0.
    """
    weight = 1.0
    factors: list[Array] = []
    for column, order in itertools.zip_longest(range(len(x)), orders, fillvalue=0):
        power = monomial.count(column)
        weight *= 1 / (power + 1) if order == INTEGRAL else math.perm(power, order)
        factors += [x[column]] * (power - order)
    if not factors:
        return namespace(x).full(x.shape[1:], weight)
    product = functools.reduce(operator.mul, factors)
    return product if weight == 1 else weight * product


def coefficient_in(part: Monomial, whole: Monomial, shift: Array) -> Numbers:
    """The coefficient of the monomial `part` when `whole` in x − shift is multiplied out."""
    coefficient: Numbers = 1.0
    for column in {*part, *whole}:
        kept = part.count(column)
        power = whole.count(column)
        if kept > power:
            return 0.0
        coefficient = coefficient * math.comb(power, kept) * (-shift[column]) ** (power - kept)
    return coefficient


def name(monomial: Monomial, column_names: Sequence[str]) -> str:
    """Such as "intercept", "age" or "age^2*dose"."""
    factors = []
    for column in dict.fromkeys(monomial):
        power = monomial.count(column)
        factors.append(column_names[column] if power == 1 else f"{column_names[column]}^{power}")
    return "*".join(factors) or "intercept"
