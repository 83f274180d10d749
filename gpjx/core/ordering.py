"""Sorting that costs almost nothing when the data are already in order."""

import jax
import jax.numpy as jnp
import numpy as np

from gpjx.core.arrays import assign, namespace
from gpjx.core.types import Array, Flags, Scalar


def is_sorted(keys: Array) -> Flags:
    """Whether keys of shape (d, n) are a single row that never falls."""
    never_falls = (keys[0, 1:] >= keys[0, :-1]).all()
    return never_falls & (len(keys) == 1)


def sorting_order(keys: Array) -> Array | None:
    """The order that sorts keys of shape (d, n), or None if they are known to be sorted."""
    if isinstance(keys, jax.Array):
        return _traced_order(jax.lax.stop_gradient(keys))
    if len(keys) > 1:
        return np.lexsort(keys[::-1])
    return None if is_sorted(keys) else np.argsort(keys[0])


def _traced_order(keys: jax.Array) -> jax.Array:
    def is_pending(state: tuple[Flags, jax.Array]) -> Flags:
        return state[0]

    def sort(state: tuple[Flags, jax.Array]) -> tuple[Flags, jax.Array]:
        *_, order = jax.lax.sort((*keys, state[1]), num_keys=len(keys))
        return False, order

    # Unlike lax.cond, a loop of zero or one trips skips the sort under vmap too.
    in_place = jnp.arange(keys.shape[1], dtype=jnp.int32)
    needs_sorting: Flags = ~jnp.asarray(is_sorted(keys))
    _, order = jax.lax.while_loop(is_pending, sort, (needs_sorting, in_place))
    return order


def ranks(order: Array) -> Array:
    """The inverse of a permutation: where each entry went."""
    xp = namespace(order)
    return assign(xp.empty_like(order), order, xp.arange(len(order), dtype=order.dtype))


def preceding(t: Array, first: Scalar) -> jax.Array:
    """t moved one place to the right, after `first`. A roll keeps a sharded t where it is."""
    return jnp.where(jnp.arange(len(t)) == 0, first, jnp.roll(t, 1))
