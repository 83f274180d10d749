"""Run benchmarks, and write a table, JSON and a plot for each part."""

import argparse
import importlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks import harness, jobs
from benchmarks.harness import duration

if TYPE_CHECKING:  # Each contestant's process imports this module, and must stay light.
    from matplotlib.figure import Figure

STUDIES = ("sampling", "regression", "sweep")


def _races(rows: list[str], rounds: int, figure: "Figure") -> tuple[object, str]:
    results = []
    for job in (job for job in jobs.jobs() if job.row in rows):
        results.append(result := harness.race(job, rounds))
        print(f"row {job.row}: {job.title}: {result['ratio'] or float('nan'):.2f}×", flush=True)
    headline, detail = [], []
    for r in results:
        ours, peer = r["entries"]["gpjx"], r["entries"].get(r["fastest"])
        against = (
            [f"{r['fastest']}, {duration(peer['warm'])}", f"{r['ratio']:.2f}×"]
            if peer
            else ["none installed", "-"]
        )
        verdict = f"{r['target']:g}×" + ", missed" * bool(peer and r["ratio"] < r["target"])
        headline.append(
            [r["row"], r["job"], duration(ours["warm"]), duration(ours["first"]), *against, verdict]
        )
        for name, e in r["entries"].items():
            figures = (
                [duration(e["warm"]), duration(e["first"]), f"{e['peak_mb']:,.0f} MB"]
                if "warm" in e
                else ["-"] * 3
            )
            detail.append(
                [
                    r["job"] if name == "gpjx" else "",
                    name,
                    *figures,
                    e.get("check", e.get("missing", "")),
                ]
            )

    raced, ax = [r for r in results if r["ratio"]], figure.subplots()
    figure.set_size_inches(10, 1.2 + 0.3 * len(raced))
    bars = ax.barh(
        [f"{r['row']}. {r['job']}" for r in raced], [r["ratio"] for r in raced], log=True, alpha=0.6
    )
    ax.bar_label(bars, fmt="%.2f×", padding=4, fontsize="small")
    ax.plot([r["target"] for r in raced], range(len(raced)), "k|", markersize=14, label="target")
    ax.set(
        xlabel="the fastest peer's time over gpjx's", xlim=(0.1, 100), ylim=(len(raced) - 0.4, -0.6)
    )
    ax.legend(loc="lower right")
    tables = (
        harness.table(
            ["Row", "Job", "gpjx", "First call", "Fastest peer", "Ratio", "Target"], headline
        ),
        harness.table(["Job", "Library", "Warm", "First call", "Peak memory", "Answer"], detail),
    )
    return results, "\n\n".join(tables)


def main() -> None:
    rows = [str(row) for row in range(1, 12)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"rows 1 to 11, or {', '.join(STUDIES)}; by default every row"
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--rounds", type=int, default=5, help="interleaved timings of each contestant"
    )
    parser.add_argument("--quick", action="store_true", help="only the small sizes of a study")
    parser.add_argument("--out", type=Path, default="benchmark-results")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*rows, *STUDIES}:
        parser.error(f"unknown parts: {sorted(unknown)}")
    os.environ["JAX_PLATFORMS"] = {"cpu": "cpu", "gpu": "cuda"}[options.device]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contestants share the card.
    from matplotlib.figure import Figure

    options.out.mkdir(parents=True, exist_ok=True)
    chosen = [part for part in options.parts or rows if part in rows]
    for part in ["rows"] * bool(chosen) + [part for part in options.parts if part in STUDIES]:
        figure = Figure((8, 5), layout="constrained")
        if part == "rows":
            results, text = _races(chosen, options.rounds, figure)
        else:
            results, text = importlib.import_module(f"benchmarks.{part}").run(options.quick, figure)
        environment = harness.environment()
        versions = ", ".join(
            f"{name} {version}" for name, version in environment["versions"].items()
        )
        print(
            text
            := f"{text}\n\n{environment['cpu']}; device: {environment['device']}; {versions}.\n"
        )
        (options.out / f"{part}.md").write_text(text, encoding="utf-8")
        (options.out / f"{part}.json").write_text(
            json.dumps({**environment, "results": results}, indent=1)
        )
        figure.savefig(options.out / f"{part}.png", dpi=110)


if __name__ == "__main__":
    main()
