"""Builds and runs driver.cc, and checks its answers."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]

XLA = {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit", "TF_ENABLE_ONEDNN_OPTS": "0"}
CALLER_THREAD = "28ffffffffffffffffff01"  # ConfigProto.inter_op_parallelism_threads = -1
TENSORFLOW_CONFIGS = {
    "eigen": ({"TF_ENABLE_ONEDNN_OPTS": "0"}, ""),
    "onednn": ({"TF_ENABLE_ONEDNN_OPTS": "1"}, ""),
    "xla": (XLA, ""),
    "eigen-inline": ({"TF_ENABLE_ONEDNN_OPTS": "0"}, CALLER_THREAD),
    "onednn-inline": ({"TF_ENABLE_ONEDNN_OPTS": "1"}, CALLER_THREAD),
}
TOLERANCE = 2e-3  # Of the largest magnitude; training losses drift a little within four steps.
# By TF_DataType. Other types must match exactly.
FLOAT_PARTS = {1: np.float32, 2: np.float64, 8: np.float32, 18: np.float64, 19: np.float16}


@contextmanager
def built_driver(name: str = "driver.cc", libraries: Sequence[Path] = ()) -> Iterator[Path]:
    """The driver has a C++ runtime of its own, so that each library loads the one that it was built for."""
    with tempfile.TemporaryDirectory() as scratch:
        driver, source = Path(scratch) / "driver", Path(__file__).with_name(name)
        compiled = driver.with_suffix(".o")
        headers = Path(__file__).resolve().parent.parent / "include"
        subprocess.run(["ccache", "g++", "-std=c++20", "-O2", "-I", headers, "-c", source, "-o", compiled], check=True)
        own_runtime = ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL"]
        subprocess.run(["g++", *own_runtime, compiled, *libraries, "-o", driver], check=True)
        yield driver


def measure_each(
    driver: Path, library: str, workloads: Sequence[Path], env: dict[str, str], **options: object
) -> list[Record]:
    """Gives the driver's figures and the answers for each workload, or else an error. driver.cc lists the options.

    The workloads share a process, so only the first has a true peak of memory and time to the first answer. Each
    has that process's standard error as its "log".
    """
    if not workloads:
        return []
    answer = driver.parent / "answer"
    settings = [f"{name}={value}" for name, value in {**options, "answer": answer}.items()]
    try:
        done = subprocess.run(
            [driver, library, ":".join(map(str, workloads)), *settings],
            capture_output=True,
            text=True,
            env={**os.environ, **env},
            timeout=180,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return [{"error": "timed out"} for _ in workloads]
    runs: list[Record] = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    for number, run in enumerate(runs):
        run["answer"] = np.fromfile(f"{answer}{number}", FLOAT_PARTS.get(run["dtype"], np.uint8))
        run["log"] = done.stderr
    if done.returncode:
        runs.append({"error": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:150]})
    return runs + measure_each(driver, library, workloads[len(runs) :], env, **options)


def measure(driver: Path, library: str, workload: Path, env: dict[str, str], **options: object) -> Record:
    return measure_each(driver, library, [workload], env, **options)[0]


def each_is_close(got: np.ndarray, want: np.ndarray) -> bool:
    """Holds each finite element to its own size. One in which terms have cancelled keeps an error of their size."""
    finite = np.isfinite(want)
    sizes = np.abs(want[finite].astype(np.float64))
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    errors = np.abs(got[finite].astype(np.float64) - want[finite])
    return bool((errors <= TOLERANCE * sizes + float(np.finfo(want.dtype).eps) ** 0.5 * typical).all())


def agrees(run: Record, reference: Record) -> bool:
    """If the reference says `by_element`, a small element cannot hide behind the largest."""
    got, want = run["answer"], reference["answer"]
    if run["dtype"] != reference["dtype"] or got.shape != want.shape:
        return False
    if run["dtype"] not in FLOAT_PARTS:
        return bool((got == want).all())
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return False
    if reference.get("by_element") and not each_is_close(got, want):
        return False
    got, want = got[finite], want[finite]
    return bool(np.abs(got - want).max(initial=0) <= TOLERANCE * np.abs(want).max(initial=0))
