#!/usr/bin/env python3
"""Times the input pipelines of pipeline_workloads.py beside tf.data's best spelling and configuration."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from driver import TENSORFLOW_CONFIGS, Record, agrees, built_driver, measure

PIPELINES = ("tfrecord", "csv", "jpeg")


def checked(run: Record, what: Path) -> Record:
    if "error" in run:
        sys.exit(f"{what}: {run['error']}")
    return run


def time_spelling(driver: Path, workload: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Runnel's seconds and TensorFlow's best."""
    ours, theirs = [], []
    for library in args.tensorflow:
        for env, config in (TENSORFLOW_CONFIGS[name] for name in args.configs.split(",")):
            theirs.append(
                checked(measure(driver, library, workload, env, seconds=args.seconds, config=config), workload)
            )
        ours.append(checked(measure(driver, args.lib, workload, {}, seconds=args.seconds), workload))
    if not agrees(ours[0], theirs[0]):
        sys.exit(f"{workload}: wrong answer")
    return min(run["seconds"] for run in ours), min(run["seconds"] for run in theirs)


def time_cpp(program: Path, folder: Path, seconds: float) -> dict[str, float]:
    command = [str(program), f"--benchmark_min_time={seconds}", "--benchmark_format=json", str(folder / "files")]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {row["name"].removesuffix("/real_time"): row["real_time"] for row in report["benchmarks"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="Runnel's libtensorflow.so, in a built checkout")
    parser.add_argument("--tensorflow", required=True, action="append", help="TensorFlow's; repeat for other builds")
    parser.add_argument("--configs", default="eigen,eigen-inline")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("folder", type=Path, help="what pipeline_workloads.py wrote")
    args = parser.parse_args()

    cpp = time_cpp(Path(args.lib).parent.parent / "bench/pipeline_bench", args.folder, args.seconds)
    best_ratios, plain_ratios = [], []
    with built_driver() as driver:
        for name in PIPELINES:
            spellings = sorted(path for path in (args.folder / name).iterdir() if path.name != "large")
            times = {path.name: time_spelling(driver, path, args) for path in spellings}
            for key, (ours, theirs) in times.items():
                print(f"{name:9}{key:15}{ours * 1e3:8.1f} ms, TensorFlow {theirs * 1e3:7.1f} ms{theirs / ours:7.2f}x")
            best_ours, best_theirs = (min(side) for side in zip(*times.values(), strict=True))
            best_ratios.append(best_theirs / best_ours)
            plain_ratios.append(best_theirs / times["plain"][0])
            peaks = [
                checked(measure(driver, args.lib, workload, {}, seconds=0), workload)["peak_mb"]
                for workload in (args.folder / name / "plain", args.folder / name / "large")
            ]
            print(f"  against TensorFlow's best: best {best_ratios[-1]:.2f}x, plain {plain_ratios[-1]:.2f}x")
            print(f"  plain, in C++: range-for {cpp[f'{name}/eager']:.1f} ms, graph {cpp[f'{name}/graph']:.1f} ms")
            print("  peak memory {:.0f} MB, and {:.0f} MB on a file ten times the size".format(*peaks), flush=True)
    for label, ratios in (("best", best_ratios), ("plain", plain_ratios)):
        print(f"{label}: geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
