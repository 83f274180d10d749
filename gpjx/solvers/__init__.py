"""Two Cholesky solvers with one interface. A Kalman filter's scaled innovations are L⁻¹Z."""

from typing import Any, Protocol

from gpjx.arrays import Array
from gpjx.solvers import dense, statespace
from gpjx.system import Query, Reduction, Rows, System


class Joint(Protocol):
    """A zero-mean Gaussian over the points of a query."""

    def covariance(self) -> Array: ...

    def sample(self, key: Array, count: int) -> Array: ...


class Solver(Protocol):
    """`reduce`, `score` and `solve` are traceable, and take a padded system."""

    def reduce(self, system: System) -> Reduction:
        """Factorise V."""

    def score(self, system: System, reduction: Reduction, T: Array) -> tuple[Any, Array, Rows]:
        """The gradient of −½ [log|V| + tr(TᵀZᵀV⁻¹ZT)] in the kernel, σ and the rows."""

    def solve(self, system: System, reduction: Reduction) -> tuple[Array, Array]:
        """V⁻¹Z, shape (k, n), and the diagonal of V⁻¹."""

    def project(
        self, system: System, reduction: Any, query: Query, joint: bool
    ) -> tuple[Array, Array, Any]:
        """R; k*ᵀV⁻¹Z, shape (k, m); and the variances given β, or their `Joint`.

        Only the dense solver reads `reduction`.
        """


SOLVERS: dict[str, Solver] = {"dense": dense, "statespace": statespace}
