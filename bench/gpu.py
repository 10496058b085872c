#!/usr/bin/env python3
"""Times Runnel on a GPU beside PyTorch and JAX, and checks its answers against its own on the CPU.

Each step starts from arrays in the host's memory and ends with its result there.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from driver import Record, agrees, built_driver, measure
from gpu_peers import PEERS, random_inputs

HERE = Path(__file__).resolve().parent
# The folders that workloads.py writes, each at its own batch size and at some that keep a large card busy.
BATCHES = {
    "infer_mlp_b1": (1, 16384),
    "infer_small_cnn_b1": (1, 1024),
    "infer_resnet50_b1": (1, 8, 64),
    "train_mlp_b64": (64, 4096),
    "train_small_cnn_b128": (128, 2048),
}


def model_of(workload: str) -> str:
    return workload.rpartition("_b")[0]


def with_batch(workload: Path, batch: int, folder: Path) -> Path:
    """The same SavedModel, with fresh inputs of another batch size."""
    folder.mkdir()
    (folder / "saved_model").symlink_to((workload / "saved_model").resolve())
    lines = [line.split() for line in (workload / "workload.txt").read_text().splitlines()]
    for words in lines:
        if words[0] == "feed":
            words[4] = str(batch)
    (folder / "workload.txt").write_text("".join(" ".join(words) + "\n" for words in lines))
    for variant, inputs in enumerate(random_inputs(model_of(workload.name), batch)):
        for key, value in zip("xy", inputs, strict=False):
            value.tofile(folder / f"{key}.{variant}")
    return folder


def time_runnel(driver: Path, workload: Path, args: argparse.Namespace) -> Record:
    def run(seconds: float, **env: str) -> Record:
        record = measure(
            driver, args.lib, workload, {"RUNNEL_CACHE_DIR": str(workload / "cache"), **env}, seconds=seconds
        )
        if "error" in record:
            sys.exit(f"{workload.name}: {record['error']}")
        return record

    gpu = {"RUNNEL_DEVICE": "gpu", "RUNNEL_TF32": str(int(args.tf32))}
    reference, cold, warm = run(0, RUNNEL_DEVICE="cpu"), run(0, **gpu), run(args.seconds, **gpu)
    error = np.abs(warm["answer"] - reference["answer"]).max() / np.abs(reference["answer"]).max()
    if not args.tf32 and not agrees(warm, reference):
        sys.exit(f"{workload.name}: the GPU's answers are off by {error:.2g} of the largest")
    return {**warm, "error": error, "cold_seconds": cold["first_answer_seconds"]}


def time_peer(peer: str, cases: list[str], args: argparse.Namespace) -> dict[str, Record]:
    command = [sys.executable, str(HERE / "gpu_peers.py"), peer, str(args.seconds), *cases]
    done = subprocess.run(command + ["--tf32"] * args.tf32, stdout=subprocess.PIPE, text=True, check=False)
    records = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    print(peer, records, file=sys.stderr, flush=True)
    return {record["case"]: record for record in records}


def print_tables(ours: dict[str, Record], peers: dict[str, dict[str, Record]]) -> None:
    def cells(case: str, key: str, scale: float, form: str) -> list[str]:
        return [format(runs[case][key] * scale, form) if case in runs else "failed" for runs in (ours, *peers.values())]

    def print_row(*row: str) -> None:
        print("|", " | ".join(row), "|")

    print_row("Microseconds a step", "runnel", *peers, "Error")
    for case, run in ours.items():
        print_row(case, *cells(case, "seconds", 1e6, ",.1f"), f"{run['error']:.0e}")
    print_row("Seconds to a first answer", "runnel, empty cache", "runnel", *peers)
    for case, run in ours.items():
        print_row(case, f"{run['cold_seconds']:.2f}", *cells(case, "first_answer_seconds", 1, ".2f"))
    for name, rivals in [*((peer, [runs]) for peer, runs in peers.items()), ("the best of them", list(peers.values()))]:
        times = {case: [runs[case]["seconds"] for runs in rivals if case in runs] for case in ours}
        if ratios := [min(found) / ours[case]["seconds"] for case, found in times.items() if found]:
            print(f"{statistics.geometric_mean(ratios):.2f}x as fast as {name}, over {len(ratios)} workloads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, help="the folder that workloads.py wrote")
    parser.add_argument("--lib", required=True, help="Runnel's libtensorflow.so")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each workload")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 in every library; errors are only shown")
    args = parser.parse_args()

    ours = {}
    with tempfile.TemporaryDirectory() as scratch, built_driver() as driver:
        for name in args.only:
            for batch in BATCHES[name]:
                case = f"{model_of(name)}_b{batch}"
                ours[case] = time_runnel(driver, with_batch(args.models / name, batch, Path(scratch) / case), args)
                print(case, ours[case]["seconds"], file=sys.stderr, flush=True)
    print_tables(ours, {peer: time_peer(peer, list(ours), args) for peer in args.peers})


if __name__ == "__main__":
    main()
