"""The benchmarks run, check their answers and report what is missing. No time is judged."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import harness, jobs


def answering(value):
    return partial(np.array, value)


def test_the_sampling_study_writes_a_table_json_and_a_plot(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "sampling", "--quick", "--out", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".md", ".png"]
    results = json.loads((tmp_path / "sampling.json").read_text())["results"]
    assert len(results) == 4 and all(each["covariance_error"] < 4.5 for each in results)


def test_a_race_reports_a_missing_peer_and_refuses_a_wrong_one():
    def race(peer):
        contestants = {"gpjx": partial(answering, 1.0), "peer": peer}
        return harness.race(
            harness.Job("0", "", 1, tuple, contestants, partial(jobs.agree, 1e-6)), 1
        )

    result = race(partial(__import__, "no_such_peer"))
    assert result["ratio"] is None and "no_such_peer" in result["entries"]["peer"]["missing"]
    with pytest.raises(AssertionError, match="answers differ"):
        race(partial(answering, 2.0))
