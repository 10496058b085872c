#!/usr/bin/env python3
"""Times Runnel on a GPU beside PyTorch and JAX, checks its answers against its own on the CPU, and lists the steps
that it left on the CPU.

Each step starts from arrays in the host's memory and ends with its result there.

Every time to a first answer is from a new process with empty compile caches, and includes the start of CUDA. Runnel's
starts before its library and the SavedModel are loaded. A peer's starts after its imports, with its weights already in
the host's memory, and ends before any CUDA Graph is captured. A model's other batch sizes then share that process, so
only the first has such a time.

Most of a run is the peers' compiling. To fit a time limit, split it with --only, --batches and --peers.
The status is 1 if Runnel fails, gives a wrong answer or falls back to the CPU.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from driver import Record, agrees, built_driver, measure
from gpu_cases import MODELS, PRECISIONS, random_inputs, workload_of
from gpu_peers import COMPILED_PEERS, PEERS
from gpu_placement import read_placement
from tables import figure, print_table

HERE = Path(__file__).resolve().parent
Runs = dict[str, Record]  # By case, such as train_mlp_b64. The record of a failure has only an "error".


def uses_tensor_cores(args: argparse.Namespace) -> bool:
    return bool(args.tf32 or args.precision != "float32")


def with_batch(workload: Path, name: str, batch: int, folder: Path) -> None:
    """Fills the folder with the same SavedModel, and fresh inputs of another batch size."""
    (folder / "saved_model").symlink_to((workload / "saved_model").resolve())
    lines = [line.split() for line in (workload / "workload.txt").read_text().splitlines()]
    for words in lines:
        if words[0] == "feed":
            words[4] = str(batch)
    (folder / "workload.txt").write_text("".join(" ".join(words) + "\n" for words in lines))
    for variant, inputs in enumerate(random_inputs(name, batch)):
        for key, value in zip("xy", inputs, strict=False):
            value.tofile(folder / f"{key}.{variant}")


def time_runnel(driver: Path, name: str, batch: int, args: argparse.Namespace) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        with_batch(args.models / workload_of(name), name, batch, Path(scratch))
        gpu = {
            "RUNNEL_DEVICE": "gpu",
            "RUNNEL_TF32": str(int(args.tf32)),
            "RUNNEL_PRECISION": args.precision,
            "RUNNEL_CACHE_DIR": f"{scratch}/cache",
            "CUDA_CACHE_PATH": f"{scratch}/cuda",
        }
        cpu = {"RUNNEL_DEVICE": "cpu", "RUNNEL_PRECISION": "float32"}
        runs = []
        for env, seconds in [(cpu, 0), (gpu, 0), ({**gpu, "RUNNEL_LOG_PLACEMENT": "1"}, args.seconds)]:
            runs.append(measure(driver, args.lib, Path(scratch), env, seconds=seconds))
            if "error" in runs[-1]:
                return runs[-1]
    reference, cold, warm = runs
    difference = float(np.abs(warm["answer"] - reference["answer"]).max() / np.abs(reference["answer"]).max())
    if not (math.isfinite(difference) if uses_tensor_cores(args) else agrees(warm, reference)):
        return {"error": f"the GPU's answers are off by {difference:.2g} of the largest"}
    model = MODELS[name]
    placement = read_placement(warm["log"], batch * math.prod(model.input_shape) if model.vocabulary else 0)
    if not placement.gpu_steps:
        return {"error": "the placement log has no step on the GPU"}
    return {
        "seconds": warm["seconds"],
        "first_answer_seconds": cold["first_answer_seconds"],
        "cached_first_answer_seconds": warm["first_answer_seconds"],
        "difference": difference,
        "on_token_ids": placement.on_token_ids,
        "fallback": placement.fallback,
    }


def peer_options(args: argparse.Namespace) -> list[str]:
    # cuDNN's float32 kernels have channels first, and those for tensor cores have them last.
    channels_last = args.channels == "last" if args.channels else uses_tensor_cores(args)
    flags = {"--tf32": args.tf32, "--cpu": args.peers_on_cpu, "--channels-last": channels_last}
    return [f"--precision={args.precision}", *(flag for flag, is_set in flags.items() if is_set)]


def time_peer(peer: str, name: str, batches: list[int], args: argparse.Namespace) -> list[Record]:
    """One record for each batch size. A failure may leave CUDA unusable, so the sizes after it get a new process."""
    if not batches:
        return []
    command = [sys.executable, str(HERE / "gpu_peers.py"), peer, name, *map(str, batches), f"--seconds={args.seconds}"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        caches = {key: f"{scratch}/{key}" for key in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")}
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **caches, "JAX_ENABLE_COMPILATION_CACHE": "0"}
        # A file keeps what was printed before a timeout, and unlike a pipe is not held open by compile workers.
        output = Path(scratch) / "output"
        with output.open("w") as file:
            try:
                done = subprocess.run(
                    command + peer_options(args), stdout=file, env=env, timeout=args.timeout, check=False
                )
                error = f"exit status {done.returncode}; see the standard error"
            except subprocess.TimeoutExpired:
                error = "timed out"
        records: list[Record] = [json.loads(line) for line in output.read_text().splitlines() if line.startswith("{")]
    if len(records) < len(batches):
        records.append({"error": error})
    return records + time_peer(peer, name, batches[len(records) :], args)


def recall_or_time_peer(peer: str, name: str, batches: list[int], args: argparse.Namespace) -> list[Record]:
    known = json.loads(args.remember.read_text()) if args.remember and args.remember.exists() else {}
    keys = {batch: " ".join([peer, f"{name}_b{batch}", *peer_options(args)]) for batch in batches}
    missing = [batch for batch, key in keys.items() if "seconds" not in known.get(key, {})]
    known |= {keys[batch]: run for batch, run in zip(missing, time_peer(peer, name, missing, args), strict=True)}
    if args.remember:
        args.remember.write_text(json.dumps(known, indent=1))
    return [known[key] for key in keys.values()]


def print_speed_up(ours: Runs, rivals: list[Runs], key: str, claim: str) -> None:
    """Against the best of the rivals on each case."""
    ratios = {
        case: min(times) / run[key]
        for case, run in ours.items()
        if key in run and (times := [runs[case][key] for runs in rivals if key in runs[case]])
    }
    if not ratios:
        return
    worst = min(ratios, key=ratios.__getitem__)
    ahead = sum(ratio > 1 for ratio in ratios.values())
    failures = sum(any("error" in runs[case] for runs in (ours, *rivals)) for case in ours)
    print(
        f"{statistics.geometric_mean(ratios.values()):.2f}x {claim}, as the geometric mean of {len(ratios)} cases.",
        f"Runnel is ahead in {ahead}; its worst is {ratios[worst]:.2f}x, on {worst}.",
        *([f"Cases with a failure: {failures}."] if failures else []),
    )


def print_report(ours: Runs, peers: dict[str, Runs]) -> None:
    def cell(run: Record, key: str, scale: float = 1) -> str:
        return "failed" if "error" in run else figure(run[key] * scale) if key in run else ""

    def checks(run: Record) -> list[str]:
        if "error" in run:
            return [""] * 3
        return [f"{run['difference']:.0e}", str(len(run["fallback"])), str(len(run["on_token_ids"]))]

    sides, first = {"runnel": ours, **peers}, "first_answer_seconds"
    print_table(
        ["Microseconds a step", *sides, "Error", "CPU fallback steps", "CPU steps on token ids"],
        [[case, *(cell(runs[case], "seconds", 1e6) for runs in sides.values()), *checks(ours[case])] for case in ours],
    )
    print_table(
        ["Seconds to a first answer", "runnel, cached kernels", *sides],
        [
            [case, cell(ours[case], f"cached_{first}"), *(cell(runs[case], first) for runs in sides.values())]
            for case in ours
        ],
    )
    for peer, runs in peers.items():
        print_speed_up(ours, [runs], "seconds", f"as fast as {peer}")
    if len(peers) > 1:
        print_speed_up(ours, list(peers.values()), "seconds", "as fast as the best of them")
    for peer in (peer for peer in peers if peer in COMPILED_PEERS):
        print_speed_up(ours, [peers[peer]], first, f"sooner to a first answer than {peer}")
    for case, run in ours.items():
        for key, label in [("fallback", "fallback"), ("on_token_ids", "on token ids")]:
            for line in run.get(key, []):
                print(f"{case}, {label}: {line}")
        for side, runs in sides.items():
            if "error" in runs[case]:
                print(f"{case}, {side} failed: {runs[case]['error']}")


def batch_choice(word: str) -> str:
    if word not in ("own", "large") and not (word.isdecimal() and int(word) > 0):
        raise argparse.ArgumentTypeError(f"'{word}' is not 'own', 'large' or a positive number")
    return word


def chosen_batches(name: str, choices: list[str]) -> list[int]:
    named = {"own": MODELS[name].batches[:1], "large": MODELS[name].batches[1:]}
    return sorted({batch for word in choices for batch in named.get(word) or [int(word)]})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, workloads = parser.add_argument, [workload_of(name) for name in MODELS]
    add("models", type=Path, help="the folder that workloads.py wrote")
    add("--lib", required=True, help="Runnel's libtensorflow.so")
    add("--only", nargs="+", choices=workloads, default=workloads, metavar="WORKLOAD", help="any of %(choices)s")
    add("--batches", nargs="+", type=batch_choice, default=["own", "large"], help="own, large or sizes")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with no names, Runnel runs alone")
    add("--seconds", type=float, default=0.5, help="how long to time each case")
    add("--tf32", action="store_true", help="allow TF32 in every library; errors are only shown")
    add(
        "--precision",
        choices=PRECISIONS,
        default="float32",
        help="the type of products and convolutions in every library; with 16 bits, errors are only shown",
    )
    add("--channels", choices=["first", "last"], help="PyTorch's layout; by default, last with TF32 or 16 bits")
    add("--timeout", type=float, default=240, help="the seconds that a peer's process may take")
    add("--remember", type=Path, metavar="FILE", help="keep the peers' times in this file, and use them again")
    add("--peers-on-cpu", action="store_true", help="run the peers on the CPU, to check their models")
    args = parser.parse_args()
    if missing := [name for name in args.only if not (args.models / name / "workload.txt").exists()]:
        parser.error(f"{args.models} lacks {', '.join(missing)}. Export with workloads.py, or choose with --only.")
    return args


def main() -> None:
    args = parse_arguments()
    ours: Runs = {}
    peers: dict[str, Runs] = {peer: {} for peer in args.peers}

    def keep(side: str, runs: Runs, case: str, record: Record) -> None:
        """Shows it at once, so that a run that is cut short still tells something."""
        runs[case] = record
        print(case, side, json.dumps(record), file=sys.stderr, flush=True)

    with built_driver() as driver:
        for name in (name for name in MODELS if workload_of(name) in args.only):
            batches = chosen_batches(name, args.batches)
            for batch in batches:
                keep("runnel", ours, f"{name}_b{batch}", time_runnel(driver, name, batch, args))
            for peer, runs in peers.items():
                for batch, record in zip(batches, recall_or_time_peer(peer, name, batches, args), strict=True):
                    keep(peer, runs, f"{name}_b{batch}", record)
    print_report(ours, peers)
    sys.exit(any("error" in run or run["fallback"] for run in ours.values()))


if __name__ == "__main__":
    main()
