#!/usr/bin/env python3
"""Times a C API library beside ONNX Runtime and OpenVINO, each at its best setting. Run convert.py first."""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime
import openvino

from driver import Record, agrees, built_driver, measure
from manifest import VARIANTS, read_feeds

CPUS = os.sched_getaffinity(0)
FLOAT32 = 1
INPUT_TYPES = {FLOAT32: np.float32, 3: np.int32}  # By TF_DataType.
ONE_THREAD_LIMIT = 3e-3  # A model that takes longer than this is not tried with one thread for each op.
SPIN_SECONDS = 0.15  # The workers of both runtimes spin for a while after a call, and would slow the next contender.


class Prepared(NamedTuple):
    """For each input, a call that copies neither it nor the result, and a way to read that result."""

    calls: list[Callable[[], object]]
    results: list[Callable[[], np.ndarray]]


class Setting(NamedTuple):
    name: str
    model: Path
    threads: int  # For each op.
    prepare: Callable[[Path, int, list[np.ndarray]], Prepared]


def prepare_onnxruntime(model: Path, threads: int, inputs: list[np.ndarray], parallel: bool = False) -> Prepared:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    if parallel:
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = len(CPUS)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed, fetch = session.get_inputs()[0].name, session.get_outputs()[0].name
    result = np.zeros_like(session.run(None, {feed: inputs[0]})[0])
    calls: list[Callable[[], object]] = []
    for value in inputs:
        binding = session.io_binding()
        binding.bind_cpu_input(feed, value)
        binding.bind_output(fetch, "cpu", 0, result.dtype, result.shape, result.ctypes.data)
        calls.append(partial(session.run_with_iobinding, binding))
    return Prepared(calls, [result.copy] * len(inputs))


def prepare_openvino(model: Path, threads: int, inputs: list[np.ndarray]) -> Prepared:
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 on a CPU that has it.
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    compiled = openvino.Core().compile_model(model, "CPU", properties)
    prepared = Prepared([], [])
    for value in inputs:
        request = compiled.create_infer_request()
        request.set_input_tensor(openvino.Tensor(value, shared_memory=True))
        # The base class's method skips the Python that sorts out inputs and wraps results.
        prepared.calls.append(partial(super(openvino.InferRequest, request).infer, {}, True, False))
        prepared.results.append(partial(lambda done: done.get_output_tensor().data.copy(), request))
    return prepared


def settings_for(workload: Path) -> dict[str, list[Setting]]:
    onnx, converted = workload / "model.onnx", workload / "model.xml"
    counts = sorted({len(CPUS), 1}, reverse=True)
    side_by_side = partial(prepare_onnxruntime, parallel=True)
    return {
        "onnxruntime": [
            *(Setting(f"threads={count}", onnx, count, prepare_onnxruntime) for count in counts),
            Setting("parallel nodes", onnx, 1, side_by_side),
        ],
        "openvino": [
            Setting(f"from {source}, threads={count}", model, count, prepare_openvino)
            for count in counts
            for source, model in (("TF", converted), ("ONNX", onnx))
        ],
    }


def median_seconds(prepared: Prepared, seconds: float) -> float:
    times: list[float] = []
    clock = time.perf_counter
    stop = clock() + seconds
    for call in itertools.cycle(prepared.calls):
        start = clock()
        call()
        end = clock()
        times.append(end - start)
        if end > stop and len(times) >= 5:
            break
    os.sched_setaffinity(0, CPUS)  # In case a runtime has pinned this thread.
    time.sleep(SPIN_SECONDS)
    return statistics.median(times)


def answers_of(prepared: Prepared) -> Record:
    answers = []
    for call, result in zip(prepared.calls, prepared.results, strict=True):
        call()
        answers.append(result().ravel())
    return {"dtype": FLOAT32, "answer": np.concatenate(answers)}


def pick_setting(
    settings: list[Setting], inputs: list[np.ndarray], reference: Record, seconds: float
) -> tuple[Record, Prepared | None]:
    """Tries each setting briefly, and keeps the fastest that gives the right answers."""
    trials: dict[str, float] = {}
    errors: dict[str, str] = {}
    best = None
    for setting in settings:
        fastest = min(trials.values(), default=None)
        if not setting.model.exists() or (setting.threads < len(CPUS) and fastest and fastest > ONE_THREAD_LIMIT):
            continue
        try:
            prepared = setting.prepare(setting.model, setting.threads, inputs)
            if not agrees(answers_of(prepared), reference):
                raise ValueError("wrong answer")
        except Exception as error:  # The runtimes have no common type of error.
            errors[setting.name] = " ".join(str(error).split())[-200:]
            continue
        trials[setting.name] = median_seconds(prepared, seconds)
        if fastest is None or trials[setting.name] < fastest:
            best = prepared
    if not trials:
        return {"error": next(iter(errors.values()), "not converted")}, None
    name = min(trials, key=trials.__getitem__)
    return {"setting": name, "seconds": trials[name], "trials": trials, "failed_settings": errors}, best


def compare(driver: Path, workload: Path, args: argparse.Namespace) -> Record:
    reference = measure(driver, args.lib, workload, {}, seconds=args.seconds / 2)
    if "error" in reference:
        return reference
    [feed] = read_feeds(workload)
    paths = [workload / f"{feed.key}.{variant}" for variant in range(VARIANTS)]
    inputs = [np.fromfile(path, INPUT_TYPES[feed.dtype]).reshape(feed.shape) for path in paths]
    row: Record = {"seconds": reference["seconds"]}
    chosen = {}
    for peer, settings in settings_for(workload).items():
        row[peer], chosen[peer] = pick_setting(settings, inputs, reference, args.seconds / 2)
    for _ in range(args.rounds):  # Alternating rounds share whatever noise the machine has.
        run = measure(driver, args.lib, workload, {}, seconds=args.seconds)
        if "error" in run:
            return run
        row["seconds"] = min(row["seconds"], run["seconds"])
        for peer, prepared in chosen.items():
            if prepared:
                row[peer]["seconds"] = min(row[peer]["seconds"], median_seconds(prepared, args.seconds))
    return row


def peer_text(peer: Record, ours: float) -> str:
    if "error" in peer:
        return f"  {peer['error'][-41:]:41}"
    return f"{peer['seconds'] * 1e3:12.4f}{peer['seconds'] / ours:7.2f}x  {peer['setting']:21}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", required=True, help="the library under test")
    parser.add_argument("--seconds", type=float, default=0.4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    parser.add_argument("workloads", nargs="+", type=Path, help="folders written by workloads.py")
    args = parser.parse_args()

    rows = {}
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}")
    print(f"{'workload':26}{'ms':>10}{'ONNX Runtime':>14}{'':29}{'OpenVINO':>12}")
    with built_driver() as driver:
        for workload in args.workloads:
            if not any((workload / name).exists() for name in ("model.onnx", "model.xml")):
                print(f"{workload.name:26}not converted for either", flush=True)
                continue
            row = rows[workload.name] = compare(driver, workload, args)
            if "error" in row:
                print(f"{workload.name:26}FAILED: {row['error']}", flush=True)
                continue
            peers = "".join(peer_text(row[peer], row["seconds"]) for peer in ("onnxruntime", "openvino"))
            print(f"{workload.name:26}{row['seconds'] * 1e3:10.4f}{peers}".rstrip(), flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    return int(any("error" in row for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
