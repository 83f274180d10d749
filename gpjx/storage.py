"""Save and load posteriors. docs/saving.md describes the format.

A file holds the data and the parameters, never a solver's working state, so that the solvers
are free to change.
"""

import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpjx import inputs, kernels, labels, records
from gpjx.arrays import boundary, host, is_traced
from gpjx.data import Data, known_mean
from gpjx.distributions import MultivariateT
from gpjx.fitting import FitResult
from gpjx.gp import DEGREES, GP
from gpjx.kernels.base import Composite
from gpjx.linear import Design, LinearPosterior
from gpjx.many import Failure, Fits
from gpjx.marginal import Grid, MarginalPosterior
from gpjx.posterior import Posterior, Solved
from gpjx.system import Rows

VERSION = 2
KERNELS = {name: getattr(kernels, name) for name in kernels.__all__ if name[0].isupper()}


# Each key of a file's record, and the attribute that it holds.
KERNEL_KEYS = {
    "tau": "tau",
    "lengthscale": "lengthscale",
    "alpha": "alpha",
    "period": "period",
    "quality": "quality",
    "arguments": "arguments",
    "columns": "columns",
    "order": "order",
    "harmonics": "harmonics",
    "knots": "knots",
    "dated": "_dated",
    "names": "_names",
}


def _fit_record(result: FitResult) -> dict[str, Any]:
    return {
        "history": result.history,
        "prior_curvature": result.prior_curvature,
        "_pinned": result._pinned,
        "converged": result.converged,
        "steps": result.steps,
        "message": result.message,
        "noise_at_zero": result.noise_at_zero,
        "free": result.free,
        "at_limit": result.at_limit,
    }


def _schema_record(schema: inputs.Schema | None) -> Any:
    if schema is None:
        return None
    fields = [
        {"name": f.name, "kind": f.kind, "offset": f.offset, "levels": f.levels, "zone": f.zone}
        for f in schema.fields
    ]
    return {"what": schema.what, "fields": fields}


def _schema(record: Any) -> Any:
    return record and inputs.Schema(
        record["what"], tuple(inputs.Field(**f) for f in record["fields"])
    )


def _kernel_record(kernel: kernels.Kernel) -> dict[str, Any]:
    name = type(kernel).__name__
    if KERNELS.get(name) is not type(kernel):
        raise TypeError(
            f"Only gpjx's own kernels can be saved, but got {name}. Use kernels.Custom."
        )
    if isinstance(kernel, Composite):
        return {"type": name, "parts": list(map(_kernel_record, kernel.parts))}
    written = {
        key: attribute for key, attribute in KERNEL_KEYS.items() if hasattr(kernel, attribute)
    }
    return {"type": name, **{key: getattr(kernel, attribute) for key, attribute in written.items()}}


def _kernel(record: dict[str, Any], functions: Iterator[Callable[..., Any]]) -> kernels.Kernel:
    fields = dict(record)
    kind = KERNELS[fields.pop("type")]
    private = {"_" + k: fields.pop(k) for k in ("dated", "names") if k in fields}
    if "parts" in fields:
        return kind(tuple(_kernel(part, functions) for part in fields["parts"]))
    if kind is kernels.Custom:
        if (function := next(functions, None)) is None:
            raise _Supply("a Custom kernel. Pass its function again: load(path, functions=[f])")
        return kind(function, **fields.pop("arguments"), **fields)
    return kind(**fields)._replace(**private)


class _Supply(Exception):
    """The file is sound, but needs a function that was not given, or was given wrongly."""


def _fingerprint(posterior: Posterior) -> np.ndarray | None:
    """Some values of the user's own functions, by which `load` knows them again."""
    system, mean = posterior._system, host(posterior._data.mean)
    if not callable(mean) and not any(
        isinstance(k, kernels.Custom) for _, k in system.kernel._leaves()
    ):
        return None
    n = system.rows.x.shape[1]
    x = system.rows.x[:, np.array([0, 1, 2, n // 4, n // 2, n - 1]) % n]
    return np.append(host(system.process._k(x[:, :, None], x[:, None])), known_mean(mean, x))


def _record(posterior: Any) -> dict[str, Any]:
    if isinstance(posterior, Fits | list | tuple):
        return {"kind": "list", "items": list(map(_record, posterior))}
    if isinstance(posterior, Failure):
        return {"kind": "failure", "message": str(posterior)}
    if is_traced(posterior) or not isinstance(posterior, Posterior | LinearPosterior):
        raise TypeError(
            f"save needs a concrete posterior first and then a path, but got "
            f"{type(posterior).__name__}."
        )
    posterior = host(posterior)
    if isinstance(posterior, LinearPosterior):
        design, t = posterior._design, posterior.coefficients
        fields = {
            "triangle": design.triangle,
            "level": design.level,
            "count": design.count,
            "missing": design.missing,
            "log_weights": design.log_weights,
            "intercept": design.intercept,
            "schema": _schema_record(design.schema),
            "name": design.name,
        }
        return {
            "kind": "linear",
            "design": fields,
            "loc": t.loc,
            "root": t._root,
            "df": t.df,
            "s": posterior.residual_std,
        }
    data, system = posterior._data, posterior._system
    record = {
        "kind": "gp",
        "kernel": _kernel_record(posterior.kernel),
        "sigma": posterior.sigma,
        "mean": "function" if callable(data.mean) else data.mean,
        "trend": list(DEGREES)[system.degree + 1],
        "solver": system.solver,
        "rows": {
            "x": data.rows.x,
            "y": data.rows.y,
            "weights": data.rows.weights,
            "variances": data.rows.variances,
            "covariates": data.rows.covariates,
        },
        "x": _schema_record(data.schema),
        "covariates": _schema_record(data.covariate_schema),
        "name": data.name,
        "index": data.index.records(),
        "log_marginal_likelihood": posterior.log_marginal_likelihood,
        "fit_result": posterior.fit_result and _fit_record(posterior.fit_result),
        "fingerprint": _fingerprint(posterior),
    }
    if isinstance(posterior, MarginalPosterior):
        record.update(
            kind="marginal",
            gamma=posterior.gamma,
            weights=posterior.gamma_weights,
            grid={
                "scales": posterior._grid.scales,
                "nodes": posterior._grid.nodes,
                "node_scales": posterior._grid.node_scales,
                "node_weights": posterior._grid.node_weights,
            },
        )
    return record


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held the index as one array of labels."""
    if record["kind"] == "list":
        return {**record, "items": list(map(_from_version_1, record["items"]))}
    values = record.get("labels")
    return {**record, "index": None if values is None else [{"name": None, "values": values}]}


def _posterior(record: dict[str, Any], functions: Sequence[Callable[..., Any]], mean: Any) -> Any:
    if record["kind"] == "list":
        return [_posterior(item, functions, mean) for item in record["items"]]
    if record["kind"] == "failure":
        return Failure(record["message"])
    if record["kind"] == "linear":
        design = Design(**{**record["design"], "schema": _schema(record["design"]["schema"])})
        return LinearPosterior(
            MultivariateT.from_root(record["loc"], record["root"], float(record["df"])),
            record["s"],
            design,
        )
    if not isinstance(record["mean"], str):
        mean = record["mean"]
    elif not callable(mean):
        raise _Supply("a mean function. Pass it again: load(path, mean=f)")
    kernel = _kernel(record["kernel"], iter(functions))
    gp = GP(
        kernel, sigma=record["sigma"], mean=mean, trend=record["trend"], solver=record["solver"]
    )
    index = labels.Index.from_records(record["index"])
    schemas = _schema(record["x"]), _schema(record["covariates"])
    data = Data(Rows(**record["rows"]), gp.mean, 1.0, *schemas, record["name"], index)
    system = gp._system(data)[1]
    head = (
        kernel,
        gp.sigma,
        record["log_marginal_likelihood"],
        record["fit_result"] and FitResult(**record["fit_result"]),
        data,
    )
    if record["kind"] == "marginal":
        posterior: Posterior = MarginalPosterior(
            *head, Solved(system, None), record["gamma"], record["weights"], Grid(**record["grid"])
        )
    else:
        posterior = Posterior(*head, Solved.of(system))
    if record["fingerprint"] is not None:
        saved, now = record["fingerprint"], _fingerprint(posterior)
        if not np.allclose(now, saved, rtol=1e-9, atol=1e-12 * np.abs(saved).max()):  # type: ignore[arg-type]
            raise _Supply("functions that give other values than those passed. Pass the same ones")
    return posterior


@boundary
def save(posterior: Any, path: str | os.PathLike[str]) -> None:
    """Write a posterior, or a sequence of them. The file appears whole or not at all."""
    data = records.dumps({"format": "gpjx", "version": VERSION, "posterior": _record(posterior)})
    path = Path(path).resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.gpjx-draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


@boundary
def load(
    path: str | os.PathLike[str], functions: Any = (), *, mean: Callable[..., Any] | None = None
) -> Any:
    """Read what `save` wrote. No code in the file can run.

    A file holds no functions. Pass those of `Custom` kernels as `functions`, in the kernel's
    order, and a mean function as `mean`.
    """
    data = Path(path).read_bytes()
    unreadable = f"{path} is not a whole gpjx file: it is truncated, damaged or of another kind."
    try:
        record = records.loads(data)
        name, version = record["format"], int(record["version"])
    except (
        zipfile.BadZipFile,
        ValueError,
        LookupError,
        EOFError,
        OSError,
        TypeError,
        NotImplementedError,
        RuntimeError,
    ):
        raise ValueError(unreadable) from None
    if name != "gpjx":
        raise ValueError(unreadable)
    if version > VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, but this gpjx reads up to "
            f"{VERSION}. Upgrade gpjx."
        )
    try:
        saved = _from_version_1(record["posterior"]) if version == 1 else record["posterior"]
        return _posterior(saved, [functions] if callable(functions) else functions, mean)
    except _Supply as need:
        raise ValueError(f"{path} was saved with {need}.") from None
    except KeyError:
        raise ValueError(unreadable) from None
