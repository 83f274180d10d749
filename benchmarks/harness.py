"""Race contestants on one job: a process each, answers checked first, timings interleaved."""

import dataclasses
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

Call = Callable[[], object]


@dataclasses.dataclass
class Job:
    """`contestants` map the data to a call. Names that begin with "gpjx" are ours."""

    row: str
    title: str
    target: float
    data: Callable[[], tuple[object, ...]]
    contestants: dict[str, Callable[..., Call]]
    judge: Callable[[np.ndarray, np.ndarray], str]
    """Given our answer and a peer's, describe how they compare, or raise `AssertionError`."""


class R:
    """A call into a live R process. `code` runs on each call, and `answer` is fetched untimed."""

    def __init__(self, code: str, answer: str, setup: str = "", **arrays: np.ndarray) -> None:
        if not shutil.which("R"):
            raise ImportError("R is not installed")
        self.folder, self.expression = tempfile.TemporaryDirectory(), answer
        command = ["R", "--no-echo", "--no-save"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, cwd=self.folder.name, **pipes)
        for name, values in arrays.items():
            np.asarray(values, float).tofile(Path(self.folder.name, name))
            self.send(f'{name} <- readBin("{name}", "double", {np.size(values)})')
        self.send(f"{setup}\nrun <- function() {{ {code} }}")

    def send(self, code: str) -> None:
        print(f'{code}\ncat("done\\n")', file=self.process.stdin, flush=True)
        if not self.process.stdout.readline():
            raise ImportError("R stopped; is the package installed?")

    def __call__(self) -> "R":
        self.send("result <- run()")
        return self

    def answer(self) -> np.ndarray:
        self.send(f'writeBin(as.double({self.expression}), "answer")')
        return np.fromfile(Path(self.folder.name, "answer"))


def _peak_mb() -> float:
    peaks = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return max(peaks) / (1e6 if sys.platform == "darwin" else 1e3)


def seconds(call: Call, at_least: float = 0.0) -> float:
    """The median time of a call, over as many as fit in `at_least` seconds."""
    times, end = list[float](), time.perf_counter() + at_least
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(pipe: Connection, job: Job, name: str) -> None:
    try:
        call = job.contestants[name](*job.data())
        start = time.perf_counter()
        result = call()
        first = time.perf_counter() - start
        pipe.send((first, result.answer() if hasattr(result, "answer") else np.asarray(result)))
        del result
    except Exception as error:  # A peer that is absent or broken is reported, not estimated.
        pipe.send((None, f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"))
        return
    while pipe.recv():
        pipe.send(seconds(call, 0.25))
    if isinstance(call, R):
        call.process.communicate()
    pipe.send(_peak_mb())


def race(job: Job, rounds: int) -> dict[str, object]:
    context, pipes, answers = multiprocessing.get_context("spawn"), {}, {}
    entries: dict[str, dict[str, object]] = {}
    for name in job.contestants:
        pipe, theirs = context.Pipe()
        context.Process(target=_serve, args=(theirs, job, name), daemon=True).start()
        theirs.close()
        first, answer = pipe.recv()
        entries[name] = {"missing": answer} if first is None else {"first": first}
        if first is not None:
            pipes[name], answers[name] = pipe, answer
    ours, *others = job.contestants
    if ours not in answers:
        raise RuntimeError(f"gpjx failed on row {job.row}: {entries[ours]['missing']}")
    for name in (name for name in others if name in answers):
        entries[name]["check"] = job.judge(answers[ours], answers[name])

    times: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            times[name].append(pipe.recv())
            time.sleep(0.15)  # Let spinning BLAS threads go to sleep.
    for name, pipe in pipes.items():
        pipe.send(False)
        entries[name].update(warm=statistics.median(times[name]), peak_mb=pipe.recv())
    peers = {name: entries[name]["warm"] for name in pipes if not name.startswith("gpjx")}
    fastest = min(peers, key=peers.__getitem__, default=None)
    ratio = fastest and peers[fastest] / entries[ours]["warm"]
    return {
        "row": job.row,
        "job": job.title,
        "target": job.target,
        "fastest": fastest,
        "ratio": ratio,
        "entries": entries,
    }


def environment() -> dict[str, object]:
    import jax

    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    wanted = [
        "jax",
        "optax",
        "numpy",
        "scipy",
        "celerite2",
        "tinygp",
        "smolgp",
        "scikit-learn",
        "gpytorch",
        "torch",
        "cupy",
    ]
    versions = {
        "python": platform.python_version(),
        **{k: installed[k] for k in wanted if k in installed},
    }
    if shutil.which("Rscript"):
        script = 'cat(format(getRversion()), "with mgcv", format(packageVersion("mgcv")))'
        versions["R"] = subprocess.run(
            ["Rscript", "-e", script], capture_output=True, text=True
        ).stdout
    info = Path("/proc/cpuinfo")
    models = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    cpu = f"{os.cpu_count()} × {models[0] if models else platform.processor()}"
    return {"cpu": cpu, "device": jax.devices()[0].device_kind, "versions": versions}


def duration(value: float) -> str:
    unit, factor = (
        ("s", 1) if value >= 0.9995 else ("ms", 1e3) if value >= 0.9995e-3 else ("µs", 1e6)
    )
    return f"{value * factor:.3g} {unit}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]
    )
