"""From posteriors to their records."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gpjx import kernels
from gpjx.core.arrays import host, is_traced
from gpjx.core.types import Array
from gpjx.fitting.gamma import GammaGrid
from gpjx.fitting.result import FitResult
from gpjx.kernels.base import Kernel
from gpjx.model.build import Problem
from gpjx.model.specification import known_mean
from gpjx.posterior.linear import LinearPosterior
from gpjx.posterior.marginal import MarginalPosterior
from gpjx.posterior.posterior import Posterior
from gpjx.posterior.sequence import Failure, PosteriorSequence
from gpjx.storage import records
from gpjx.storage.indexes import labels_record
from gpjx.tables.schema import Schema

KERNEL_TYPES: dict[str, type[Kernel]] = {
    name: getattr(kernels, name) for name in kernels.__all__ if name[0].isupper()
}
"""The kernels that a file may name. Exporting one from `gpjx.kernels` adds it."""


def posterior_record(posterior: object) -> records.PosteriorRecord:
    if isinstance(posterior, PosteriorSequence | list | tuple):
        return records.ListRecord(kind="list", items=[*map(posterior_record, posterior)])
    if isinstance(posterior, Failure):
        return records.FailureRecord(kind="failure", message=str(posterior))
    if isinstance(posterior, LinearPosterior) and not is_traced(posterior):
        return _linear_record(host(posterior))
    if isinstance(posterior, Posterior) and not is_traced(posterior):
        return _gp_record(host(posterior))
    raise TypeError(
        f"save needs a concrete posterior first and then a path, but got "
        f"{type(posterior).__name__}."
    )


def fingerprint(problem: Problem) -> Array | None:
    """The kernel and the mean at a few of the rows, if either calls a function of the user's."""
    system = problem.system
    if not (system.kernel.holds_code or callable(problem.mean)):
        return None
    n = system.length
    x = system.rows.x[:, np.array([0, 1, 2, n // 4, n // 2, n - 1]) % n]
    gram = host(system.process.covariance(x[:, :, None], x[:, None]))
    return np.append(gram, known_mean(problem.mean, x))


def _gp_record(posterior: Posterior) -> records.GPRecord:
    data = posterior.curve.problem.data
    is_marginal = isinstance(posterior, MarginalPosterior)
    return records.GPRecord(
        kind="gp",
        model=_model_record(posterior),
        solver=posterior.solver,
        rows=records.RowsRecord(
            x=data.rows.x,
            y=data.rows.y,
            weights=data.rows.weights,
            variances=data.rows.variances,
            covariates=data.rows.covariates,
        ),
        x=_schema_record(data.schema),
        covariates=_schema_record(data.covariate_schema) if data.covariate_schema else None,
        name=data.name,
        unit=data.unit,
        index=labels_record(data.labels),
        log_marginal_likelihood=posterior.log_marginal_likelihood,
        fit_result=_fit_record(posterior.fit_result) if posterior.fit_result else None,
        grid=_grid_record(cast(MarginalPosterior, posterior).grid) if is_marginal else None,
        fingerprint=fingerprint(posterior.curve.problem),
    )


def _model_record(posterior: Posterior) -> records.ModelRecord:
    model = posterior.model
    if not isinstance(model.solver, str):
        raise TypeError(f"Only gpjx's own solvers can be saved, but got {model.solver!r}.")
    return records.ModelRecord(
        kernel=_kernel_record(posterior.kernel),
        sigma=posterior.sigma,
        mean=records.A_FUNCTION if callable(model.mean) else model.mean,
        trend=model.trend,
        solver=model.solver,
    )


def _kernel_record(kernel: Kernel) -> records.KernelRecord:
    name = type(kernel).__name__
    if KERNEL_TYPES.get(name) is not type(kernel):
        raise TypeError(
            f"Only gpjx's own kernels can be saved, but got {name}. Use kernels.Custom."
        )
    record = {"type": name, **kernel.saved_fields()}
    if "parts" in record:
        record["parts"] = [_kernel_record(part) for part in cast(Sequence[Kernel], record["parts"])]
    return record


def _schema_record(schema: Schema) -> records.SchemaRecord:
    fields = [
        records.FieldRecord(
            name=field.name,
            kind=records.KIND_NAMES[field.kind],
            offset=field.offset,
            levels=field.levels,
            zone=field.zone,
            unit=field.unit,
        )
        for field in schema.fields
    ]
    return records.SchemaRecord(what=schema.what, fields=fields)


def _fit_record(result: FitResult) -> records.FitRecord:
    return records.FitRecord(
        history=result.history,
        prior_curvature=result.prior_curvature,
        pinned=result.pinned,
        converged=result.converged,
        steps=result.steps,
        message=result.message,
        noise_at_zero=result.noise_at_zero,
        free=result.free,
        at_limit=result.at_limit,
    )


def _grid_record(grid: GammaGrid) -> records.GridRecord:
    return records.GridRecord(
        gamma=grid.gamma,
        weights=grid.weights,
        scales=grid.scales,
        nodes=grid.nodes,
        node_weights=grid.node_weights,
        node_scales=grid.node_scales,
    )


def _linear_record(posterior: LinearPosterior) -> records.LinearRecord:
    design = posterior.design
    return records.LinearRecord(
        kind="linear",
        design=records.DesignRecord(
            triangle=design.triangle,
            baseline=design.trend.baseline,
            count=design.count,
            missing=design.missing,
            log_weights=design.log_weights,
            intercept=design.trend.has_constant,
            schema=_schema_record(design.schema),
            name=design.name,
        ),
        loc=posterior.coefficients.loc,
        root=posterior.coefficients.root,
        df=posterior.coefficients.df,
        s=posterior.residual_std,
    )
