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
from subprocess import PIPE
from typing import Any

from tables import figure, print_table

BENCH = Path(__file__).resolve().parent
BATCH_SIZE = 32
TIME_LIMIT_S = 300
# A step's gradients and its counts of examples each take two series of rounds. Its batch statistics, its scores and the
# chief's clock each take one.
SERIES_OF_ROUNDS = 7
MPIRUN = ("mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "hwthread")
OVER_TCP = ("--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo")
# Each way to run Runnel: its launcher, and whether the ranks train together.
WAYS = {
    "One rank": ((), False),
    "Two ranks, apart": (MPIRUN, False),
    "Two ranks, shared memory": (MPIRUN, True),
    "Two ranks, TCP": ((*MPIRUN, *OVER_TCP), True),
}
# The seconds for a round of messages, and the bytes a second, that the model assumes for each network.
NETWORKS = {"1 Gb/s": (100e-6, 0.11e9), "10 Gb/s": (30e-6, 1.1e9), "100 Gb/s RDMA": (5e-6, 11e9)}

Result = dict[str, Any]


def slowest(lines: list[str]) -> Result:
    results: list[Result] = [json.loads(line) for line in lines]
    return max(results, key=lambda result: result["step"])


def run_runnel(program: Path, way: str, steps: int) -> Result:
    launcher, is_together = WAYS[way]
    command = [*launcher, str(program), "together" if is_together else "alone", str(steps)]
    output = subprocess.run(command, stdout=PIPE, text=True, timeout=TIME_LIMIT_S, check=True).stdout
    return slowest(output.splitlines())


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


class Workers:
    """Two of TensorFlow's, which take many seconds to start and so wait between their rounds."""

    def __init__(self, python: str, settings: str, lifetime: ExitStack) -> None:
        self.settings = settings
        self.processes: list[subprocess.Popen[str]] = []
        cluster = {"worker": free_addresses(2)}
        for index, cpu in enumerate(sorted(os.sched_getaffinity(0))[:2]):
            environment = os.environ | {
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
                "TF_ENABLE_ONEDNN_OPTS": str(int("onednn" in settings)),
                "TF_CPP_MIN_LOG_LEVEL": "3",
                "OMP_NUM_THREADS": "1",
            }
            script = [python, "-B", str(BENCH / "distributed_tensorflow.py"), *settings.split(",")]
            command = ["taskset", "-c", str(cpu), *script]
            process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=environment)
            self.processes.append(lifetime.enter_context(process))
            lifetime.callback(process.kill)

    def read(self) -> list[str]:
        return [process.stdout.readline().strip() for process in self.processes if process.stdout]

    def run(self, steps: int) -> Result:
        for process in self.processes:
            print(steps, file=process.stdin, flush=True)
        return slowest(self.read())


def start_tensorflow(trials: list[tuple[str, str]], lifetime: ExitStack) -> dict[str, Workers]:
    """Those whose settings work, by name."""
    warm = {}
    for workers in [Workers(python, settings, lifetime) for python, settings in trials]:
        versions = workers.read()
        if all(versions):
            warm[f"TensorFlow {versions[0]}: {workers.settings}"] = workers
        else:
            print(f"TensorFlow does not work with {workers.settings}", file=sys.stderr)
    return warm


def take_turns(program: Path, peers: dict[str, Workers], count: int, steps: int) -> dict[str, list[Result]]:
    rounds: dict[str, list[Result]] = {name: [] for name in (*WAYS, *peers)}
    for _ in range(count):
        for name, results in rounds.items():
            results.append(peers[name].run(steps) if name in peers else run_runnel(program, name, steps))
    return rounds


def modelled_step(work: float, size: float, ranks: int, latency: float, bandwidth: float) -> float:
    """For a power of two of ranks, and no overlap. docs/distributed.md explains it."""
    rounds = math.ceil(math.log2(ranks) / 2)
    return work + SERIES_OF_ROUNDS * rounds * latency + 2 * size * (ranks - 1) / ranks / bandwidth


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


def print_times(medians: dict[str, Result], rounds: dict[str, list[Result]]) -> None:
    alone = medians["One rank"]["step"]
    rows = []
    for name, result in medians.items():
        ranks = 1 if name == "One rank" else 2
        times = [one["step"] * 1e3 for one in rounds[name]]
        rate, speed_up = ranks * BATCH_SIZE / result["step"], ranks * alone / result["step"]
        spread = f"{figure(min(times))} to {figure(max(times))}"
        rows.append([name, figure(result["step"] * 1e3), spread, figure(rate), f"{speed_up:.2f}x"])
    print_table(["Processes", "Step, ms", "Range", "Examples/s", "Against one rank"], rows)
    if peers := [result["step"] for name, result in medians.items() if name not in WAYS]:
        lead = min(peers) / medians["Two ranks, shared memory"]["step"]
        print(f"Two ranks are {lead:.2f}x as fast as TensorFlow's best.\n")


def report(rounds: dict[str, list[Result]]) -> bool:
    """Whether all trained the same model."""
    medians = {
        name: {key: statistics.median(one[key] for one in ones) for key in ones[0]} for name, ones in rounds.items()
    }
    print_times(medians, rounds)
    print_model({way: medians[way] for way in WAYS})
    counts = {result["parameters"] for result in medians.values()}
    if len(counts) > 1:
        print(f"The models differ: they have {sorted(counts)} parameters", file=sys.stderr)
    return len(counts) == 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=BENCH.parent / "build/release/bench/distributed_bench")
    parser.add_argument("--tensorflow", action="append", default=[], help="a Python that has it; may be repeated")
    parser.add_argument("--settings", nargs="+", default=["onednn,inline", "onednn", "inline", "onednn,inline,jit"])
    parser.add_argument("--rounds", type=int, default=5, help="of each side")
    parser.add_argument("--steps", type=int, default=12, help="in a round")
    options = parser.parse_args()

    trials = [(python, settings) for python in options.tensorflow for settings in options.settings]
    with ExitStack() as lifetime:
        peers = start_tensorflow(trials, lifetime)
        rounds = take_turns(options.program, peers, options.rounds, options.steps)
    return 0 if report(rounds) and (peers or not trials) else 1


if __name__ == "__main__":
    sys.exit(main())
