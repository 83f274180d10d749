"""From records of today's format to posteriors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from gpjx.core.pytree import replace
from gpjx.core.types import Array
from gpjx.distributions.multivariate import MultivariateT
from gpjx.fitting.gamma import GammaGrid
from gpjx.fitting.result import FitResult
from gpjx.gp import GP
from gpjx.kernels.base import Kernel, KernelFunction
from gpjx.model.build import Problem, build
from gpjx.model.data import Data
from gpjx.model.least_squares import Design, regression_trend
from gpjx.model.specification import MeanFunction
from gpjx.posterior.gaussian import GaussianCurve
from gpjx.posterior.linear import LinearPosterior
from gpjx.posterior.marginal import over_grid
from gpjx.posterior.posterior import Posterior
from gpjx.posterior.sequence import Failure
from gpjx.solvers.system import Rows
from gpjx.storage import records
from gpjx.storage.indexes import read_labels
from gpjx.storage.write import KERNEL_TYPES, fingerprint
from gpjx.tables.schema import Field, Schema

Saved: TypeAlias = "Posterior | LinearPosterior | list[Saved]"
"""What a file holds. A series that failed is a `Failure`, in a posterior's place."""

KINDS = {name: kind for kind, name in records.KIND_NAMES.items()}
SAME_FUNCTION = 1e-9
SAME_NEAR_ZERO = 1e-12
"""A function's values may differ between machines by these shares of each and of the largest."""


class Supplied(NamedTuple):
    """The user's own functions, which a file cannot hold."""

    kernels: Sequence[KernelFunction]
    means: Sequence[MeanFunction | None]

    def candidates(self) -> Iterator["Supplied"]:
        """Each choice of a mean, and of where one posterior's kernel functions begin."""
        for start in range(len(self.kernels) or 1):
            for mean in self.means or [None]:
                yield Supplied(self.kernels[start:], [mean])


class MissingFunctionError(Exception):
    """The file is sound, but was saved with a function that is not among those supplied."""


def read_posterior(record: records.PosteriorRecord, supplied: Supplied) -> Saved:
    if record["kind"] == "list":
        return [read_posterior(item, supplied) for item in record["items"]]
    if record["kind"] == "failure":
        return cast(Posterior, Failure(record["message"]))
    if record["kind"] == "linear":
        return _read_linear(record)
    return _read_gp(record, supplied)


def _read_gp(record: records.GPRecord, supplied: Supplied) -> Posterior:
    model, problem = _with_own_functions(record, supplied)
    evidence = record["log_marginal_likelihood"]
    if record["grid"] is not None:
        return over_grid(model, problem, _read_grid(record["grid"]), evidence)
    result = _read_fit(record["fit_result"]) if record["fit_result"] else None
    return Posterior(model, evidence, result, GaussianCurve.of(problem))


def _with_own_functions(record: records.GPRecord, supplied: Supplied) -> tuple[GP, Problem]:
    """The posteriors of a list may have different functions. Each knows its own by their values."""
    data = _read_data(record)
    errors = []
    for candidate in supplied.candidates():
        try:
            model = _read_model(record["model"], candidate)
            problem = build(replace(model, solver=record["solver"]), data)
            _check_functions(problem, record["fingerprint"])
        except Exception as error:  # Another posterior's function may raise anything.
            errors.append(error)
        else:
            return model, problem
    raise errors[0]


def _check_functions(problem: Problem, saved: Array | None) -> None:
    now = fingerprint(problem)
    if saved is None or now is None:
        return
    if not np.allclose(now, saved, SAME_FUNCTION, SAME_NEAR_ZERO * np.abs(saved).max()):
        raise MissingFunctionError(
            "functions that give other values than those passed. Pass the same ones"
        )


def _read_model(record: records.ModelRecord, supplied: Supplied) -> GP:
    saved_mean = record["mean"]
    (mean,) = supplied.means
    if isinstance(saved_mean, str) and not callable(mean):
        raise MissingFunctionError("a mean function. Pass it again: load(path, mean=f)")
    return GP(
        _read_kernel(record["kernel"], _each_in_turn(supplied.kernels)),
        sigma=record["sigma"],
        mean=mean if isinstance(saved_mean, str) else saved_mean,
        trend=record["trend"],
        solver=record["solver"],
    )


def _each_in_turn(functions: Sequence[KernelFunction]) -> Iterator[KernelFunction]:
    yield from functions
    raise MissingFunctionError(
        "a Custom kernel. Pass its function again: load(path, functions=[f])"
    )


def _read_kernel(record: records.KernelRecord, functions: Iterator[KernelFunction]) -> Kernel:
    fields = dict(record)
    kind = KERNEL_TYPES[cast(str, fields.pop("type"))]
    if "parts" in fields:
        parts = cast(Sequence[records.KernelRecord], fields["parts"])
        fields["parts"] = tuple([_read_kernel(part, functions) for part in parts])
    return kind.from_saved(fields, functions)


def _read_data(record: records.GPRecord) -> Data:
    rows = record["rows"]
    return Data(
        rows=Rows(rows["x"], rows["y"], rows["weights"], rows["variances"], rows["covariates"]),
        valid=1.0,
        schema=_read_schema(record["x"]),
        covariate_schema=_read_schema(record["covariates"]) if record["covariates"] else None,
        name=record["name"],
        unit=record["unit"],
        labels=read_labels(record["index"]),
    )


def _read_schema(record: records.SchemaRecord) -> Schema:
    fields = [
        Field(
            name=field["name"],
            kind=KINDS[field["kind"]],
            offset=field["offset"],
            levels=tuple(field["levels"]),
            zone=field["zone"],
            unit=field["unit"],
        )
        for field in record["fields"]
    ]
    return Schema(record["what"], tuple(fields))


def _read_fit(record: records.FitRecord) -> FitResult:
    return FitResult(
        history=record["history"],
        prior_curvature=record["prior_curvature"],
        pinned=record["pinned"],
        converged=record["converged"],
        steps=record["steps"],
        message=record["message"],
        noise_at_zero=record["noise_at_zero"],
        free=tuple(record["free"]),
        at_limit=tuple(record["at_limit"]),
    )


def _read_grid(record: records.GridRecord) -> GammaGrid:
    return GammaGrid(
        gamma=record["gamma"],
        weights=record["weights"],
        scales=record["scales"],
        nodes=record["nodes"],
        node_weights=record["node_weights"],
        node_scales=record["node_scales"],
    )


def _read_linear(record: records.LinearRecord) -> LinearPosterior:
    saved = record["design"]
    design = Design(
        triangle=saved["triangle"],
        trend=regression_trend(saved["baseline"], saved["intercept"]),
        count=saved["count"],
        missing=saved["missing"],
        log_weights=saved["log_weights"],
        schema=_read_schema(saved["schema"]),
        name=saved["name"],
    )
    coefficients = MultivariateT.from_root(record["loc"], record["root"], float(record["df"]))
    return LinearPosterior(coefficients, record["s"], design)
