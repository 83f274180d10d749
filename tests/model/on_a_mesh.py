"""Run by test_devices.py in each process: `on_a_mesh.py PROCESSES RANK PORT`."""

import re
import sys

import jax
import numpy as np
import oracle
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import gpjx

processes, rank, port = map(int, sys.argv[1:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4 // processes)
jax.config.update("jax_enable_x64", True)
if processes > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, processes, rank, coordinator_bind_address=address)
kind = AxisType.Explicit if processes == 1 else AxisType.Auto
mesh = jax.make_mesh((4,), ("data",), axis_types=(kind,))


def split(array):
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


key, t = np.array([0, 7], np.uint32), np.linspace(0, 1, 50)
paths, whole = (gpjx.paths.integrated_brownian(key, t, 8, mesh=m) for m in (mesh, None))
for shard in paths.addressable_shards:
    assert shard.data.shape == (2, 50)
    assert_allclose(shard.data, np.asarray(whole)[shard.index], atol=1e-14)

x, y = oracle.sine(100_004)
gp = gpjx.GP(gpjx.kernels.Brownian(), sigma=0.3)
assert_allclose(
    gp.log_marginal_likelihood(split(x), split(y)), gp.log_marginal_likelihood(x, y), rtol=1e-11
)
if processes == 1:
    slope = jax.jit(jax.grad(gpjx.GP.log_marginal_likelihood))
    compiled = slope.lower(gp, split(x), split(y)).compile()
    assert_allclose(
        *(jax.tree.leaves(g) for g in (compiled(gp, split(x), split(y)), slope(gp, x, y))),
        rtol=1e-8,
    )
    # No array on any one device is much more than its quarter.
    shapes = re.findall(r"f64\[([\d,]+)\]", compiled.as_text())
    assert max(max(map(int, shape.split(","))) for shape in shapes) < 0.3 * len(x)
    try:
        gp.log_marginal_likelihood(split(x[::-1]), split(y))
        raise AssertionError("Unsorted shards were accepted.")
    except ValueError as error:
        assert "sorted" in str(error)

xs, ys = zip(*(oracle.sine(30, seed) for seed in range(8)))
for fit, x, y in zip(gp.fit_many(xs, ys, mesh=mesh), xs, ys):
    assert_allclose(fit.kernel.tau, gp.fit(x, y).kernel.tau, rtol=1e-9)
print("agreed")
