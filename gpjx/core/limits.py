"""The largest sizes that gpjx takes. docs/limits.md lists them, and a test keeps it true.

Each is well above real use, and below the size at which a call would seem to hang. Sizes that
only memory limits are refused by `memory.require_memory` instead.
"""

from typing import NamedTuple


class Limit(NamedTuple):
    what: str
    most: int
    remedy: str

    def check(self, count: float, where: str = "") -> None:
        """Refuse a count that is over the limit. `where` says what has that many."""
        if count > self.most:
            raise ValueError(
                f"gpjx takes at most {self.most:,} {self.what}, but {where or 'there'} "
                f"{'has' if where else 'are'} {count:,.0f}. {self.remedy}"
            )


INPUTS = Limit("input columns", 1000, "If x is transposed, pass x.T. Otherwise reduce them.")
LEVELS = Limit("levels of a category", 2000, "Drop it if it is an ID, or merge the rare levels.")
FLAT_COLUMNS = Limit("columns with a flat prior", 5000, "Use fewer covariates or a lower trend.")
KERNELS = Limit("kernels in a model", 100, "One kernel can read many columns.")
HARMONICS = Limit("harmonics", 200, "For a shape with more detail, use Periodic.")
STATES = Limit("states in the O(n) solver", 500, 'Use fewer harmonics, or solver="dense".')
DERIVATIVE = Limit("orders of derivative", 6, "Each order more triples the work.")
GAMMAS = Limit("values of gamma", 100_000, "A few hundred give the same answer.")
BAND_DRAWS = Limit("draws for a band", 10**7, "Ask for fewer, or for a lower level.")
DENSE_INTEGRALS = Limit("upper limits of a dense integral", 10_000, "Ask for fewer.")
