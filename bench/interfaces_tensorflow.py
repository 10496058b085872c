"""TensorFlow's side of the rows of interfaces.py that its C API has no call for. See interface_rows.h."""

import json
import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import tensorflow as tf


def print_row(name: str, seconds: float, answer: float) -> None:
    print(json.dumps({"name": name, "seconds": seconds, "answer": answer}), flush=True)


def pattern(*shape: int, first: float = 0) -> tf.Tensor:
    values = np.arange(np.prod(shape), dtype=np.float32) % 16 / 16
    values[0] = first
    return tf.constant(values.reshape(shape), tf.float32)


def time_tape(nodes: int) -> None:
    batch = pattern(32, 64)
    hidden, bias, last = weights = [tf.Variable(pattern(*shape)) for shape in ((64, 64), (64,), (64, 10))]

    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(tf.tanh(tf.matmul(batch, hidden) + bias), last)))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-6 * gradient, read_value=False)
        return loss

    answer = float(step())
    print_row("mlp", statistics.median(timeit.repeat(step, number=10, repeat=7)) / 10, answer)

    y = w = pattern(4, first=0.5)
    begin = time.perf_counter()
    with tf.GradientTape() as tape:
        tape.watch(w)
        for _ in range(nodes // 2):
            y = tf.tanh(y + w)
    answer = float(tf.reduce_sum(tape.gradient(y, w)))
    print_row("chain", time.perf_counter() - begin, answer)


def time_command(folder: Path) -> None:
    """What `saved_model_cli run --inputs x=x.npy --outdir .` does, once Python has imported TensorFlow."""
    begin = time.perf_counter()
    model = tf.saved_model.load(str(folder / "saved_model"))
    (result,) = model.signatures["serving_default"](tf.constant(np.load(folder / "x.npy"))).values()
    np.save(folder / "theirs.npy", result.numpy())
    print_row("run", time.perf_counter() - begin, float(np.abs(result.numpy()).sum(dtype=np.float64)))


if __name__ == "__main__":
    if sys.argv[1] == "tape":
        time_tape(int(sys.argv[2]))
    else:
        time_command(Path(sys.argv[3]))
