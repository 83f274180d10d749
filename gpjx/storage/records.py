"""The file format: every record that a file may hold, and every key that it has.

No key is taken from the name of an attribute. A change here needs a new `VERSION`, and a step
in `upgrade.py`.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

from gpjx.core.types import Array, Scalar
from gpjx.tables.column import Kind

FORMAT = "gpjx"
VERSION = 3

KIND_NAMES = {
    Kind.NUMBER: "numbers",
    Kind.DATE: "dates without a time zone",
    Kind.INSTANT: "dates with a time zone",
    Kind.DURATION: "durations",
    Kind.CATEGORY: "categories",
}
A_FUNCTION = "function"
"""What stands for a mean that is a function."""

KernelRecord: TypeAlias = dict[str, object]
"""The `type`, which is the class's public name, and the kernel's `saved_fields`."""
Label: TypeAlias = str | int | float | None


class FieldRecord(TypedDict):
    name: str | None
    kind: str
    offset: int
    levels: Sequence[str | None]
    zone: str
    unit: str | None


class SchemaRecord(TypedDict):
    what: str
    fields: Sequence[FieldRecord]


class LevelRecord(TypedDict):
    """One level of a pandas index. Its optional keys say how to read `values`."""

    name: Label
    values: "Array | Sequence[Label] | Sequence[LevelRecord]"
    categories: NotRequired["LevelRecord"]
    ordered: NotRequired[bool]
    closed: NotRequired[str]
    period: NotRequired[str]
    zone: NotRequired[str]
    dates: NotRequired[bool]
    nullable: NotRequired[str]


class RowsRecord(TypedDict):
    x: Array
    y: Array
    weights: Array | None
    variances: Array | None
    covariates: Array | None


class FitRecord(TypedDict):
    history: Array
    prior_curvature: Array | None
    pinned: Array | None
    converged: bool
    steps: int
    message: str
    noise_at_zero: bool
    free: Sequence[str]
    at_limit: Sequence[str]


class GridRecord(TypedDict):
    gamma: Array
    weights: Array
    scales: Array
    nodes: Array
    node_weights: Array
    node_scales: Array


class ModelRecord(TypedDict):
    kernel: KernelRecord
    sigma: Scalar
    mean: Scalar | str | None
    trend: str | None
    solver: str


class GPRecord(TypedDict):
    kind: Literal["gp"]
    model: ModelRecord
    solver: str
    """The one that ran."""
    rows: RowsRecord
    x: SchemaRecord
    covariates: SchemaRecord | None
    name: str
    unit: str | None
    index: Sequence[LevelRecord] | None
    log_marginal_likelihood: Scalar
    fit_result: FitRecord | None
    grid: GridRecord | None
    """It is there if γ was integrated over."""
    fingerprint: Array | None
    """Some values of the user's own functions, by which `load` knows them again."""


class DesignRecord(TypedDict):
    triangle: Array
    baseline: Array
    count: Scalar
    missing: Scalar
    log_weights: Scalar
    intercept: bool
    schema: SchemaRecord
    name: str


class LinearRecord(TypedDict):
    kind: Literal["linear"]
    design: DesignRecord
    loc: Array
    root: Array
    df: float
    s: Scalar


class FailureRecord(TypedDict):
    kind: Literal["failure"]
    message: str


class ListRecord(TypedDict):
    kind: Literal["list"]
    items: "Sequence[PosteriorRecord]"


PosteriorRecord: TypeAlias = GPRecord | LinearRecord | FailureRecord | ListRecord


class FileRecord(TypedDict):
    format: str
    version: int
    posterior: PosteriorRecord
