"""scikit-learn's kernels as gpjx's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.gaussian_process import kernels as theirs

from gpjx import kernels
from gpjx.core.types import DataLike
from gpjx.kernels import Kernel
from gpjx.likelihoods.gaussian import SIGMA
from gpjx.parameters.parametric import Path, full_name

MATERNS: dict[float, type[Kernel]] = {
    0.5: kernels.Matern12,
    1.5: kernels.Matern32,
    2.5: kernels.Matern52,
    math.inf: kernels.RBF,
}
EQUALS: dict[type, type[Kernel]] = {
    theirs.RBF: kernels.RBF,
    theirs.RationalQuadratic: kernels.RationalQuadratic,
    theirs.ExpSineSquared: kernels.Periodic,
}
KEYS = {"length_scale": "lengthscale", "periodicity": "period", "alpha": "alpha"}
DEFAULT_BOUNDS = (1e-5, 1e5)
"""scikit-learn's. They ignore the units of the data, so they are dropped."""


def _parts(kernel: theirs.Kernel, joiner: type[theirs.KernelOperator]) -> list[theirs.Kernel]:
    """The terms of a sum or the factors of a product, however they are nested."""
    if isinstance(kernel, joiner):
        return [*_parts(kernel.k1, joiner), *_parts(kernel.k2, joiner)]
    return [kernel]


def _first_of(kind: type, parts: Sequence[theirs.Kernel]) -> theirs.Kernel | None:
    return next((part for part in parts if type(part) is kind), None)


class Conversion:
    """A scikit-learn kernel as a gpjx `kernel` and `sigma`, with what is `fixed` and its `bounds`.

    With `has_flat_constant`, the trend does the job of any constant term.
    """

    def __init__(self, kernel: theirs.Kernel, has_flat_constant: bool) -> None:
        self.sigma: float | None = None
        self.fixed: list[str] = []
        self.bounds: dict[str, Sequence[DataLike | None]] = {}
        terms = _parts(kernel, theirs.Sum)
        white = _first_of(theirs.WhiteKernel, terms)
        if white is not None:
            terms = [term for term in terms if term is not white]
            self.sigma = math.sqrt(white.noise_level)
            self._limit(SIGMA, white.noise_level_bounds, is_variance=True)
        if has_flat_constant:
            terms = [term for term in terms if type(term) is not theirs.ConstantKernel]
        if not terms:
            raise ValueError(
                f"{kernel} has no term but noise and a constant. Add one, such as RBF()."
            )
        self.kernel = self._joined(terms, self._term, operator.add, path=())

    def _limit(self, name: str, bounds: str | np.ndarray, is_variance: bool = False) -> None:
        if isinstance(bounds, str):
            self.fixed.append(name)
        elif not np.array_equal(bounds, DEFAULT_BOUNDS):
            ends = np.transpose(bounds)
            self.bounds[name] = tuple(np.sqrt(ends) if is_variance else ends)

    def _joined(
        self,
        parts: Sequence[theirs.Kernel],
        convert: Callable[[theirs.Kernel, Path], Kernel],
        join: Callable[[Kernel, Kernel], Kernel],
        path: Path,
    ) -> Kernel:
        paths = [(*path, i) for i in range(len(parts))] if len(parts) > 1 else [path]
        return functools.reduce(join, map(convert, parts, paths))

    def _term(self, term: theirs.Kernel, path: Path) -> Kernel:
        """A product. Its constant factor becomes the τ of the first of the others, if it can."""
        factors = _parts(term, theirs.Product)
        scale = _first_of(theirs.ConstantKernel, factors)
        others = [factor for factor in factors if factor is not scale]
        if scale is None or not others or _first_of(theirs.Sum, others) is not None:
            return self._joined(factors, self._factor, operator.mul, path)
        first = (0,) if len(others) > 1 else ()
        self._limit(full_name(path + first, "tau"), scale.constant_value_bounds, is_variance=True)
        kernel = self._joined(others, self._factor, operator.mul, path)
        return kernel.with_parameters({full_name(first, "tau"): scale.constant_value**0.5})

    def _factor(self, factor: theirs.Kernel, path: Path) -> Kernel:
        kind = type(factor)
        if kind is theirs.Sum:
            return self._joined(_parts(factor, theirs.Sum), self._term, operator.add, path)
        if kind is theirs.ConstantKernel:
            self._limit(full_name(path, "tau"), factor.constant_value_bounds, is_variance=True)
            return kernels.Constant(tau=factor.constant_value**0.5)
        equal = MATERNS.get(factor.nu) if kind is theirs.Matern else EQUALS.get(kind)
        if equal is None:
            raise TypeError(
                f"scikit-learn's {factor} has no equal in gpjx. Use gpjx.kernels (Linear for "
                "DotProduct, Custom for any other), with one WhiteKernel at most, as a term of "
                "its own."
            )
        values = {}
        for their_key, key in KEYS.items():
            if hasattr(factor, their_key):
                values[key] = getattr(factor, their_key)
                self._limit(full_name(path, key), getattr(factor, f"{their_key}_bounds"))
        return equal(**values)
