#!/usr/bin/env python3
"""Times a C API library beside TensorFlow with changing sizes, two callers, a busy core and too many threads.

It prints Markdown tables. Times are means, since a median would hide the calls that stall.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from driver import CALLER_THREAD, TENSORFLOW_CONFIGS, Record, agrees, built_driver, measure
from tables import figure, print_table

CPUS = os.sched_getaffinity(0)
# Each workload, with the axis that changes and its largest size.
CHANGING = {
    "infer_mlp_b1": (0, 256),
    "infer_small_cnn_b1": (0, 64),
    "train_mlp_b64": (0, 128),
    "any_length_bilstm": (1, 128),
    "any_length_encoder": (1, 128),
}
SHARED = ["infer_small_cnn_b1", "infer_bilstm_b1", "infer_mobilenet_v2_b1"]
CROWDED = ["infer_small_cnn_b1", "train_mlp_b64", "infer_mobilenet_v2_b1"]
IDLE = "infer_mobilenet_v2_b1"


def threads_config(count: int) -> str:
    """ConfigProto.intra_op_parallelism_threads, for a count below 128."""
    return f"10{count:02x}"


@dataclass
class Contest:
    driver: Path
    args: argparse.Namespace

    def run(self, library: str, workload: str, env: dict[str, str], **options: object) -> Record:
        folders = [parent / workload for parent in self.args.folders if (parent / workload).is_dir()]
        if not folders:
            sys.exit(f"none of the folders holds {workload}")
        run = measure(self.driver, library, folders[0], env, seconds=self.args.seconds, **options)
        if "error" in run:
            sys.exit(f"{workload} failed on {library}: {run['error']}")
        return run

    def both(self, workload: str, config: str = "", **options: object) -> tuple[Record, Record]:
        """The best run of each library. Ours runs before and after TensorFlow's configurations, to share the noise."""
        ours = [self.run(self.args.lib, workload, {}, config=config, **options)]
        theirs = []
        for name in self.args.configs.split(","):
            env, proto = TENSORFLOW_CONFIGS[name]
            theirs.append(self.run(self.args.tensorflow, workload, env, config=proto + config, **options))
        ours.append(self.run(self.args.lib, workload, {}, config=config, **options))
        if not agrees(ours[0], theirs[0]):
            sys.exit(f"{workload} gave a wrong answer")
        return max(ours, key=rate), max(theirs, key=rate)


def rate(run: Record) -> float:
    return float(run["calls_per_second"])


def time_cells(ours: Record, theirs: Record, key: str = "calls_per_second") -> list[str]:
    return [f"{figure(1e3 / ours[key])} / {figure(1e3 / theirs[key])}", f"{ours[key] / theirs[key]:.2f}x"]


def changing_sizes(contest: Contest) -> None:
    rows = []
    for workload, (axis, sizes) in CHANGING.items():
        ours, theirs = contest.both(workload, axis=axis, sizes=sizes)
        first, later = time_cells(ours, theirs, "first_round_calls_per_second"), time_cells(ours, theirs)
        memory = [f"{run['first_round_peak_mb']:.0f}, {run['peak_mb']:.0f}" for run in (ours, theirs)]
        rows.append([f"`{workload}`, {'length' if axis else 'batch'} 1 to {sizes}", *first, *later, " / ".join(memory)])
    times = ["First round, ms", "Speed-up", "Later rounds, ms", "Speed-up"]
    print_table(["A new size on every call (ours / theirs)", *times, "Peak MB after one round, and all"], rows)


def two_callers(contest: Contest) -> None:
    rows = []
    for workload in SHARED:
        shared = contest.both(workload, callers=2)
        apart = contest.both(workload, CALLER_THREAD + threads_config(1), callers=2, sessions=2)
        runs = [shared[0], apart[0], shared[1], apart[1]]
        rows.append([f"`{workload}`", *(f"{figure(rate(run))} ({run['peak_mb']:.0f})" for run in runs)])
    kinds = ["One session", "Two one-thread sessions", "TensorFlow, one", "TensorFlow, two"]
    print_table(["Two callers: calls a second (peak MB)", *kinds], rows)


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, {max(CPUS)})
            yield
        finally:
            process.kill()


def crowded(contest: Contest) -> None:
    threads = min(4 * len(CPUS), 127)
    rows = []
    for workload in CROWDED:
        with busy_core():
            busy = contest.both(workload)
        rows.append(
            [f"`{workload}`", *time_cells(*busy), *time_cells(*contest.both(workload, threads_config(threads)))]
        )
    kinds = ["One core busy, ms", "Speed-up", f"{threads} threads on {len(CPUS)} cores, ms", "Speed-up"]
    print_table(["Too few cores (ours / theirs)", *kinds], rows)


def idle(contest: Contest) -> None:
    ours, theirs = (
        contest.run(library, IDLE, {}, idle=1)["idle_cpu_seconds"] * 1e3
        for library in (contest.args.lib, contest.args.tensorflow)
    )
    print(f"In the second after its last call, a session used {ours:.2f} ms of CPU time. TensorFlow used {theirs:.2f}.")


CONDITIONS = {"sizes": changing_sizes, "callers": two_callers, "crowded": crowded, "idle": idle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="the library under test")
    parser.add_argument("--tensorflow", required=True, help="TensorFlow's own library")
    parser.add_argument("--configs", default="eigen-inline,onednn,onednn-inline", help="TensorFlow's; the best counts")
    parser.add_argument("--only", choices=CONDITIONS, action="append")
    parser.add_argument("--seconds", type=float, default=0.4)
    parser.add_argument("folders", nargs="+", type=Path, help="where workloads.py and length_workloads.py wrote")
    args = parser.parse_args()
    with built_driver() as driver:
        for name in args.only or CONDITIONS:
            CONDITIONS[name](Contest(driver, args))


if __name__ == "__main__":
    main()
