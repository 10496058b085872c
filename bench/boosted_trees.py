"""Compares the boosted_trees example with scikit-learn's histogram boosting, on the same rows and settings.

The example's CPU time includes reading the tables and testing. That of scikit-learn is for training alone.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rdata
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

Table = NDArray[np.float64]  # The first column numbers the classes.

# Tables of the R package mlbench, and their label columns.
LABELS = {"LetterRecognition": "lettr", "Satellite": "classes", "DNA": "Class", "Shuttle": "Class"}
SETTINGS: dict[str, Any] = {"trees": 100, "depth": 6, "learning-rate": 0.1, "l2": 1.0, "buckets": 64}
TEST_SHARE = 0.3
ALLOWED_POINTS = 1.0


class Result(NamedTuple):
    percent: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.percent:.2f}% in {self.cpu_seconds:.2f} s"


def load_split(folder: Path, name: str) -> tuple[Table, Table]:
    frame = rdata.read_rda(folder / f"{name}.rda", default_encoding="ascii")[name]
    labels = frame.pop(LABELS[name]).cat.codes
    rows = np.random.default_rng(0).permutation(np.column_stack([labels, frame.astype(float)]))
    held_out = round(len(rows) * TEST_SHARE)
    return rows[held_out:], rows[:held_out]


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_example(program: Path, train: Table, test: Table, threads: int) -> Result:
    header = ",".join(["label", *(f"x{column}" for column in range(1, train.shape[1]))])
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    with tempfile.TemporaryDirectory() as folder:
        for name, table in (("train", train), ("test", test)):
            np.savetxt(f"{folder}/{name}.csv", table, "%.9g", ",", header=header, comments="")
        command = [str(program), f"{folder}/train.csv", f"--test={folder}/test.csv", f"--threads={threads}", *flags]
        start = children_cpu_seconds()
        output = subprocess.check_output(command, text=True)
    (percent,) = re.findall(r"([\d.]+)%", output)
    return Result(float(percent), children_cpu_seconds() - start)


def run_sklearn(train: Table, test: Table, threads: int) -> Result:
    model = HistGradientBoostingClassifier(
        max_iter=SETTINGS["trees"],
        max_depth=SETTINGS["depth"],
        learning_rate=SETTINGS["learning-rate"],
        l2_regularization=SETTINGS["l2"],
        max_bins=SETTINGS["buckets"],
        max_leaf_nodes=None,
        early_stopping=False,
    )
    with threadpool_limits(threads):
        start = time.process_time()
        model.fit(train[:, 1:], train[:, 0])
        seconds = time.process_time() - start
        return Result(100 * model.score(test[:, 1:], test[:, 0]), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(LABELS), help=f"any of {', '.join(LABELS)}")
    parser.add_argument("--program", type=Path, default=Path("build/release/bin/boosted_trees"))
    parser.add_argument("--data", type=Path, default=Path("/usr/lib/R/site-library/mlbench/data"))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    behind = []
    print("| Table | Test rows | Runnel | scikit-learn |\n|---|---|---|---|")
    for name in args.tables:
        train, test = load_split(args.data, name)
        ours, theirs = run_example(args.program, train, test, args.threads), run_sklearn(train, test, args.threads)
        print(f"| {name} | {len(test):,} | {ours} | {theirs} |", flush=True)
        if ours.percent < theirs.percent - ALLOWED_POINTS:
            behind.append(name)
    if behind:
        raise SystemExit(f"More than {ALLOWED_POINTS} point behind on {', '.join(behind)}")


if __name__ == "__main__":
    main()
