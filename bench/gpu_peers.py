"""Times one model in PyTorch or JAX for gpu.py, with random weights. Prints a line of JSON for each batch size."""

import argparse
import json
import statistics
import time
from typing import Protocol

import numpy as np

from driver import Record
from gpu_cases import MODELS, PRECISIONS, WARM_UP_STEPS, Inputs, Settings, Step, random_inputs, trains

PEERS = ("torch-eager", "torch-compiled", "jax")
COMPILED_PEERS = ("torch-compiled", "jax")


class Peer(Protocol):
    """A model whose weights are in the host's memory. Nothing touches the GPU before `start`."""

    parameters: int

    def start(self, example: Inputs) -> Step: ...


def load(peer: str, name: str, settings: Settings) -> Peer:
    if peer == "jax":
        from gpu_jax import JaxPeer

        return JaxPeer(name, settings)
    from gpu_torch import TorchPeer

    return TorchPeer(name, settings, compiled=peer == "torch-compiled")


def median_seconds(step: Step, inputs: list[Inputs], seconds: float) -> float:
    """Like driver.cc, it times at least five steps."""
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < stop:
        start = time.perf_counter()
        step(inputs[len(times) % len(inputs)])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_case(peer: Peer, name: str, batch: int, seconds: float) -> Record:
    model, inputs = MODELS[name], random_inputs(name, batch)
    if peer.parameters != model.parameters:
        raise ValueError(f"it has {peer.parameters:,} parameters, and the Keras model has {model.parameters:,}")
    start = time.perf_counter()
    step = peer.start(inputs[0])
    answer = step(inputs[0])
    first_answer_seconds = time.perf_counter() - start
    for number in range(1, WARM_UP_STEPS):
        answer = step(inputs[number % len(inputs)])
    shape = () if trains(name) else (batch, *model.output_shape)
    if answer.shape != shape:
        raise ValueError(f"the answer has shape {answer.shape}, and the Keras model's has {shape}")
    if not np.isfinite(answer).all():
        raise ValueError("the answer is not finite")
    return {"seconds": median_seconds(step, inputs, seconds), "first_answer_seconds": first_answer_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("batches", type=int, nargs="+")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--channels-last", action="store_true")
    args = parser.parse_args()
    settings = Settings(args.precision, args.tf32, not args.cpu, args.channels_last)
    for number, batch in enumerate(args.batches):
        record = time_case(load(args.peer, args.model, settings), args.model, batch, args.seconds)
        if number > 0:  # CUDA has started, and the caches are no longer empty.
            del record["first_answer_seconds"]
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
