"""Bring the records of older formats up to date. Nothing else in gpjx knows of those formats."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from gpjx.storage.records import VERSION, PosteriorRecord

Old: TypeAlias = dict[str, object]


def _from_1(record: Old) -> Old:
    """Format 1 held an index as one array, and did not say which numbers ran to a limit."""
    if record["kind"] not in ("gp", "marginal"):
        return record
    labels = record.pop("labels")
    record["index"] = None if labels is None else [{"name": None, "values": labels}]
    if record["fit_result"] is not None:
        cast(Old, record["fit_result"])["_pinned"] = None
    return record


def _from_2(record: Old) -> Old:
    """Format 2 had no units and no record of the model, and a marginalised posterior was a kind."""
    if record["kind"] == "linear":
        _rename(record["design"], "level", "baseline")
        _add_units(cast(Old, record["design"])["schema"])
    if record["kind"] not in ("gp", "marginal"):
        return record
    _add_units(record["x"])
    _add_units(record["covariates"])
    # Its trend was never "auto", but the name of a polynomial in every column, as it stays.
    model = {key: record.pop(key) for key in ("kernel", "sigma", "mean", "trend")}
    record["model"] = {**model, "solver": "auto"}
    if record["fit_result"] is not None:
        _rename(record["fit_result"], "_pinned", "pinned")
    if record["kind"] == "marginal":
        cast(Old, record["grid"]).update(gamma=record.pop("gamma"), weights=record.pop("weights"))
    return {"grid": None, "unit": None, **record, "kind": "gp"}


def _add_units(schema: object) -> None:
    if schema is not None:
        for field in cast(dict[str, Sequence[Old]], schema)["fields"]:
            field["unit"] = None


def _rename(record: object, old: str, new: str) -> None:
    fields = cast(Old, record)
    fields[new] = fields.pop(old)


STEPS: dict[int, Callable[[Old], Old]] = {1: _from_1, 2: _from_2}
"""By version, the step that takes one posterior's record to the next version."""


def upgrade(record: object, version: int) -> PosteriorRecord:
    """A record of any released version in today's form. The old one is used up."""
    fields = cast(Old, record)
    if fields["kind"] == "list":
        items = cast(Sequence[object], fields["items"])
        return {"kind": "list", "items": [upgrade(item, version) for item in items]}
    for older in range(version, VERSION):
        fields = STEPS[older](fields)
    return cast(PosteriorRecord, fields)
