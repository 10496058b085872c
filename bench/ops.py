#!/usr/bin/env python3
"""Times many short workloads beside TensorFlow's best configuration for each, and lists the worst first."""

import argparse
import json
import pickle
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from driver import TENSORFLOW_CONFIGS, Record, agrees, built_driver, measure, measure_each

GROUP = 20  # Workloads that share a process. The two sides take turns between groups, and so share the machine's noise.
SCALE = 10


def fastest(*runs: Record) -> Record:
    return min(runs, key=lambda run: run.get("seconds", float("inf")))


def time_tensorflow(driver: Path, workloads: list[Path], args: argparse.Namespace) -> dict[Path, Record]:
    """Tries every configuration, and then the best for each workload once more."""

    def run(config: str, some: list[Path], seconds: float) -> dict[Path, Record]:
        name, build = config.split("/")
        env, proto = TENSORFLOW_CONFIGS[name]
        runs = measure_each(driver, args.tensorflow[int(build)], some, env, seconds=seconds, config=proto)
        return {workload: {**run, "config": config} for workload, run in zip(some, runs, strict=True)}

    configs = [f"{name}/{build}" for build in range(len(args.tensorflow)) for name in TENSORFLOW_CONFIGS]
    trials = [run(config, workloads, args.seconds / 2) for config in configs]
    best = {workload: fastest(*(trial[workload] for trial in trials)) for workload in workloads}
    for config in configs:
        again = run(config, [workload for workload in workloads if best[workload]["config"] == config], args.seconds)
        best |= {workload: fastest(best[workload], run) for workload, run in again.items()}
    for workload, record in best.items():  # XLA rounds otherwise and has its own random numbers, so it is no reference.
        if answered := [trial[workload] for trial in trials if "error" not in trial[workload]]:
            by_element = all(agrees(run, {**answered[0], "by_element": True}) for run in answered[1:])
            best[workload] = {**record, "answer": answered[0]["answer"], "by_element": by_element}
    return best


def baselines(driver: Path, workloads: list[Path], args: argparse.Namespace) -> dict[Path, Record]:
    if not args.remember:
        return time_tensorflow(driver, workloads, args)

    def kept(workload: Path) -> Path:
        return workload / "tensorflow.pickle"

    def is_current(workload: Path) -> bool:
        return kept(workload).exists() and kept(workload).stat().st_mtime > (workload / "workload.txt").stat().st_mtime

    for workload, record in time_tensorflow(driver, [w for w in workloads if not is_current(w)], args).items():
        kept(workload).write_bytes(pickle.dumps(record))
    return {workload: pickle.loads(kept(workload).read_bytes()) for workload in workloads}


def compare(driver: Path, workloads: list[Path], args: argparse.Namespace) -> dict[str, Record]:
    before = measure_each(driver, args.lib, workloads, {}, seconds=args.seconds / 2)
    theirs = baselines(driver, workloads, args)
    after = measure_each(driver, args.lib, workloads, {}, seconds=args.seconds)
    rows: dict[str, Record] = {}
    for workload, ours in zip(workloads, map(fastest, before, after), strict=True):
        best = theirs[workload]
        if "error" in best:
            rows[workload.name] = {"error": "in TensorFlow: " + best["error"]}
        elif "error" in ours or not agrees(ours, best):
            rows[workload.name] = {"error": ours.get("error", "wrong answer")}
        else:
            seconds = [ours["seconds"], best["seconds"]]
            rows[workload.name] = {"seconds": seconds, "speed_up": seconds[1] / seconds[0], "config": best["config"]}
    return rows


def print_comparison(rows: dict[str, Record]) -> None:
    print(f"{'workload':44}{'ms':>10}{'TF ms':>10}{'speed-up':>9}  TF config")
    by_size = defaultdict(list)
    for name, row in sorted(rows.items(), key=lambda item: item[1].get("speed_up", 0)):
        if "error" in row:
            print(f"{name:44}FAILED: {row['error']}")
            continue
        ours, theirs = row["seconds"]
        print(f"{name:44}{ours * 1e3:10.4f}{theirs * 1e3:10.4f}{row['speed_up']:9.2f}  {row['config']}")
        by_size[name.rpartition("_")[2]].append(row["speed_up"])
    for size, ratios in sorted(by_size.items()):
        print(f"{len(ratios)} {size}: geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


def growth(driver: Path, workload: Path, args: argparse.Namespace) -> Record:
    """How many times the time, the peak memory and the result grow when every input has ten times the rows."""
    one, ten = (measure(driver, args.lib, workload, {}, seconds=args.seconds / 2, scale=scale) for scale in (1, SCALE))
    if error := one.get("error") or ten.get("error"):
        return {"error": error}
    result = max(ten["answer"].size, 1) / max(one["answer"].size, 1)
    return {"time": ten["seconds"] / one["seconds"], "memory": ten["peak_mb"] / one["peak_mb"], "result": result}


def print_growth(rows: dict[str, Record]) -> None:
    print(f"{'workload':44}{'time':>8}{'memory':>8}{'result':>8}")
    for name, row in sorted(rows.items(), key=lambda item: -item[1].get("time", 0)):
        print(f"{name:44}" + (row.get("error") or "{time:8.1f}{memory:8.1f}{result:8.1f}".format(**row)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="the library under test")
    parser.add_argument("--tensorflow", action="append", help="TensorFlow's own library; repeat for other builds")
    parser.add_argument("--seconds", type=float, default=0.1)
    parser.add_argument("--remember", action="store_true", help="keep TensorFlow's times, and use those already kept")
    parser.add_argument("--tenfold", action="store_true", help="time the library alone, at one and ten times the size")
    parser.add_argument("--json", type=Path)
    parser.add_argument("workloads", nargs="+", type=Path, help="folders written by op_workloads.py")
    args = parser.parse_args()
    if not args.tensorflow and not args.tenfold:
        parser.error("give --tensorflow or --tenfold")

    rows: dict[str, Record] = {}
    with built_driver() as driver:
        if args.tenfold:
            rows = {workload.name: growth(driver, workload, args) for workload in args.workloads}
        else:
            for start in range(0, len(args.workloads), GROUP):
                rows |= compare(driver, args.workloads[start : start + GROUP], args)
    (print_growth if args.tenfold else print_comparison)(rows)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return int(any("error" in row for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
