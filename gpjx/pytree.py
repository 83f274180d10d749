"""The base of every immutable object in gpjx."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np


def static(**options: Any) -> Any:
    """Declare a field that is part of the tree's structure, not one of its leaves."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field, static)
)
class Pytree:
    """A frozen dataclass that JAX can trace.

    Unflattening skips `__init__`, so validation never sees tracers, gradients or placeholders.
    """

    _leaf_fields: ClassVar[tuple[str, ...]]
    _static_fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        decorated: Any = dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)
        fields = dataclasses.fields(decorated)
        cls._leaf_fields = tuple(f.name for f in fields if not f.metadata)
        cls._static_fields = tuple(f.name for f in fields if f.metadata)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [getattr(self, name) for name in self._leaf_fields]
        return leaves, tuple([getattr(self, name) for name in self._static_fields])

    @classmethod
    def _unflatten(cls, statics: Iterable[Any], leaves: Iterable[Any]) -> Self:
        self = object.__new__(cls)
        self.__dict__.update(zip(cls._leaf_fields + cls._static_fields, (*leaves, *statics)))
        return self

    def _set(self, **values: Any) -> None:
        """Normalise fields in `__post_init__`."""
        self.__dict__.update(values)

    def _replace(self, **changes: Any) -> Self:
        """Copy with some fields changed, without validation."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, **changes)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        # A float64 JAX array would unpickle as float32 where 64-bit mode is off.
        return jax.tree.map(lambda v: np.asarray(v) if isinstance(v, jax.Array) else v, vars(self))

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._leaf_fields + self._static_fields}
        shown = [f"{k}={_brief(v)}" for k, v in values.items() if v is not None and k[0] != "_"]
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if isinstance(value, jax.core.Tracer):
        return repr(value)
    if isinstance(value, float | np.ndarray | jax.Array):
        style: Any = {"float_kind": "{:.6g}".format}
        return np.array2string(np.asarray(value), threshold=8, separator=", ", formatter=style)
    return repr(value)
