import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import gpjx


@pytest.mark.parametrize("processes", [1, 2])
def test_a_mesh_gives_the_single_device_answers(processes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    here = Path(__file__).parent
    options = {
        "env": {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, here.parents[:2]))},
        "stdout": subprocess.PIPE,
        "text": True,
    }
    command = [sys.executable, here / "on_a_mesh.py", str(processes)]
    workers = [
        subprocess.Popen([*command, str(rank), str(port)], **options) for rank in range(processes)
    ]
    try:
        assert all("agreed" in worker.communicate(timeout=240)[0] for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


def test_the_gpu_schedule_has_no_long_loop_and_no_host_call(x64):
    gp, x = gpjx.GP(sigma=1.0, schedule="lanes"), jax.ShapeDtypeStruct((10**7,), np.float64)

    def everything(gp, x, y):
        return jax.grad(gpjx.GP.log_marginal_likelihood)(gp, x, y), gp.condition(x, y).predict()

    program = str(jax.make_jaxpr(everything)(gp, x, x))
    assert 0 < max(map(int, re.findall(r"\blength=(\d+)", program))) <= 64
    assert "callback" not in program
