#!/usr/bin/env python3
"""Times epochs of three of the examples beside the same models in Keras and PyTorch. See bench/README.md."""

import argparse
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tables import figure, print_table
from training_data import BATCH_SIZES, IMAGES, LABELS, LENGTH, read_idx, write_idx

BENCH = Path(__file__).resolve().parent
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
LICENCES = Path("/usr/share/common-licenses")
TRIAL_STEPS, TRIAL_EPOCHS = 32, 3
# Each side draws its own initial values and orders, which moves a short run's loss by several percent.
LOSS_TOLERANCE = 0.2
PARAMETERS = re.compile(r"Total +([\d,]+)")
EPOCH = re.compile(r"epoch (\d+).*? loss (\S+)")

Settings = frozenset[str]


@dataclass(frozen=True)
class Peer:
    script: str
    # A search starts with `first_guess`, and turns each of `switches` the other way in turn.
    switches: tuple[str, ...]
    first_guess: Settings


PEERS = {
    "keras": Peer("training_keras.py", ("jit", "onednn", "inline", "multistep", "arrays"), frozenset({"onednn"})),
    "torch": Peer("training_torch.py", ("fused", "channels_last", "compile"), frozenset({"fused", "channels_last"})),
}


@dataclass(frozen=True)
class Run:
    parameters: int
    first_seconds: float
    steady_seconds: float
    loss: float


class RunError(Exception):
    """A side ended badly. It holds the end of what that printed."""


def watch(command: list[str], environment: dict[str, str] | None = None) -> Run:
    """Runs one side. An epoch lasts from the line of the one before, or that of the parameters, to its own."""
    parameters, loss, lines = 0, math.nan, []
    ends: dict[int, float] = {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | (environment or {})
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if found := EPOCH.match(line):
                ends[int(found[1])], loss = time.perf_counter(), float(found[2])
            elif not ends and (found := PARAMETERS.match(line)):
                ends[0], parameters = time.perf_counter(), int(found[1].replace(",", ""))
    if process.returncode != 0 or 0 not in ends or len(ends) < 3:
        raise RunError(f"{shlex.join(command)} did not train for two epochs or more:\n{''.join(lines[-10:])}")
    first, *steady = (end - start for start, end in pairwise(ends.values()))
    return Run(parameters, first, min(steady), loss)


def run_example(programs: Path, model: str, data: Path, epochs: int) -> Run:
    return watch([str(programs / model), "--data" if data.is_dir() else "--text", str(data), "--epochs", str(epochs)])


def run_peer(peer: Peer, python: str, model: str, data: Path, epochs: int, settings: Settings) -> Run:
    command = [python, str(BENCH / peer.script), model, str(data), str(epochs), *settings]
    return watch(command, {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": str(int("onednn" in settings))})


def write_data(model: str, steps: int | None, scratch: Path) -> Path:
    """The example's own data, or as much as makes an epoch of `steps`. All three sides read this one copy."""
    count = steps * BATCH_SIZES[model] if steps else None
    path = scratch / f"{model}-{steps}"
    if model == "fashion_mnist":
        path.mkdir(exist_ok=True)
        for name in (IMAGES, LABELS):
            values = read_idx(FASHION_MNIST / name)
            # A last batch of another size would make XLA and torch.compile compile again.
            write_idx(path / name, values[: count or len(values) - len(values) % BATCH_SIZES[model]])
            write_idx(path / name.replace("train", "t10k"), values[:1])  # Testing is no part of an epoch.
    else:
        text = b"".join(file.read_bytes() for file in sorted(LICENCES.iterdir()) if not file.is_symlink())
        path.write_bytes(text[: count * LENGTH + 1] if count else text)
    return path


def spelled(settings: Settings) -> str:
    return ",".join(sorted(settings))


def search(peer: Peer, python: str, model: str, data: Path, skipped: set[str]) -> Settings:
    def trial(settings: Settings) -> float:
        try:
            seconds = run_peer(peer, python, model, data, TRIAL_EPOCHS, settings).steady_seconds
        except RunError as error:
            print(error, file=sys.stderr)
            return math.inf
        print(f"{model}, {peer.script}, {spelled(settings)}: {seconds:.3f} s", file=sys.stderr)
        return seconds

    best = (trial(peer.first_guess), peer.first_guess)
    for switch in (switch for switch in peer.switches if switch not in skipped):
        other = best[1] ^ {switch}
        best = min(best, (trial(other), other), key=lambda result: result[0])
    return best[1]


def disagreement(ours: Run, theirs: Run) -> str | None:
    if ours.parameters != theirs.parameters:
        return f"it trains {theirs.parameters} parameters, and the example {ours.parameters}"
    if not math.isclose(ours.loss, theirs.loss, rel_tol=LOSS_TOLERANCE):
        return f"its loss ends at {theirs.loss:.3f}, and the example's at {ours.loss:.3f}"
    return None


def compare(model: str, args: argparse.Namespace, scratch: Path) -> bool:
    """Prints the model's table, and gives whether the sides agree."""
    data = write_data(model, args.steps, scratch)
    ours = run_example(args.bin, model, data, args.epochs)
    runs = [("runnel", ours)]
    for name, peer in PEERS.items():
        for python in getattr(args, name):
            settings = dict(args.use).get((model, name))
            if settings is None:
                skipped = set() if args.compile else {"compile"}
                settings = search(peer, python, model, write_data(model, TRIAL_STEPS, scratch), skipped)
            runs.append((f"{name}={spelled(settings)}", run_peer(peer, python, model, data, args.epochs, settings)))
    rows = [
        [
            side,
            *map(figure, (run.steady_seconds, run.steady_seconds / ours.steady_seconds, run.first_seconds, run.loss)),
        ]
        for side, run in runs
    ]
    print_table([f"{model}, {ours.parameters:,} parameters", "Epoch, s", "Over Runnel's", "First, s", "Loss"], rows)
    problems = [f"{model}, {side}: {problem}" for side, run in runs if (problem := disagreement(ours, run))]
    for problem in problems:
        print(problem, file=sys.stderr)
    return not problems


def chosen_settings(text: str) -> tuple[tuple[str, str], Settings]:
    found = re.fullmatch(r"(\w+):(\w+)=([\w,]*)", text)
    if not found or found[1] not in BATCH_SIZES or found[2] not in PEERS:
        raise argparse.ArgumentTypeError(f"'{text}' is not like char_rnn:keras=onednn,multistep")
    settings, known = frozenset(found[3].split(",")) - {""}, PEERS[found[2]].switches
    if not settings.issubset(known):
        raise argparse.ArgumentTypeError(f"the settings of {found[2]} are {', '.join(known)}")
    return (found[1], found[2]), settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=BENCH.parent / "build/release/bin", help="the examples' folder")
    for name in PEERS:
        parser.add_argument(f"--{name}", action="append", default=[], metavar="PYTHON", help="repeat for other builds")
    parser.add_argument("--only", action="append", choices=BATCH_SIZES, help="a model; otherwise all three")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, help="cuts the data down to this many batches")
    parser.add_argument("--compile", action="store_true", help="lets the search try torch.compile")
    parser.add_argument(
        "--use", nargs="+", action="extend", default=[], type=chosen_settings, metavar="MODEL:PEER=SETTINGS"
    )
    args = parser.parse_args()
    if args.epochs < 2 or (args.steps is not None and args.steps < 1):
        parser.error("it takes at least two epochs, of at least one step")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            agreed = [compare(model, args, Path(scratch)) for model in args.only or BATCH_SIZES]
    except (OSError, RunError) as error:
        sys.exit(str(error))
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
