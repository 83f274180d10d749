"""The posteriors of many series, some of which may have failed."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, cast, overload

import numpy as np

from gpjx.core.optional import need
from gpjx.core.precision import boundary
from gpjx.fitting.fit import Fit
from gpjx.posterior.posterior import Posterior, at_optimum

if TYPE_CHECKING:
    import pandas as pd

    from gpjx.gp import GP

POSTERIOR_NAMES = {*dir(Posterior), *(field.name for field in dataclasses.fields(Posterior))}


class Failure(ValueError):
    """What stands in for the posterior of a series that could not be fitted.

    It is false, and using it as a posterior raises it.
    """

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> NoReturn:
        raise Failure(*self.args) if name in POSTERIOR_NAMES else AttributeError(name)


class PosteriorSequence(Sequence[Posterior]):
    """A `Posterior` for each series, or a `Failure` in its place. `GP.fit_many` returns one.

    Attributes:
        errors: The message of each failure, by its index.

    Example:
        fits = gpjx.GP().fit_many(xs, ys)
        forecasts = [fit.predict(10.0) for fit in fits if fit]
    """

    def __init__(self, model: "GP", fits: Sequence[Fit | str]) -> None:
        self._model = model
        self._fits = fits
        self.errors = {index: fit for index, fit in enumerate(fits) if isinstance(fit, str)}

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        return f"PosteriorSequence({len(self)} series, {len(self.errors)} failed)"

    @overload
    def __getitem__(self, index: int) -> Posterior: ...
    @overload
    def __getitem__(self, index: slice) -> list[Posterior]: ...
    @boundary
    def __getitem__(self, index: int | slice) -> Posterior | list[Posterior]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        fit = self._fits[index]
        if isinstance(fit, str):
            return cast(Posterior, Failure(f"Series {index % len(self)} failed: {fit}"))
        # Built on demand, so that thousands of dense factors are never held at once.
        return at_optimum(self._model, fit)

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame of each series' size, parameters, likelihood and status."""
        rows = [_row(fit) for fit in self._fits]
        fullest_first = sorted(rows, key=len, reverse=True)
        columns = list(dict.fromkeys(name for row in fullest_first for name in row))
        return need("pandas", "pandas").DataFrame(rows, columns=columns).rename_axis("series")


def _row(fit: Fit | str) -> dict[str, float | str]:
    if isinstance(fit, str):
        return {"converged": False, "status": "failed", "message": fit}
    values, log_likelihood, result = fit.optimum
    parameters = {
        f"{name}[{j}]" if np.ndim(value) else name: float(entry)
        for name, value in values.items()
        for j, entry in enumerate(np.ravel(value))
    }
    return {
        "n": int(fit.problem.system.count),
        **parameters,
        "log_marginal_likelihood": log_likelihood,
        "converged": result.converged,
        "status": "converged" if result.converged else "not converged",
        "message": result.message,
    }
