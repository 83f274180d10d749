"""Objects that have parameters, and the names by which a model refers to them."""

import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Protocol, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.checks import require_each
from gpjx.core.pytree import Pytree, replace, set_fields
from gpjx.core.types import Array, DataLike, Validity
from gpjx.parameters.extent import Columns, Extent, Range
from gpjx.parameters.parameter import Parameter, Role
from gpjx.tables.read import read_numbers

Path: TypeAlias = tuple[int, ...]
"""The indexes that lead to a kernel inside sums and products."""

Values: TypeAlias = Mapping[str, Array]
"""The values of some parameters, by their full names."""


class Tunable(Protocol):
    """The type of a parameter's field: it takes any number or duration, and holds an array."""

    def __get__(self, instance: object, owner: type) -> Array: ...
    def __set__(self, instance: object, value: DataLike) -> None: ...


def tunable(kind: Parameter) -> Tunable:
    """Declare a field of a `Parametric` as a parameter of that kind.

    Example:
        class RationalQuadratic(Radial):
            alpha: Tunable = tunable(Parameter(plausible=(0.5, 5.0)))
    """
    # The kind stands in for the value until `__post_init__`, which can so tell that none was given.
    default = dataclasses.MISSING if kind.default is None else kind
    return cast(Tunable, dataclasses.field(default=default, kw_only=True, metadata={"kind": kind}))


def full_name(path: Path, key: str) -> str:
    """The name in a model of the parameter `key` at `path`, such as "1.0.tau"."""
    return ".".join([*map(str, path), key]) if path else key


class Slot(NamedTuple):
    """One parameter in its place in a model."""

    name: str
    path: Path
    key: str
    """The name that its owner knows it by."""
    value: Array
    owner: "Parametric"

    @property
    def kind(self) -> Parameter:
        return self.owner.kind_of(self.key)

    @property
    def role(self) -> Role:
        return self.kind.role

    @property
    def is_given(self) -> bool:
        """Whether the user chose its value, even if that equals the default."""
        return self.key not in self.owner.omitted

    @property
    def aliases(self) -> set[str]:
        """The names that cover it: "tau", "1.tau" and "1.0.tau" all cover the last."""
        path = self.path or (0,)  # A single kernel is its own term 0.
        return {full_name(path[:depth], self.key) for depth in range(len(path) + 1)}

    def plausible(self, extent: Extent) -> Range:
        """The range in which a fit starts, given the extent of all the columns."""
        own_extent = extent.of_columns(self.owner.input_columns)
        return self.kind.declared_range or self.owner.plausible(self.key, own_extent)

    def typical_step(self, value: Array, extent: Extent) -> float:
        return self.kind.typical_step(value, extent.of_columns(self.owner.input_columns))


class Parametric(Pytree):
    """A pytree some of whose fields are declared with `tunable`."""

    declared: ClassVar[dict[str, Parameter]] = {}
    omitted: ClassVar[frozenset[str]] = frozenset()
    """The parameters of an instance that were left at their defaults.

    It is no part of the tree, so that kernels of one class always have one structure. Whatever
    has been through a JAX transformation therefore counts as given.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        fields = [field for field in dataclasses.fields(cls) if "kind" in field.metadata]
        cls.declared = {field.name: field.metadata["kind"] for field in fields}

    def __post_init__(self) -> None:
        omitted = set()
        for key, kind in self.declared.items():
            value = getattr(self, key)
            if value is kind:
                omitted.add(key)
                value = self.default(key)
            set_fields(self, **{key: read_numbers(value, key)})
        set_fields(self, omitted=frozenset(omitted))
        self.check_parameters()

    def own_values(self) -> dict[str, Array]:
        """Its own parameters, by their keys."""
        return {key: getattr(self, key) for key in self.declared}

    def kind_of(self, key: str) -> Parameter:
        return self.declared[key]

    def default(self, key: str) -> float | Array | None:
        """The value of a parameter that was not given. Those declared before it are already set."""
        return self.declared[key].default

    @property
    def input_columns(self) -> Columns:
        """The columns of x whose extent sets the ranges of the parameters."""
        return None

    def plausible(self, key: str, extent: Extent) -> Range:
        """The range in which a fit starts. Override it if that depends on other fields."""
        return self.kind_of(key).plausible(self.own_values()[key], extent)

    def slots(self, path: Path = ()) -> list[Slot]:
        """Each parameter, for an object that lies at `path` in its model."""
        return [
            Slot(full_name(path, key), path, key, value, owner=self)
            for key, value in self.own_values().items()
        ]

    def with_values(self, values: Values, path: Path = ()) -> Self:
        """A copy with those of `values` that name its parameters. Nothing is checked."""
        names = {key: full_name(path, key) for key in self.declared}
        changes = {key: values[name] for key, name in names.items() if name in values}
        return replace(self, omitted=self.omitted.difference(changes), **changes)

    def check_parameters(self) -> None:
        """Raise if a parameter has the wrong shape, or a concrete value that is out of range."""
        for slot in self.slots():
            if np.ndim(slot.value) > slot.kind.most_axes:
                shape = np.shape(slot.value)
                raise ValueError(f"{slot.key} must be a single number, but has shape {shape}.")
            if not isinstance(slot.value, jax.Array):
                rule = f"{slot.key} must be {slot.kind.rule}"
                require_each(slot.kind.allows(slot.value), slot.value, rule)

    def validity(self) -> Validity:
        """1, or NaN if a traced parameter is out of range."""
        allowed = (jnp.all(slot.kind.allows(slot.value)) for slot in self.slots())
        return jnp.where(functools.reduce(operator.and_, allowed, True), 1.0, jnp.nan)
