"""What every kernel offers, and their sums and products."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, boundary, host, pad, require_memory, size_class
from gpjx.kernels import markov
from gpjx.pytree import Pytree, static


class Extent(NamedTuple):
    """The reach of the data, from which a fit starts. Arrays have one entry per column."""

    span: np.ndarray
    spacing: np.ndarray
    deviation: np.ndarray
    magnitude: np.ndarray
    count: int  # type: ignore[assignment]

    def lengths(self, size: int) -> tuple[Array, Array]:
        """The plausible range of one lengthscale, or of one for each column."""
        low, high = 1.5 * self.spacing, self.span
        if len(high) > 1:
            typical = math.sqrt(len(high)) * self.deviation
            low, high = 0.3 * typical, 5 * typical
        return (low.min(), high.max()) if size == 1 else (low, high)


class Kernel(Pytree):
    """A covariance function with its parameters."""

    __array_ufunc__ = None

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum((*self.terms, *_as_kernel(other).terms))

    def __mul__(self, other: "Kernel") -> "Kernel":
        groups = (k.parts if isinstance(k, Product) else (k,) for k in (self, _as_kernel(other)))
        return Product(tuple(itertools.chain(*groups)))

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else _as_kernel(other)  # For sum().

    def __rmul__(self, other: Any) -> "Kernel":
        return _as_kernel(other)

    @property
    def terms(self) -> tuple["Kernel", ...]:
        """The terms of a sum. Any other kernel is its own single term."""
        return (self,)

    @property
    def parameters(self) -> dict[str, Array]:
        """The parameters by name: `"tau"`, or `"1.tau"` for term or factor 1."""
        return {at + k: v for at, leaf in self._leaves() for k, v in leaf._parameters().items()}

    def with_parameters(self, values: Mapping[str, Any]) -> "Kernel":
        """A copy with some of `parameters` changed."""
        if unknown := values.keys() - self.parameters.keys():
            raise ValueError(f"The kernel lacks {sorted(unknown)}. It has {list(self.parameters)}.")
        kernel = self._with({name: inputs.number(value, name) for name, value in values.items()})
        for _, leaf in kernel._leaves():
            leaf._check_parameters()
        return kernel

    @boundary
    def gram(self, x: Any, x2: Any = None) -> Array:
        """The matrix k(x_i, x2_j), shape (n, m). `x2` defaults to `x`."""
        s, schema = inputs.points(x)
        t = s if x2 is None else inputs.points(x2, schema)[0]
        kernel = self._bind(schema)
        require_memory(2 * s.shape[1] * t.shape[1], "This Gram matrix", "Compute it in blocks.")
        valid = kernel._check_domain(s) * kernel._check_domain(t)
        return _gram(kernel, s[:, :, None], t[:, None, :], valid)

    @boundary
    def diag(self, x: Any) -> Array:
        """The variances k(x_i, x_i), shape (n,)."""
        s, schema = inputs.points(x)
        kernel, n = self._bind(schema), s.shape[1]
        padded = pad(s, size_class(n) if n else 0)
        return host(_gram(kernel, padded, padded, kernel._check_domain(s)))[:n]

    # What follows is for the solvers and the fitter.

    def _k(self, s: Array, t: Array) -> Array:
        """The covariance of points with shapes (d, ...) that broadcast."""
        raise NotImplementedError

    def _blocks(self, integral: bool = False) -> list[markov.Block]:
        """The state-space form. With `integral`, the last state of each block is ∫ f."""
        blocks = self._stationary_blocks()
        return [markov.with_integral(block) for block in blocks] if integral else blocks

    def _stationary_blocks(self) -> list[markov.Block]:
        raise NotImplementedError

    @property
    def _states(self) -> float:
        """The size of the state; infinite if there is no state-space form."""
        return math.inf

    @property
    def _degree(self) -> int:
        """The degree of the polynomials that belong to this term: its null space."""
        return -1

    def _leaves(self, at: str = "") -> Iterator[tuple[str, "Simple"]]:
        raise NotImplementedError

    def _map(self, change: Callable[[str, "Simple"], "Simple"], at: str = "") -> "Kernel":
        raise NotImplementedError

    def _amplitudes(self, free: Callable[[str], bool], at: str = "") -> list[str]:
        """Free parameters that, multiplied by c, multiply the kernel by c². Empty if none do."""
        raise NotImplementedError

    def _with(self, values: Mapping[str, Array]) -> "Kernel":
        def change(at: str, leaf: "Simple") -> "Simple":
            return leaf._update({k: values.get(at + k, v) for k, v in leaf._parameters().items()})

        return self._map(change)

    def _bind(self, schema: inputs.Schema) -> "Kernel":
        """Check the kernel against the columns of x, and turn their names into positions."""
        return self._map(lambda _, leaf: leaf._bound(schema))

    def _anchored(self, origin: Array, degree: int) -> "Kernel":
        """Start at `origin` each process whose start a flat trend of `degree` absorbs."""
        return self

    def _check_domain(self, x: Array) -> Array:
        valid = 1.0
        for _, leaf in self._leaves():
            valid = valid * leaf._check_points(x)
        return valid

    def _validity(self) -> Array:
        """1, or NaN if a traced parameter is out of range."""
        rules = (leaf._rules() for _, leaf in self._leaves())
        ok = [jnp.all(ok) for _, ok, _ in itertools.chain(*rules)]
        return jnp.where(functools.reduce(operator.and_, ok, True), 1.0, jnp.nan)

    @property
    def _stationary(self) -> bool:
        return all(leaf._is_stationary for _, leaf in self._leaves())


def _as_kernel(other: Any) -> Kernel:
    if not isinstance(other, Kernel):
        raise TypeError(
            f"Kernels combine only with kernels, but got {other!r}. To scale a kernel, set its "
            "tau. To make one, call its class: Matern32()."
        )
    return other


@jax.jit
def _gram(kernel: Kernel, s: Array, t: Array, valid: Array) -> Array:
    finite = jnp.isfinite(s).all(0) & jnp.isfinite(t).all(0)
    return jnp.where(finite, kernel._k(s, t), jnp.nan) * (valid * kernel._validity())


class Simple(Kernel):
    """A kernel that is neither a sum nor a product: τ² times a unit form."""

    _: KW_ONLY
    tau: Array = 1.0
    columns: Any = static(default=None)

    _tunable: ClassVar[tuple[str, ...]] = ("tau",)
    _is_stationary: ClassVar[bool] = True
    _one_column: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set(**{name: inputs.number(getattr(self, name), name) for name in self._tunable})
        if self.columns is not None:
            columns = np.atleast_1d(np.asarray(self.columns, object))
            chosen = tuple(c if isinstance(c, str) else operator.index(c) for c in columns)
            if not chosen or len(set(chosen)) < len(chosen):
                raise ValueError(f"columns must list distinct columns, but is {self.columns!r}.")
            self._set(columns=chosen)
        self._check_parameters()

    def _check_parameters(self) -> None:
        for name in self._tunable:
            shape = np.shape(getattr(self, name))
            if len(shape) > (name == "lengthscale" and not self._one_column):
                raise ValueError(f"{name} must be a single number, but has shape {shape}.")
        for name, ok, rule in self._rules():
            if not isinstance(ok, jax.Array):
                inputs.check(ok, self._parameters()[name], f"{name} must be {rule}", "")

    def _rules(self) -> Iterator[tuple[str, Array, str]]:
        for name in self._tunable:
            value = getattr(self, name)
            if name == "tau":
                yield name, (value >= 0) & (value < math.inf), "finite and not negative"
            elif name == "lengthscale":
                yield name, value > 0, "positive"
            else:
                yield name, (value > 0) & (value < math.inf), "finite and positive"

    def _unit(self, s: Array, t: Array) -> Array:
        """The kernel at τ = 1, given only its own columns."""
        raise NotImplementedError

    def _own(self, x: Array) -> Array:
        return x if self.columns is None else x[np.array(self.columns)]

    def _k(self, s: Array, t: Array) -> Array:
        return self.tau**2 * self._unit(self._own(s), self._own(t))

    @property
    def _smoothness(self) -> float:
        """How many derivatives the process has."""
        return math.inf

    def _plausible(self, extent: Extent) -> dict[str, tuple[Array, Array]]:
        """For each parameter, the range in which a fit starts; τ in units of the noise."""
        return {"tau": (0.5, 20.0)}

    def _breaks(self) -> list[Array]:
        """Points at which the kernel has a kink away from its diagonal."""
        return []

    def _check_points(self, x: Array) -> Array:
        return 1.0

    def _parameters(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self._tunable}

    def _update(self, values: Mapping[str, Array]) -> Self:
        return self._replace(**values)

    def _bound(self, schema: inputs.Schema) -> Self:
        columns = self.columns and tuple(map(schema.position, self.columns))
        width, name = len(columns or schema.fields), type(self).__name__
        if self._one_column and width > 1:
            raise ValueError(
                f"{name} takes one input column, but has {width}. Choose it with columns=, or "
                "use a kernel such as Matern52."
            )
        if np.size(scale := getattr(self, "lengthscale", 1.0)) not in (1, width):
            raise ValueError(
                f"{name} needs one lengthscale, or one for each of its {width} column(s), but "
                f"has {np.size(scale)}."
            )
        return self._replace(columns=columns if len(schema.fields) > 1 else None)

    def _leaves(self, at: str = "") -> Iterator[tuple[str, "Simple"]]:
        yield at, self

    def _map(self, change: Callable[[str, "Simple"], "Simple"], at: str = "") -> Kernel:
        return change(at, self)

    def _amplitudes(self, free: Callable[[str], bool], at: str = "") -> list[str]:
        return [at + "tau"] if free(at + "tau") else []


class Composite(Kernel):
    """Kernels joined by one operator. `kernel[i]` is part i."""

    parts: Sequence[Kernel]

    def __getitem__(self, index: int) -> Kernel:
        return self.parts[index]

    def _each(self, at: str) -> Iterator[tuple[str, Kernel]]:
        return ((f"{at}{i}.", part) for i, part in enumerate(self.parts))

    def _leaves(self, at: str = "") -> Iterator[tuple[str, Simple]]:
        for name, part in self._each(at):
            yield from part._leaves(name)

    def _map(self, change: Callable[[str, Simple], Simple], at: str = "") -> Kernel:
        return type(self)(tuple(part._map(change, name) for name, part in self._each(at)))


class Sum(Composite):
    """The kernel of a sum of independent processes."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return tuple(self.parts)

    def _k(self, s: Array, t: Array) -> Array:
        return functools.reduce(operator.add, (part._k(s, t) for part in self.parts))

    def _stationary_blocks(self) -> list[markov.Block]:
        return [block for part in self.parts for block in part._stationary_blocks()]

    @property
    def _states(self) -> float:
        return sum(part._states for part in self.parts)

    def _amplitudes(self, free: Callable[[str], bool], at: str = "") -> list[str]:
        each = [part._amplitudes(free, name) for name, part in self._each(at)]
        return list(itertools.chain(*each)) if all(each) else []

    def _anchored(self, origin: Array, degree: int) -> Kernel:
        return Sum(tuple(part._anchored(origin, degree) for part in self.parts))


class Product(Composite):
    """The product of kernels."""

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in self.parts)

    def _k(self, s: Array, t: Array) -> Array:
        return functools.reduce(operator.mul, (part._k(s, t) for part in self.parts))

    def _stationary_blocks(self) -> list[markov.Block]:
        choices = itertools.product(*(part._stationary_blocks() for part in self.parts))
        return [functools.reduce(markov.product, choice) for choice in choices]

    @property
    def _states(self) -> float:
        return math.prod(part._states for part in self.parts) if self._stationary else math.inf

    def _amplitudes(self, free: Callable[[str], bool], at: str = "") -> list[str]:
        each = [part._amplitudes(free, name) for name, part in self._each(at)]
        return max(each, key=len)
