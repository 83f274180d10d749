"""A user's function as it behaves now.

JAX caches by a function's identity. A function that reads a variable would keep its first answer,
and each fresh lambda would compile again. A snapshot is equal to another that computes the same.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from gpjx.core.arrays import is_traced
from gpjx.core.precision import numpy_rules
from gpjx.core.types import Array

Function = Callable[..., object]


class Snapshot:
    """`function`, traced for float64 arguments with the shapes of the examples."""

    def __init__(
        self, function: Function, args: tuple[object, ...], kwargs: Mapping[str, Array]
    ) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", "function")
        self._examples = jax.tree.map(lambda leaf: np.zeros(np.shape(leaf)), (args, dict(kwargs)))
        leaves, structure = jax.tree.flatten(self._examples)

        def of_leaves(*leaves: jax.Array) -> jax.Array:
            args, kwargs = jax.tree.unflatten(structure, leaves)
            return jnp.asarray(function(*args, **kwargs))

        with jax.enable_x64(True), numpy_rules():
            traced = jax.make_jaxpr(of_leaves)(*leaves)
            self._replay = jaxpr_as_fun(traced)
            constants = list(_constants(traced))
            self._digest = None if is_traced(constants) else self._digest_of(constants, leaves)

    def _digest_of(self, constants: list[jax.Array], leaves: list[np.ndarray]) -> bytes | None:
        """That of the program with its constants. None if it calls Python, which it cannot show."""
        program = jax.jit(lambda *leaves: self._replay(*leaves), keep_unused=True)
        text = program.lower(*leaves).as_text()
        if "callback" in text:
            return None
        digest = hashlib.sha256(text.encode())
        for constant in constants:  # JAX 0.12 leaves large ones out of the text.
            is_key = jnp.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        return digest.digest()

    def __call__(self, *args: object, **kwargs: object) -> Array:
        leaves = jax.tree.leaves((args, kwargs))
        if any(jnp.result_type(leaf) != np.float64 for leaf in leaves):  # As in float32 paths.
            return jnp.asarray(self.function(*args, **kwargs))
        (value,) = self._replay(*leaves)
        return value

    def __eq__(self, other: object) -> bool:
        if self._digest is None or not isinstance(other, Snapshot):
            return self is other
        return self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest or id(self))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Snapshot, (self.function, *self._examples)


def _constants(program: object) -> Iterator[jax.Array]:
    """The constants and literals of a jaxpr, closed or not, and of those that it calls."""
    yield from getattr(program, "consts", ())
    jaxpr = getattr(program, "jaxpr", program)
    equations = getattr(jaxpr, "eqns", ())
    atoms = [atom for equation in equations for atom in equation.invars]
    for atom in (*atoms, *getattr(jaxpr, "outvars", ())):
        if isinstance(atom, Literal):
            yield atom.val
    for inner in jax.tree.leaves([equation.params for equation in equations]):
        yield from _constants(inner)
