#!/usr/bin/env python3
"""Times a C API library beside TensorFlow's best configuration on every workload, and checks that the answers agree."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from driver import TENSORFLOW_CONFIGS, Record, agrees, built_driver, measure


def compare(driver: Path, workload: Path, args: argparse.Namespace) -> Record:
    def tensorflow(config: str, seconds: float) -> Record:
        name, build = config.split("/")
        env, proto = TENSORFLOW_CONFIGS[name]
        return measure(driver, args.tensorflow[int(build)], workload, env, seconds=seconds, config=proto)

    configs = [f"{name}/{build}" for build in range(len(args.tensorflow)) for name in args.configs.split(",")]
    trials = {config: tensorflow(config, args.seconds / 2) for config in configs}
    if all("error" in run for run in trials.values()):
        return {"error": "in TensorFlow: " + next(iter(trials.values()))["error"]}
    trials = {config: run for config, run in trials.items() if "error" not in run}
    best = min(trials, key=lambda config: trials[config]["seconds"])
    reference = next(iter(trials.values()))
    row: Record = {"config": best, "trials": {config: run["seconds"] for config, run in trials.items()}}
    ours, theirs = [], []
    for _ in range(args.rounds):  # Alternating rounds share whatever noise the machine has.
        ours.append(measure(driver, args.lib, workload, {}, seconds=args.seconds))
        if "error" in ours[-1] or not agrees(ours[-1], reference):
            return {**row, "error": ours[-1].get("error", "wrong answer")}
        theirs.append(tensorflow(best, args.seconds))
    row["seconds"] = [
        min(run["seconds"] for run in side if "error" not in run) for side in (ours, [*theirs, trials[best]])
    ]
    for figure in ("first_answer_seconds", "peak_mb"):
        row[figure] = [min(run[figure] for run in side) for side in (ours, trials.values())]
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="the library under test")
    parser.add_argument(
        "--tensorflow", required=True, action="append", help="TensorFlow's own library; repeat for other builds"
    )
    parser.add_argument("--configs", default=",".join(TENSORFLOW_CONFIGS))
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path)
    parser.add_argument("workloads", nargs="+", type=Path, help="folders written by workloads.py or op_workloads.py")
    args = parser.parse_args()

    rows = {}
    print(
        f"{'workload':32}{'ms':>10}{'TF ms':>10}{'speed-up':>9}  {'TF config':16}{'first answer s':>16}{'peak MB':>14}"
    )
    with built_driver() as driver:
        for workload in args.workloads:
            row = rows[workload.name] = compare(driver, workload, args)
            if "error" in row:
                print(f"{workload.name:32}FAILED: {row['error']}", flush=True)
                continue
            ours, theirs = row["seconds"]
            print(
                f"{workload.name:32}{ours * 1e3:10.4f}{theirs * 1e3:10.4f}{theirs / ours:9.2f}  {row['config']:16}"
                "{:9.3f} /{:5.2f}{:8.0f} /{:4.0f}".format(*row["first_answer_seconds"], *row["peak_mb"]),
                flush=True,
            )
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    ratios = [row["seconds"][1] / row["seconds"][0] for row in rows.values() if "error" not in row]
    summary = f"geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x" if ratios else "nothing ran"
    print(f"{summary}; {len(ratios)} passed, {len(rows) - len(ratios)} failed")
    return int(len(ratios) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
