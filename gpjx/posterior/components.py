"""The parts of the curve that `component=` picks."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gpjx.core.checks import quoted
from gpjx.solvers.system import System
from gpjx.trend.monomials import Monomial

ComponentName: TypeAlias = int | str | Sequence[int | str]
"""A term's index, "trend", "covariates", "smooth", or a list of these."""


class Component(NamedTuple):
    """Some of the kernel's terms and the trend's monomials, and perhaps the mean and covariates."""

    terms: frozenset[int] = frozenset()
    monomials: frozenset[Monomial] = frozenset()
    has_mean: bool = False
    has_covariates: bool = False

    def plus(self, other: "Component") -> "Component":
        return Component(
            terms=self.terms | other.terms,
            monomials=self.monomials | other.monomials,
            has_mean=self.has_mean or other.has_mean,
            has_covariates=self.has_covariates or other.has_covariates,
        )


def read_component(component: ComponentName | None, system: System) -> Component:
    """None is the whole curve."""
    count = len(system.kernel.terms)
    trend = Component(monomials=frozenset(system.trend.monomials), has_mean=True)
    smooth = trend._replace(terms=frozenset(range(count)))
    if component is None:
        return smooth._replace(has_covariates=True)
    named = {"smooth": smooth, "trend": trend, "covariates": Component(has_covariates=True)}

    is_list = isinstance(component, list | tuple | range | np.ndarray) and len(component) > 0
    total = Component()
    for name in component if is_list else [component]:  # type: ignore[union-attr]
        if isinstance(name, str) and name in named:
            total = total.plus(named[name])
        elif isinstance(name, numbers.Integral) and -count <= int(name) < count:
            total = total.plus(_term(int(name) % count, system))
        else:
            raise ValueError(
                f"component must be a term's index below {count}, one of {list(named)}, or a "
                f"list of those, but is {quoted(component)}."
            )
    return total


def _term(index: int, system: System) -> Component:
    """A term, with the monomials that it owns."""
    owners = _owners(system)
    owned = [monomial for monomial in system.trend.monomials if owners.get(monomial) == index]
    return Component(terms=frozenset([index]), monomials=frozenset(owned))


def _owners(system: System) -> dict[Monomial, int]:
    """The term that owns each monomial of any null space, so that terms sum to the whole.

    Of several that need one, it is the term of the highest degree, and then the first.
    """
    owners: dict[Monomial, int] = {}
    for index, term in sorted(
        enumerate(system.kernel.terms), key=lambda pair: -pair[1].null_degree
    ):
        for monomial in term.null_space():
            owners.setdefault(monomial, index)
    return owners
