#!/usr/bin/env python3
"""Runs a short form of every program in examples/, and checks that it learns and writes what it should.

An example prints its loss on lines such as "step 50: loss 0.1234". Each runs in an empty folder of its own.
"""

import argparse
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOSS = re.compile(r"\bloss ([^\s,;]+)")
TIME_LIMIT_S = 120
SHORT_TEXT = "/usr/share/common-licenses/GPL-3"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True)
class Rule:
    """What must hold of the losses that a run prints, in their order."""

    wording: str
    holds: Callable[[list[float]], bool]


def ends_below(limit: float) -> Rule:
    return Rule(f"start above {limit} and end below it", lambda losses: losses[0] > limit > losses[-1])


def tests_below(limit: float) -> Rule:
    """For a program whose last loss is that of its test set, and whose first comes after some training."""
    return Rule(f"end below {limit}", lambda losses: losses[-1] < limit)


def dips_below(limit: float) -> Rule:
    return Rule(f"start above {limit} and at some time be below it", lambda losses: losses[0] > limit > min(losses))


@dataclass(frozen=True)
class Example:
    name: str
    arguments: str
    # None for a program that trains nothing.
    losses: Rule | None
    writes: tuple[str, ...] = ()


# Keep each to a few seconds.
EXAMPLES = (
    # It prints only the test loss. Guessing would give 2.3.
    Example("boosted_trees", "--trees 5", tests_below(0.9)),
    # Knowing only how common each character is would give a loss of 3.1.
    Example("char_rnn", f"--text {SHORT_TEXT} --epochs 4", ends_below(2.8)),
    Example("custom_op", "", None),
    # A discriminator that guesses has a loss of 2 ln 2, or 1.39. It need not stay ahead of the generator.
    Example("dcgan", "--steps 100", dips_below(1.3), writes=("dcgan.png",)),
    # check_distributed.py launches it with several ranks.
    Example("distributed_training", "--steps 300", tests_below(0.8)),
    Example("fashion_mnist", "--steps 600 --export model", ends_below(0.35), writes=("model/saved_model.pb",)),
    # Guessing among five classes would give 1.6.
    Example("fine_tuning", "--steps 100", tests_below(0.35), writes=("tuned_model/saved_model.pb",)),
    # The noise's variance is 0.01.
    Example("linear_regression", "--steps 100", ends_below(0.012)),
    Example("neural_style", "--steps 50 --size 64", ends_below(0.1), writes=("neural_style.png",)),
    Example("resnet", "--steps 100", tests_below(1.1)),
    Example("seq2seq", "--steps 100", ends_below(0.2)),
    Example("transformer", f"--text {SHORT_TEXT} --epochs 4", ends_below(2.8)),
)


def loss_problems(rule: Rule, output: str) -> Iterator[str]:
    losses = [float(text) for text in LOSS.findall(output)]
    if not losses:
        yield 'it printed no line such as "step 1: loss 0.1234"'
    elif not all(map(math.isfinite, losses)) or not rule.holds(losses):
        yield f"its loss should be finite, {rule.wording}, but was {losses}"


def file_problems(names: tuple[str, ...], folder: Path) -> Iterator[str]:
    for name in names:
        path = folder / name
        if not path.is_file() or path.stat().st_size == 0:
            yield f"it did not write {name}"
        elif path.suffix == ".png" and not path.read_bytes().startswith(PNG_SIGNATURE):
            yield f"{name} is not a PNG file"


def run_problems(example: Example, programs: Path) -> Iterator[str]:
    command = [str(programs / example.name), *example.arguments.split()]
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=TIME_LIMIT_S, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            yield str(error)
            return
        if run.returncode != 0:
            yield f"it ended with status {run.returncode}: {run.stderr.strip()}"
            return
        if example.losses:
            yield from loss_problems(example.losses, run.stderr + run.stdout)
        yield from file_problems(example.writes, Path(folder))


def passes(example: Example, programs: Path) -> bool:
    started = time.monotonic()
    problems = "; ".join(run_problems(example, programs))
    verdict = f"FAILED: {problems}" if problems else "ok"
    print(
        f"{example.name} {example.arguments}".strip() + f" ({time.monotonic() - started:.1f} s): {verdict}", flush=True
    )
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the examples to run; otherwise all of them")
    parser.add_argument("--bin", type=Path, default=ROOT / "build/release/bin", help="the folder of the programs")
    options = parser.parse_args()

    names = set(options.names) or {source.stem for source in (ROOT / "examples").glob("*.cc")}
    unlisted = sorted(names - {example.name for example in EXAMPLES})
    for name in unlisted:
        row = f'Example("{name}", "--steps 100", ends_below(LIMIT))'
        print(f"{name}: FAILED: it has no row. Add one such as {row} to EXAMPLES in scripts/check_examples.py")
    chosen = [example for example in EXAMPLES if not options.names or example.name in names]
    with ThreadPoolExecutor(max_workers=2) as pool:
        results = list(pool.map(lambda example: passes(example, options.bin.resolve()), chosen))
    return 0 if all(results) and not unlisted else 1


if __name__ == "__main__":
    sys.exit(main())
