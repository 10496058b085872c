#!/usr/bin/env python3
"""Launches examples/distributed_training and tests/distributed with two and three ranks on this machine.

The example must reach the weights of one process, also when a rank is killed and other numbers of ranks go on.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
# It divides evenly among one, two and three ranks.
ALL_EXAMPLES = 96
# Past the end of the first epoch.
STEPS = 700
# The weights are about 0.1, and a step's sums are taken in another order.
TOLERANCE = 1e-5
TIME_LIMIT_S = 120
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")


class CheckError(Exception):
    """A check did not hold."""


def launched(ranks: int, command: list[str]) -> list[str]:
    return command if ranks == 1 else [*MPIRUN, "-n", str(ranks), *command]


def run(command: list[str]) -> str:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=TIME_LIMIT_S, check=False
    )
    if done.returncode != 0:
        raise CheckError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def process_of_rank(launcher: int, rank: int) -> int:
    for children in Path(f"/proc/{launcher}/task").glob("*/children"):
        for child in children.read_text().split():
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
                return int(child)
    raise CheckError(f"mpirun has no child of rank {rank}")


def newest_step(folder: Path) -> int:
    return max((int(path.stem.split("-")[1]) for path in folder.glob("model-*.index")), default=0)


class Checks:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build = build
        self.scratch = scratch

    def example(self, ranks: int, steps: int, *more: str | Path) -> list[str]:
        arguments = ["--batch", ALL_EXAMPLES // ranks, "--steps", steps, *more]
        return launched(ranks, [str(self.build / "bin/distributed_training"), *map(str, arguments)])

    def expect_weights_of_one_process(self, weights: Path, steps: int) -> None:
        reference = self.scratch / f"alone-{steps}"
        if not reference.exists():
            run(self.example(1, steps, "--weights", reference))
        names = [path.name for path in reference.iterdir()]
        gap = max(float(np.abs(np.load(weights / name) - np.load(reference / name)).max()) for name in names)
        print(f"  after {steps} steps, the weights are within {gap:.1e} of one process's")
        if not gap <= TOLERANCE:
            raise CheckError(f"that is over {TOLERANCE}")

    def tests(self, ranks: int) -> None:
        run(launched(ranks, [str(self.build / "tests/test_distributed"), "--gtest_brief=1"]))

    def same_weights(self, ranks: int) -> None:
        weights = self.scratch / f"ranks-{ranks}"
        run(self.example(ranks, STEPS, "--weights", weights))
        self.expect_weights_of_one_process(weights, STEPS)

    def kill_a_rank(self, folder: Path) -> None:
        command = self.example(2, 10**9, "--folder", folder)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
            try:
                deadline = time.monotonic() + TIME_LIMIT_S
                while newest_step(folder) == 0 and job.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.01)
                os.kill(process_of_rank(job.pid, 1), signal.SIGKILL)
                output = job.communicate(timeout=TIME_LIMIT_S)[0]
            finally:
                job.terminate()
        if job.returncode == 0 or not re.search(r"\brank 1\b", output):
            raise CheckError(f"the job should fail and name rank 1, but ended with status {job.returncode}:\n{output}")

    def restarts(self) -> None:
        folder, weights = self.scratch / "run", self.scratch / "resumed"
        self.kill_a_rank(folder)
        for ranks in (2, 3, 1):
            last = newest_step(folder)
            output = run(self.example(ranks, last + STEPS // 3, "--folder", folder, "--weights", weights))
            if output.count(f"goes on from '{folder}/model-{last}'") != 1:
                raise CheckError(f"{ranks} ranks should say once that they go on from step {last}:\n{output}")
        self.expect_weights_of_one_process(weights, newest_step(folder))


def passes(name: str, check: Callable[[], None]) -> bool:
    started = time.monotonic()
    try:
        check()
    except (CheckError, OSError, subprocess.TimeoutExpired) as error:
        print(f"{name}: FAILED: {error}", flush=True)
        return False
    print(f"{name} ({time.monotonic() - started:.1f} s): ok", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="the build's folder")
    build = parser.parse_args().build.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(build, Path(scratch))
        named: dict[str, Callable[[], None]] = {}
        for ranks in (2, 3):
            named[f"the tests with {ranks} ranks"] = partial(checks.tests, ranks)
            named[f"the example with {ranks} ranks"] = partial(checks.same_weights, ranks)
        named["a killed rank, and restarts with 2, 3 and 1"] = checks.restarts
        results = [passes(name, check) for name, check in named.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
