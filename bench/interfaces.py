#!/usr/bin/env python3
"""Times eager calls, the tape, graphs, checkpoints and the command beside TensorFlow's same calls."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from driver import TENSORFLOW_CONFIGS, TOLERANCE, Record, built_driver
from tables import figure, print_table

Rows = dict[str, Record]
HERE = Path(__file__).resolve().parent
MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Group:
    size: int
    sides: tuple[str, ...]  # Ours.
    peer: str = "C"
    configs: tuple[str, ...] = ("eigen",)  # Those of TensorFlow to try.


GROUPS = {
    "eager": Group(0, ("C", "C++"), configs=("eigen", "onednn", "eigen-inline", "onednn-inline")),
    "tape": Group(10_000, ("C++",), peer="Python"),  # Ops in the chain.
    "build": Group(100_000, ("C", "C++")),  # Nodes.
    "gradients": Group(100_000, ("C", "C++")),
    "first_run": Group(100_000, ("C",), configs=("eigen", "eigen-inline")),
    # Times that the graph grows by ten nodes, which are then run.
    "session": Group(300, ("C",), configs=("eigen", "eigen-inline")),
    "checkpoint": Group(1024, ("C",)),  # Megabytes.
    "command": Group(256, ("runnel",), peer="Python"),  # Megabytes of input.
}
# The C API has no scopes, so its caller makes the names unique.
STAND_INS = {"scopes": "chain"}


def rows_of(command: Sequence[object], env: dict[str, str], limit: float) -> Rows:
    """A program that runs out of time gives the rows that it has finished."""
    try:
        done = subprocess.run(
            [str(word) for word in command], capture_output=True, env=os.environ | env, timeout=limit, check=False
        )
        if done.returncode:
            sys.exit(f"{command[0]} ended with status {done.returncode}: {done.stderr.decode()[-500:]}")
        output = done.stdout
    except subprocess.TimeoutExpired as late:
        print(f"{command[0]} was stopped after {limit} s", file=sys.stderr)
        output = late.stdout or b""
    return {row["name"]: row for row in map(json.loads, output.splitlines())}


def fastest(runs: list[Rows]) -> Rows:
    rows = sorted((row for run in runs for row in run.values()), key=lambda row: -row["seconds"])
    best = {row["name"]: row for row in rows}
    return {name: best[name] for run in runs for name in run}


def time_disk(folder: Path, megabytes: int) -> dict[str, float]:
    """Plain system calls on as many bytes: into the page cache, on to the disk, and back into fresh memory.

    Replacing a file also takes removing one.
    """
    piece, path = bytes(8 * MEGABYTE), folder / "plain"
    begin = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for _ in range(megabytes // 8):
            file.write(piece)
        written = time.perf_counter()
        os.fsync(file.fileno())
    synced = time.perf_counter()
    np.fromfile(path, np.uint8)
    read = time.perf_counter()
    path.unlink()
    removed = time.perf_counter()
    return {"save": written - begin, "replace": synced - begin + removed - read, "restore": read - synced}


def write_input(folder: Path, workload: Path, megabytes: int) -> None:
    """Repeats the first input of a workload that has one, of float32."""
    lines = (workload / "workload.txt").read_text().splitlines()
    _, _, key, _, _, *dims = next(line for line in lines if line.startswith("feed")).split()
    rows = np.fromfile(workload / f"{key}.0", np.float32).reshape(-1, *map(int, dims))
    np.save(folder / "x.npy", rows.repeat(megabytes * MEGABYTE // rows.nbytes, axis=0))
    (folder / "saved_model").symlink_to((workload / "saved_model").resolve())


def time_command(runnel: Path, folder: Path) -> Rows:
    results = folder / "ours"
    begin = time.perf_counter()
    command = [runnel, "run", folder / "saved_model", "--input", folder / "x.npy", "--output-dir", results]
    subprocess.run([str(word) for word in command], stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - begin
    answer = np.abs(np.load(next(results.iterdir()))).sum(dtype=np.float64)
    return {"run": {"name": "run", "seconds": seconds, "answer": float(answer)}}


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1e6)} µs" if seconds < 1e-3 else f"{figure(seconds * 1e3)} ms"


def table_row(label: str, ours: Record, theirs: Record | None, disk: float | None) -> list[str]:
    if theirs and not math.isclose(ours["answer"], theirs["answer"], rel_tol=TOLERANCE):
        sys.exit(f"{label}: the answer is {ours['answer']}, and TensorFlow's is {theirs['answer']}")
    beside = [duration(theirs["seconds"]), f"{theirs['seconds'] / ours['seconds']:.2f}x"] if theirs else ["", ""]
    return [label, duration(ours["seconds"]), *beside, duration(disk) if disk else "", str(ours.get("peak_mb", ""))]


def time_group(name: str, client: Path, folder: Path, args: argparse.Namespace) -> list[list[str]]:
    group, build = GROUPS[name], args.lib.resolve().parent.parent
    size = round(group.size * args.scale)

    def run(program: list[object], config: str = "", **env: str) -> Rows:
        return rows_of([*program, name, size, folder, config], env, args.limit)

    def ours(side: str) -> Rows:
        if side == "runnel":
            return time_command(build / "bin/runnel", folder)
        return run([client], LD_PRELOAD=str(args.lib)) if side == "C" else run([build / "bench/interface_bench"])

    def theirs(config: str) -> Rows:
        env, proto = TENSORFLOW_CONFIGS[config]
        if group.peer == "Python" and args.python:
            return run([args.python, "-B", HERE / "interfaces_tensorflow.py"], proto, **env)
        if group.peer == "C" and args.tensorflow:
            return run([client], proto, LD_PRELOAD=args.tensorflow, **env)
        return {}

    if name == "command":
        write_input(folder, args.model, size)
    disk: dict[str, float] = {}
    if name == "checkpoint":
        first, second = time_disk(folder, size), time_disk(folder, size)
        disk = {step: min(first[step], second[step]) for step in first}
    peer = fastest([theirs(config) for config in group.configs for _ in range(args.rounds)])
    return [
        table_row(f"{name}: {row} ({side})", record, peer.get(STAND_INS.get(row, row)), disk.get(row.split()[0]))
        for side in group.sides
        for row, record in fastest([ours(side) for _ in range(args.rounds)]).items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", type=Path, required=True, help="Runnel's libtensorflow.so, in a built checkout")
    parser.add_argument("--tensorflow", help="TensorFlow's own library")
    parser.add_argument("--python", help="a Python that has TensorFlow, for the tape and the command")
    parser.add_argument("--model", type=Path, help="the workload infer_mlp_b1, without which the command is left out")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--scale", type=float, default=1, help="a factor on the sizes")
    parser.add_argument("--rounds", type=int, default=1, help="the fastest counts")
    parser.add_argument("--limit", type=float, default=60, help="the seconds that one side may take over one group")
    args = parser.parse_args()

    rows = []
    with built_driver("interface_client.cc", [args.lib]) as client, tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            if name != "command" or args.model:
                rows += time_group(name, client, Path(folder), args)
    print_table(["Interface", "Runnel", "TensorFlow", "Speed-up", "Plain file", "Peak MB so far"], rows)


if __name__ == "__main__":
    main()
