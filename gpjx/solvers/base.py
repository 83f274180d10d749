"""What a solver must do. Everything else in gpjx is written once, above these operations.

Throughout, V = K + noise is the covariance of the rows, Z = [H, y] are the flat columns and the
response, and g is the kernel's process. A solver knows nothing of the flat prior on H.
"""

import abc
import dataclasses
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar, dataclass_transform

from gpjx.core.sizes import size_class
from gpjx.core.types import Array, Scalar, Validity
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.solvers.system import Rows, System

Spread = TypeVar("Spread")


class Shape(NamedTuple):
    """The size of a problem, before any work is done on it."""

    kernel: Kernel
    columns: int
    rows: int

    @classmethod
    def of(cls, system: System) -> "Shape":
        return cls(system.kernel, len(system.rows.x), system.padded_length)


class Reduction(NamedTuple):
    """V, factorised."""

    logdet: Array
    """log|V|. It is NaN if V is singular."""
    triangle: Array
    """The upper triangle R with RᵀR = ZᵀV⁻¹Z."""
    factor: object
    """Any pytree that the solver wants back with its other operations."""


class Gradient(NamedTuple):
    """Derivatives in the parts of a system, each shaped like its part."""

    kernel: Kernel
    likelihood: Gaussian
    rows: Rows


class Solution(NamedTuple):
    """For k columns B, held as rows."""

    values: Array
    """V⁻¹B, with shape (k, n)."""
    diagonal: Array
    """The diagonal of V⁻¹."""
    triangle: Array
    """The upper triangle R with RᵀR = BᵀV⁻¹B."""


class Query(NamedTuple):
    """A derivative or an integral of the sum of some terms of g, at m points.

    Attributes:
        x: Shape (d, m).
        terms: Indexes into `system.process.terms`.
        orders: The order of the derivative in each column; for an integral, `(INTEGRAL,)`.
        lower: Only for integrals, which run from here to each x. No x is below it.
    """

    x: Array
    terms: tuple[int, ...]
    orders: tuple[int, ...]
    lower: Scalar | None = None


class Joint(Protocol):
    """A zero-mean Gaussian over the m points of a query."""

    def covariance(self) -> Array:
        """Shape (m, m)."""

    def sample(self, key: Array, count: int) -> Array:
        """Shape (count, m)."""


class Projection(NamedTuple, Generic[Spread]):
    """What the rows say of a query, whose covariance with them is k."""

    triangle: Array
    """As in `Reduction`."""
    means: Array
    """kᵀV⁻¹Z, with one row for each column of Z and one column for each point."""
    spread: Spread
    """The query's variances given the rows and β, or its `Joint`."""


@dataclass_transform(frozen_default=True)
class Solver(abc.ABC):
    """One way to factorise V. A subclass is a frozen dataclass of its options, and holds no data.

    `reduce`, `score` and `solve` run under `jit`, on a padded system. `project`,
    `project_jointly` and `integrate` get an unpadded one, which may be traced, and do their own
    padding and compiling. The other methods have defaults that are right, if not the fastest.

    V is `system.process.covariance` among the present rows, plus the diagonal
    `system.noise(system.rows)`. Z is `system.columns(system.rows)`.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)  # Compiled code is shared by equal solvers.

    name: ClassVar[str]
    """What `GP(solver=)`, summaries and files call it."""

    @abc.abstractmethod
    def cost(self, shape: Shape) -> float:
        """The time to factorise, in steps of a small Kalman filter; infinite if it cannot.

        `solver="auto"` takes the cheapest.
        """

    @abc.abstractmethod
    def reduce(self, system: System) -> Reduction:
        """Factorise V: give log|V|, the upper triangle R with RᵀR = ZᵀV⁻¹Z, and any factor."""

    @abc.abstractmethod
    def score(self, system: System, reduction: Reduction, T: Array) -> Gradient:
        """The gradient of −½ [log|V| + tr(TᵀZᵀV⁻¹ZT)], for a constant square matrix T."""

    @abc.abstractmethod
    def solve(self, system: System, kept: Reduction | None, columns: Array) -> Solution:
        """For columns B of shape (k, n), give V⁻¹B, the diagonal of V⁻¹, and R for BᵀV⁻¹B.

        B is zero in absent rows.
        Here and below, `kept` is this system's reduction if `keeps_factor`, and otherwise None.
        """

    @abc.abstractmethod
    def project(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        """For a derivative at m points, whose covariance with the rows is k: R, means, variances.

        The means are kᵀV⁻¹Z, with shape (columns of Z, m). The variances are the query's own less
        the diagonal of kᵀV⁻¹k.
        """

    @abc.abstractmethod
    def project_jointly(
        self, system: System, kept: Reduction | None, query: Query
    ) -> Projection[Joint]:
        """`project`, with a `Joint` in place of the variances."""

    def integrate(self, system: System, kept: Reduction | None, query: Query) -> Projection[Array]:
        """`project` for the integrals from `query.lower` to each point, on one column."""
        raise ValueError(f"The {self.name} solver has no integrals. Use another solver.")

    # Checks.

    def memory(self, shape: Shape) -> int:
        """The floats that it needs, if that is far more than the rows themselves."""
        return 0

    def admit(self, shape: Shape) -> None:  # noqa: B027
        """Raise, before any allocation, if it cannot take such a problem."""

    def check(self, system: System) -> Validity:
        """Refuse parameters at which it would lose its accuracy."""
        return 1.0

    def signal_limit(self, rows: int) -> float:
        """The largest τ/σ at which it can factorise, which a fit does not go beyond."""
        return float("inf")

    # Preparation.

    needs_padding: ClassVar[bool] = False
    """Whether it runs only at a `padded_length`. If not, padding merely saves compilations."""

    def padded_length(self, rows: int) -> int:
        return size_class(rows)

    def warm_up(self, system: System) -> None:  # noqa: B027
        """Compile what a prediction will need. A fit calls it while the objective compiles."""

    # How best to use it.

    keeps_factor: ClassVar[bool] = False
    """Whether its factor is so costly that a posterior should hold it, and a fit work on one."""
    cheap_rows: ClassVar[int] = 20_000
    """Up to this many rows an evaluation takes milliseconds, so a fit tries more starts."""
    window_rows: ClassVar[int] = 4096
    """The rows that a summary's checks can refit without a wait."""

    @property
    def uses_one_core(self) -> bool:
        """Whether threads should run several large problems side by side."""
        return False
