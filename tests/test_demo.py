import os
import subprocess
import sys
from pathlib import Path

import gpjx


def test_the_demo_with_and_without_matplotlib(tmp_path):
    script = """
import runpy, sys
sys.modules["matplotlib"] = sys.modules["sklearn"] = None
runpy.run_module("gpjx", run_name="__main__")
try:
    sys.modules["gpjx"].sklearn
except ImportError as error:
    print(error)
del sys.modules["matplotlib"], sys.modules["sklearn"]
runpy.run_module("gpjx", run_name="__main__")
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(gpjx.__file__).parents[1])}
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    for phrase in (
        "log marginal likelihood",
        'pip install ".[plot]"',
        'pip install ".[sklearn]"',
        "Saved",
    ):
        assert phrase in result.stdout
    assert (tmp_path / "gpjx-demo.png").stat().st_size > 10_000
