#!/usr/bin/env python3
"""Times the residual CNN on one rank, on two, and on two workers of TensorFlow. See bench/README.md."""

import argparse
import json
import math
import os
import socket
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tables import figure, print_table

BENCH = Path(__file__).resolve().parent
BATCH_SIZE = 32
TIME_LIMIT_S = 300
# Before and after a step's gradients, the ranks exchange their counts of examples, their scores and the chief's clock,
# and this model's batch statistics.
SMALL_EXCHANGES = 4
MPIRUN = ("mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "hwthread")
# Each way to run Runnel: its launcher, and whether the ranks train together.
WAYS = {
    "One rank": ((), False),
    "Two ranks, apart": (MPIRUN, False),
    "Two ranks, shared memory": (MPIRUN, True),
    "Two ranks, TCP": ((*MPIRUN, *"--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo".split()), True),
}
# The seconds for a round of messages, and the bytes a second, that the model assumes for each network.
NETWORKS = {"1 Gb/s": (100e-6, 0.11e9), "10 Gb/s": (30e-6, 1.1e9), "100 Gb/s RDMA": (5e-6, 11e9)}

Result = dict[str, Any]


def run_runnel(program: Path, way: str, steps: int) -> Result:
    """That of the slowest rank."""
    launcher, is_together = WAYS[way]
    command = [*launcher, str(program), "together" if is_together else "alone", str(steps)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=TIME_LIMIT_S, check=True).stdout
    results: list[Result] = [json.loads(line) for line in output.splitlines()]
    return max(results, key=lambda result: result["step"])


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


def run_tensorflow(python: str, settings: str, steps: int) -> Result | None:
    """That of the first worker, or nothing if these settings do not work."""
    cluster = {"worker": free_addresses(2)}
    with ExitStack() as stack:
        workers = []
        for index, cpu in enumerate(sorted(os.sched_getaffinity(0))[:2]):
            environment = {
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
                "TF_ENABLE_ONEDNN_OPTS": str(int("onednn" in settings)),
                "TF_CPP_MIN_LOG_LEVEL": "3",
                "OMP_NUM_THREADS": "1",
            }
            script = [python, "-B", str(BENCH / "distributed_tensorflow.py"), str(steps), *settings.split(",")]
            command = ["taskset", "-c", str(cpu), *script]
            workers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment))
            stack.callback(workers[-1].kill)
        lines = [worker.communicate(timeout=TIME_LIMIT_S)[0] for worker in workers]
    return json.loads(lines[0]) if all(lines) else None


def modelled_step(work: float, size: float, ranks: int, latency: float, bandwidth: float) -> float:
    """For a power of two of ranks, and no overlap. docs/distributed.md explains it."""
    rounds = math.ceil(math.log2(ranks) / 2)
    return work + (SMALL_EXCHANGES + 3) * rounds * latency + 2 * size * (ranks - 1) / ranks / bandwidth


def print_model(medians: dict[str, Result]) -> None:
    work, size = medians["Two ranks, apart"]["step"], 4 * medians["One rank"]["parameters"]
    rows = []
    for way, result in medians.items():
        if WAYS[way][1]:
            latency, bandwidth = result["small_sum"], size / (result["large_sum"] - 2 * result["small_sum"])
            modelled = modelled_step(work, size, 2, latency, bandwidth)
            rows.append([way, *map(figure, (latency * 1e6, bandwidth / 1e9, modelled * 1e3, result["step"] * 1e3))])
    print_table(["The model, checked", "Latency, µs", "GB/s", "Modelled, ms", "Measured, ms"], rows)
    counts = (8, 32, 64, 256)
    rows = [
        [name, *(f"{count * work / modelled_step(work, size, count, *network):.1f}x" for count in counts)]
        for name, network in NETWORKS.items()
    ]
    print_table(["Modelled speed-up", *(f"{count} machines" for count in counts)], rows)


def print_times(medians: dict[str, Result], rounds: dict[str, list[Result]], peers: dict[str, Result]) -> None:
    alone = medians["One rank"]["step"]
    rows = []
    for name, result in (medians | peers).items():
        ranks = 1 if name == "One rank" else 2
        times = [one["step"] * 1e3 for one in rounds.get(name, [result])]
        rate, speed_up = ranks * BATCH_SIZE / result["step"], ranks * alone / result["step"]
        spread = f"{figure(min(times))} to {figure(max(times))}" if len(times) > 1 else ""
        rows.append([name, figure(result["step"] * 1e3), spread, figure(rate), f"{speed_up:.2f}x"])
    print_table(["", "Step, ms", "Range", "Examples/s", "Against one rank"], rows)
    if peers:
        lead = min(peer["step"] for peer in peers.values()) / medians["Two ranks, shared memory"]["step"]
        print(f"Two ranks are {lead:.2f}x as fast as TensorFlow's best.\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build/release/bench/distributed_bench")
    parser.add_argument("--tensorflow", action="append", default=[], help="a Python that has it; may be repeated")
    parser.add_argument("--settings", nargs="+", default=["onednn,inline", "onednn", "inline", "onednn,inline,jit"])
    parser.add_argument("--rounds", type=int, default=5, help="of each way to run Runnel")
    parser.add_argument("--steps", type=int, default=20, help="in a round")
    options = parser.parse_args()

    rounds: dict[str, list[Result]] = {way: [] for way in WAYS}
    peers: dict[str, Result] = {}
    trials = [(python, settings) for python in options.tensorflow for settings in options.settings]
    for turn in range(options.rounds):
        for way, results in rounds.items():
            results.append(run_runnel(options.program, way, options.steps))
        for python, settings in trials[turn :: options.rounds]:
            if result := run_tensorflow(python, settings, options.steps):
                peers[f"TensorFlow {result['version']}: {settings}"] = result
            else:
                print(f"{python} does not work with {settings}", file=sys.stderr)
    medians = {
        way: {key: statistics.median(one[key] for one in ones) for key in ones[0]} for way, ones in rounds.items()
    }
    print_times(medians, rounds, peers)
    print_model(medians)
    counts = {result["parameters"] for result in (medians | peers).values()}
    if len(counts) > 1:
        print(f"The models differ: they have {sorted(counts)} parameters", file=sys.stderr)
    return 0 if len(counts) == 1 and (peers or not trials) else 1


if __name__ == "__main__":
    sys.exit(main())
