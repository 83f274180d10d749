"""The base of every immutable object in gpjx."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar, Self, TypeVar, cast, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


def static(*, default: T | object = dataclasses.MISSING, init: bool = True) -> T:
    """Declare a field that is part of the tree's structure, not one of its leaves."""
    return cast(T, dataclasses.field(default=default, init=init, metadata={"static": True}))


# Type checkers are not told that it is frozen: mypy would then mistype inherited parameters.
@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field, static))
class Pytree:
    """A frozen dataclass that JAX can trace. Subclasses only declare their fields.

    JAX rebuilds a tree without calling `__init__`, so validation in `__post_init__` never sees
    tracers, gradients or placeholders.
    """

    _leaf_fields: ClassVar[tuple[str, ...]]
    _static_fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._leaf_fields = tuple(field.name for field in fields if "static" not in field.metadata)
        cls._static_fields = tuple(field.name for field in fields if "static" in field.metadata)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[object], tuple[object, ...]]:
        leaves = [getattr(self, name) for name in self._leaf_fields]
        structure = [getattr(self, name) for name in self._static_fields]
        return leaves, tuple(structure)

    @classmethod
    def _unflatten(cls, structure: Iterable[object], leaves: Iterable[object]) -> Self:
        tree = object.__new__(cls)
        tree.__dict__.update(zip(cls._leaf_fields + cls._static_fields, (*leaves, *structure)))
        return tree

    def __getstate__(self) -> dict[str, object]:
        # A float64 JAX array would unpickle as float32 where 64-bit mode is off.
        return jax.tree.map(_portable, vars(self), is_leaf=lambda node: isinstance(node, Pytree))

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        public = [field.name for field in fields if field.repr and field.name[0] != "_"]
        values = {name: getattr(self, name) for name in public}
        shown = [f"{name}={_brief(value)}" for name, value in values.items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"


class Internal(Pytree):
    """Working data that a result carries. It leaves a public call as it is, uncopied."""


Tree = TypeVar("Tree", bound=Pytree)


def replace(tree: Tree, **changes: object) -> Tree:
    """A copy with some fields changed. Nothing is validated, so the values may be tracers."""
    copy = object.__new__(type(tree))
    copy.__dict__.update(tree.__dict__, **changes)
    return copy


def unchecked(kind: type[Tree], **fields: object) -> Tree:
    """An instance with these fields, which the caller knows to be sound."""
    return replace(object.__new__(kind), **fields)


def set_fields(tree: Pytree, **values: object) -> None:
    """Put fields in their normal form while a tree is being built."""
    tree.__dict__.update(values)


def _portable(leaf: object) -> object:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf


def _brief(value: object) -> str:
    if isinstance(value, jax.core.Tracer) or not isinstance(value, float | np.ndarray | jax.Array):
        return repr(value)
    return np.array2string(
        np.asarray(value), threshold=8, separator=", ", formatter={"float_kind": "{:.6g}".format}
    )
