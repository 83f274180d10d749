"""Evaluate the likelihood where the data lie: on the host, on one device, or over a mesh."""

import functools

import jax
from jax.sharding import AbstractMesh, PartitionSpec

from gpjx.core.arrays import host, is_compiling, is_traced
from gpjx.core.checks import require
from gpjx.core.devices import on_cpu
from gpjx.core.types import Array
from gpjx.model.build import build, read_data
from gpjx.model.data import Observations
from gpjx.model.evidence import SINGULAR, log_evidence
from gpjx.model.specification import Specification

UNCHECKED = (
    "The likelihood is NaN. x must be finite, and sorted if it is sharded; y must not be "
    "infinite; noise must not be negative. "
)

_compiled_log_evidence = jax.jit(log_evidence)


def log_marginal_likelihood(model: Specification, observations: Observations) -> Array:
    """See `GP.log_marginal_likelihood`."""
    mesh = mesh_of(observations)
    is_on_device = isinstance(observations.x, jax.Array) and isinstance(observations.y, jax.Array)
    if mesh is not None or (is_on_device and not on_cpu()):
        holds_code = callable(model.mean) or (model.kernel is not None and model.kernel.holds_code)
        # JAX would know a user's function by its identity, and miss a change in what it reads.
        in_place = _jitted(functools.partial(_in_place)) if holds_code else _compiled_in_place
        value = in_place(model, observations, mesh)
        return value * require(value == value, UNCHECKED + SINGULAR)
    value = host(_evaluate(model, observations))
    return value * require(value == value, SINGULAR)


def mesh_of(observations: Observations) -> AbstractMesh | None:
    """The mesh over which any of the arrays is spread."""
    arrays = [argument for argument in observations if isinstance(argument, jax.Array)]
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.size > 1), None)


def _evaluate(model: Specification, observations: Observations, shards: int = 1) -> Array:
    system = build(model, read_data(model, observations), shards=shards).checked().system
    # Shards were padded where they lie. Under jit the length is fixed, so padding saves nothing.
    is_fixed = not system.solver.needs_padding and is_traced(system) and is_compiling()
    return _compiled_log_evidence(system if shards > 1 or is_fixed else system.padded())


def _in_place(model: Specification, observations: Observations, mesh: AbstractMesh | None) -> Array:
    """Every step is traced, so that the data stay on their devices."""
    if mesh is None:
        return _evaluate(model, observations)
    on_shards = functools.partial(_evaluate, shards=mesh.size)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(on_shards, out_sharding=PartitionSpec())(model, observations)


_jitted = functools.partial(jax.jit, static_argnames="mesh")
_compiled_in_place = _jitted(_in_place)
