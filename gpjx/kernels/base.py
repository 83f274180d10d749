"""What every kernel offers, and their sums and products.

Outside this folder, code asks a kernel through these methods and never tests its class.
"""

import abc
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp

from gpjx.core import limits
from gpjx.core.arrays import host
from gpjx.core.checks import quoted
from gpjx.core.memory import require_memory
from gpjx.core.precision import boundary
from gpjx.core.pytree import replace
from gpjx.core.sizes import pad, size_class
from gpjx.core.types import Array, DataLike, Validity
from gpjx.kernels import markov
from gpjx.kernels.integrals import with_integral
from gpjx.kernels.wiener import WienerForm
from gpjx.parameters.parameter import Role
from gpjx.parameters.parametric import Parametric, Path, Slot, Values
from gpjx.tables.matrices import read_points
from gpjx.tables.read import read_numbers
from gpjx.tables.schema import Schema
from gpjx.trend.monomials import Monomial

KernelFunction: TypeAlias = Callable[..., jax.typing.ArrayLike]
"""A user's own `function(s, t, **parameters)`."""


class Knots(NamedTuple):
    """The places along one column at which a curve's slope changes."""

    column: int
    places: Array


class Kernel(Parametric, abc.ABC):
    """A covariance function with its parameters. Kernels combine with `+` and `*`.

    Example:
        kernel = Matern32(lengthscale=2.0) + Brownian(tau=0.1)
        K = kernel.gram([0.0, 1.0, 2.5])
        longer = kernel.with_parameters({"0.lengthscale": 5.0})

    `gram`, `diag`, `terms`, `parameters` and `with_parameters` are for users. The other methods
    are the hooks through which solvers and fits use a kernel; `Simple` says which to write.
    """

    __array_ufunc__ = None  # So that `array * kernel` reaches `__rmul__`, and its message.

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum((*self.terms, *_as_kernel(other).terms))

    def __mul__(self, other: "Kernel") -> "Product":
        return Product((*self.factors, *_as_kernel(other).factors))

    def __radd__(self, other: int) -> "Kernel":
        is_start_of_sum = isinstance(other, int) and other == 0
        return self if is_start_of_sum else _as_kernel(other)

    def __rmul__(self, other: "Kernel") -> "Kernel":
        return _as_kernel(other)

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Array:
            """A fitted kernel's class is not known, but its other attributes are parameters."""

    def __getitem__(self, index: int) -> "Kernel":
        """Part `index` of a sum or a product."""
        raise TypeError(f"{type(self).__name__} is not a sum or a product, so it has no parts.")

    @property
    def terms(self) -> tuple["Kernel", ...]:
        """The terms of a sum. Any other kernel is its own single term."""
        return (self,)

    @property
    def factors(self) -> tuple["Kernel", ...]:
        """The factors of a product. Any other kernel is its own single factor."""
        return (self,)

    @property
    def parameters(self) -> dict[str, Array]:
        """The parameters by name: `"tau"`, or `"1.tau"` for term or factor 1."""
        return {slot.name: slot.value for slot in self.slots()}

    def with_parameters(self, values: Mapping[str, DataLike]) -> Self:
        """A copy with some of `parameters` changed, such as `{"1.tau": 2.0}`."""
        if unknown := values.keys() - self.parameters.keys():
            raise ValueError(f"The kernel lacks {sorted(unknown)}. It has {list(self.parameters)}.")
        kernel = self.with_values({name: read_numbers(v, name) for name, v in values.items()})
        kernel.check_parameters()
        return kernel

    @boundary
    def gram(self, x: DataLike, x2: DataLike | None = None) -> Array:
        """The matrix of k(x[i], x2[j]).

        Args:
            x: n points, with shape (n,) or (n, d).
            x2: m more points. By default, `x` again.

        Returns:
            An array of shape (n, m).
        """
        s, schema = read_points(x)
        t = s if x2 is None else read_points(x2, schema)[0]
        kernel = self.bound(schema)
        require_memory(2 * s.shape[1] * t.shape[1], "This Gram matrix", "Compute it in blocks.")
        valid = kernel.check_points(s) * kernel.check_points(t)
        return _checked_covariance(kernel, s[:, :, None], t[:, None, :], valid)

    @boundary
    def diag(self, x: DataLike) -> Array:
        """The variances k(x[i], x[i]) at n points, with shape (n,)."""
        s, schema = read_points(x)
        kernel = self.bound(schema)
        n = s.shape[1]
        padded = pad(s, size_class(n) if n else 0)
        return host(_checked_covariance(kernel, padded, padded, kernel.check_points(s)))[:n]

    @property
    def count(self) -> int:
        """How many simple kernels it is made of."""
        return 1

    # The formula.

    @abc.abstractmethod
    def covariance(self, s: Array, t: Array) -> Array:
        """k(s, t) for points of shapes (d, ...) that broadcast. It must be traceable."""

    @property
    @abc.abstractmethod
    def is_stationary(self) -> bool:
        """Whether k(s, t) depends only on s − t."""

    def kinks(self) -> list[Array]:
        """The values of x at which k has a kink away from its diagonal."""
        return []

    # The state-space form, which makes a kernel O(n) on one column.

    @property
    def states(self) -> float:
        """The size of the state. It is infinite if there is no state-space form."""
        return math.inf

    def stationary_blocks(self) -> list[markov.Block]:
        """The state-space form of a stationary kernel: see `markov.Block`."""
        raise NotImplementedError(f"{type(self).__name__} has no stationary state-space form.")

    def blocks(self, integral: bool = False) -> list[markov.Block]:
        """The state-space form. With `integral`, the last state of each block is ∫ f."""
        blocks = self.stationary_blocks()
        return [with_integral(block) for block in blocks] if integral else blocks

    # Meeting the data.

    @abc.abstractmethod
    def bound(self, schema: Schema) -> Self:
        """The kernel checked against the columns of x, with their names turned into positions."""

    def check_points(self, x: Array) -> Validity:
        """Refuse points of shape (d, n) at which the process does not exist."""
        return 1.0

    @abc.abstractmethod
    def check_derivative(self, orders: tuple[int, ...], x: Array) -> Validity:
        """Refuse a derivative that the process lacks. `x` is the data, for a typical point."""

    # A term and the flat trend.

    @property
    def null_degree(self) -> int:
        """The degree of the polynomials in its column that this term does not penalise, or −1."""
        return -1

    def null_space(self) -> list[Monomial]:
        """Those polynomials' monomials. An automatic trend holds them."""
        return []

    def polynomial_span(self, columns: int) -> list[Monomial] | None:
        """If the process is only a polynomial, its monomials. A flat trend would swallow it."""
        return None

    @property
    def shift_degree(self) -> float:
        """The least degree of trend with which adding a constant to x changes nothing."""
        return -1 if self.is_stationary else math.inf

    def anchored(self, origin: Array, trend: Collection[Monomial]) -> Self:
        """The kernel started at `origin`, if the trend makes its starting place immaterial."""
        return self

    def noise_floor(self, x: Array, spacing: Array) -> Array | None:
        """The variance to give each exact row, for a process that is zero at some points."""
        return None

    # Special forms, for which there are shortcuts or further questions.

    absorbs_correlated_noise: ClassVar[bool] = False
    """Whether this term is itself the usual model of correlated noise."""

    def as_wiener(self) -> WienerForm | None:
        """This term as an integral of Brownian motion, if it is one."""
        return None

    def slope_changes(self) -> Knots | None:
        """Where this term's slope changes, if it is a broken line."""
        return None

    # Amplitudes.

    def amplitudes(self, free: Collection[str], path: Path = ()) -> list[str]:
        """Some `free` parameters that, times c, multiply the kernel by c²; if there are any."""
        slots = self.slots(path)
        return [slot.name for slot in slots if slot.role is Role.AMPLITUDE and slot.name in free]

    def spare_amplitudes(self, free: Collection[str], path: Path = ()) -> dict[str, list[str]]:
        """Each amplitude that a product does not need, with the free ones that do its job."""
        return {}

    # Text and files.

    def outline(self) -> str:
        """The kernel's form without its values, for a summary."""
        return type(self).__name__

    @property
    def holds_code(self) -> bool:
        """Whether it calls a function of the user's, which a file cannot hold."""
        return False

    @abc.abstractmethod
    def saved_fields(self) -> dict[str, object]:
        """What a file holds of it. The keys are part of the file format."""

    @classmethod
    def from_saved(cls, fields: dict[str, object], functions: Iterator[KernelFunction]) -> Self:
        """The inverse of `saved_fields`. One that `holds_code` takes the next of `functions`."""
        return cls(**fields)


def _as_kernel(other: object) -> Kernel:
    if not isinstance(other, Kernel):
        raise TypeError(
            f"Kernels combine only with kernels, but got {quoted(other)}. To scale a kernel, set "
            "its tau. To make one, call its class: Matern32()."
        )
    return other


@jax.jit
def _checked_covariance(kernel: Kernel, s: Array, t: Array, valid: Validity) -> jax.Array:
    is_finite = jnp.isfinite(s).all(0) & jnp.isfinite(t).all(0)
    return jnp.where(is_finite, kernel.covariance(s, t), jnp.nan) * (valid * kernel.validity())


class Composite(Kernel):
    """Kernels joined by one operator. `kernel[i]` is part i."""

    parts: Sequence[Kernel]

    def __post_init__(self) -> None:
        """The parts have checked their own parameters."""
        limits.KERNELS.check(self.count)

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    def __getitem__(self, index: int) -> Kernel:
        return self.parts[index]

    def _placed(self, path: Path) -> list[tuple[Kernel, Path]]:
        """Each part with its own path."""
        return [(part, (*path, i)) for i, part in enumerate(self.parts)]

    def slots(self, path: Path = ()) -> list[Slot]:
        return [slot for part, place in self._placed(path) for slot in part.slots(place)]

    def with_values(self, values: Values, path: Path = ()) -> Self:
        parts = [part.with_values(values, place) for part, place in self._placed(path)]
        return replace(self, parts=tuple(parts))

    @property
    def is_stationary(self) -> bool:
        return all(part.is_stationary for part in self.parts)

    def kinks(self) -> list[Array]:
        return [kink for part in self.parts for kink in part.kinks()]

    def bound(self, schema: Schema) -> Self:
        return replace(self, parts=tuple(part.bound(schema) for part in self.parts))

    def check_points(self, x: Array) -> Validity:
        return math.prod(part.check_points(x) for part in self.parts)

    def check_derivative(self, orders: tuple[int, ...], x: Array) -> Validity:
        return math.prod(part.check_derivative(orders, x) for part in self.parts)

    def spare_amplitudes(self, free: Collection[str], path: Path = ()) -> dict[str, list[str]]:
        spare: dict[str, list[str]] = {}
        for part, place in self._placed(path):
            spare |= part.spare_amplitudes(free, place)
        return spare

    @property
    def holds_code(self) -> bool:
        return any(part.holds_code for part in self.parts)

    def saved_fields(self) -> dict[str, object]:
        return {"parts": self.parts}


class Sum(Composite):
    """The kernel of a sum of independent processes. `a + b` makes one."""

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def outline(self) -> str:
        return " + ".join(part.outline() for part in self.parts)

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return tuple(self.parts)

    def covariance(self, s: Array, t: Array) -> Array:
        return functools.reduce(operator.add, (part.covariance(s, t) for part in self.parts))

    @property
    def states(self) -> float:
        return sum(part.states for part in self.parts)

    def stationary_blocks(self) -> list[markov.Block]:
        return [block for part in self.parts for block in part.stationary_blocks()]

    def anchored(self, origin: Array, trend: Collection[Monomial]) -> Self:
        return replace(self, parts=tuple(part.anchored(origin, trend) for part in self.parts))

    def amplitudes(self, free: Collection[str], path: Path = ()) -> list[str]:
        # Every term must scale.
        by_term = [part.amplitudes(free, place) for part, place in self._placed(path)]
        return list(itertools.chain(*by_term)) if all(by_term) else []


class Product(Composite):
    """The product of kernels. `a * b` makes one."""

    def _joined(self, show: Callable[[Kernel], str]) -> str:
        shown = (f"({show(part)})" if isinstance(part, Sum) else show(part) for part in self.parts)
        return " * ".join(shown)

    def __repr__(self) -> str:
        return self._joined(repr)

    def outline(self) -> str:
        return self._joined(lambda part: part.outline())

    @property
    def factors(self) -> tuple[Kernel, ...]:
        return tuple(self.parts)

    def covariance(self, s: Array, t: Array) -> Array:
        return functools.reduce(operator.mul, (part.covariance(s, t) for part in self.parts))

    @property
    def states(self) -> float:
        return math.prod(part.states for part in self.parts) if self.is_stationary else math.inf

    def stationary_blocks(self) -> list[markov.Block]:
        choices = itertools.product(*(part.stationary_blocks() for part in self.parts))
        return [functools.reduce(markov.product, choice) for choice in choices]

    def amplitudes(self, free: Collection[str], path: Path = ()) -> list[str]:
        # One factor is enough. A sum leads, because its terms need their own amplitudes anyway.
        by_factor = [part.amplitudes(free, place) for part, place in self._placed(path)]
        return max(by_factor, key=len)

    def spare_amplitudes(self, free: Collection[str], path: Path = ()) -> dict[str, list[str]]:
        leading = self.amplitudes(free, path)
        own = {
            slot.name: leading
            for part, place in self._placed(path)
            if leading and not isinstance(part, Composite)
            for slot in part.slots(place)
            if slot.role is Role.AMPLITUDE and slot.name not in leading
        }
        return own | super().spare_amplitudes(free, path)
