#!/usr/bin/env python3
"""Prints the share of the conformance cases made of ops with kernels that pass.

A gradient case also needs a gradient function for each op on its path. The first figure leaves out the cases that lack
one, and the second counts them as failures.
"""

import argparse
import json
import lzma
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def ops_lacking(command: Path) -> tuple[set[str], set[str]]:
    """The ops with no kernel, and those with no gradient."""
    table = subprocess.run([command, "ops", "--tsv"], check=True, capture_output=True, text=True).stdout
    rows = [line.split("\t") for line in table.splitlines()[1:]]
    return {op for op, kernel, _ in rows if kernel == "no"}, {op for op, _, gradient in rows if gradient == "no"}


def cases_and_ops(conformance: Path) -> Iterator[tuple[str, set[str]]]:
    for path in sorted((conformance / "cases").glob("*.jsonl.xz")):
        with lzma.open(path, "rt") as lines:
            for case in map(json.loads, lines):
                yield case["id"], set(case["ops"])


def run_cases(conformance: Path, library: Path, ids: list[str], jobs: int) -> dict[str, str]:
    """Why each failing case failed."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.json"
        options = [f"--lib={library}", "--all-gradients", f"--jobs={jobs}", f"--json={results}"]
        command = [sys.executable, "-B", str(conformance / "run.py"), *options, *(f"--case={name}" for name in ids)]
        runner = subprocess.run(command, check=False, capture_output=True, text=True)
        if not results.exists():
            sys.exit(f"The runner gave no results:\n{runner.stdout}{runner.stderr}")
        failures: dict[str, str] = json.loads(results.read_text())["failures"]
        return failures


def blames_gradient(problem: str, ops_without_gradient: set[str]) -> bool:
    """Only the library knows which ops are on a gradient's path, and its error names the one that stopped it."""
    blamed = re.search(r"TF_AddGradients: got (?:NOT_FOUND|UNIMPLEMENTED): .*?node '[^']*' \((\w+)\)", problem)
    return blamed is not None and blamed[1] in ops_without_gradient


def share(passed: int, total: int) -> str:
    return f"{passed} of {total} ({passed / max(total, 1):.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("conformance", type=Path, help="the folder that holds run.py and cases/")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="the build folder")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--list", action="store_true", help="print each failing case and why it fails")
    args = parser.parse_args()
    command = args.build / "bin/runnel"
    if not command.is_file():
        parser.error(f"there is no {command}; build the project first")

    no_kernel, no_gradient = ops_lacking(command)
    cases = {name: ops for name, ops in cases_and_ops(args.conformance) if not ops & no_kernel}
    if not cases:
        parser.error(f"no case in {args.conformance / 'cases'} is made of ops with kernels")
    failures = run_cases(args.conformance, args.build / "lib/libtensorflow.so", list(cases), args.jobs)
    lacking = {name for name, problem in failures.items() if blames_gradient(problem, cases[name] & no_gradient)}
    if args.list:
        for name, problem in failures.items():
            print(f"{name}: {' '.join(problem.split())}")
    passed = len(cases) - len(failures)
    print(f"cases whose ops have kernels, and gradients where needed: {share(passed, len(cases) - len(lacking))}")
    print(f"cases whose ops have kernels: {share(passed, len(cases))}")


if __name__ == "__main__":
    main()
