"""Five of workloads.py's models in PyTorch and JAX, with random weights. Prints a JSON line for each case."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

Array = Any  # A tensor of either library.
Inputs = tuple[np.ndarray, ...]
Step = Callable[[Inputs], np.ndarray]

VARIANTS = 4
CLASSES = 10
INPUT_SHAPES = {
    "infer_mlp": (32,),
    "infer_small_cnn": (28, 28, 1),
    "infer_resnet50": (224, 224, 3),
    "train_mlp": (784,),
    "train_small_cnn": (28, 28, 1),
}
rng = np.random.default_rng(0)


def random_inputs(model: str, batch: int) -> list[Inputs]:
    def draw() -> Inputs:
        x = rng.standard_normal((batch, *INPUT_SHAPES[model]), dtype=np.float32)
        return (x, rng.integers(CLASSES, size=batch, dtype=np.int32)) if model.startswith("train") else (x,)

    return [draw() for _ in range(VARIANTS)]


class Weights:
    """Hands out a model's weights in order. The first pass makes them, and later ones are given them."""

    def __init__(self, given: list[Array], make: Callable[[np.ndarray], Array] | None = None) -> None:
        self.values, self.make, self.used = given, make, 0

    def take(self, *shape: int, fan_in: int = 0) -> Array:
        if self.make:
            value = rng.standard_normal(shape) / fan_in**0.5 if fan_in else rng.uniform(0.5, 1, shape)
            self.values.append(self.make(value.astype(np.float32)))
        self.used += 1
        return self.values[self.used - 1]


class Layers(Protocol):
    def dense(self, x: Array, width: int) -> Array: ...
    def conv(self, x: Array, width: int, size: int, stride: int = 1) -> Array: ...
    def norm(self, x: Array) -> Array: ...
    def pool(self, x: Array, size: int, pad: int) -> Array: ...
    def average(self, x: Array) -> Array: ...
    def relu(self, x: Array) -> Array: ...
    def tanh(self, x: Array) -> Array: ...


def resnet50(n: Layers, x: Array) -> Array:
    """As Keras has it, with the stride in each block's first convolution."""
    x = n.pool(n.relu(n.norm(n.conv(x, 64, 7, 2))), 3, 1)
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            skip = n.norm(n.conv(x, 4 * width, 1, stride)) if block == 0 else x
            x = n.relu(n.norm(n.conv(x, width, 1, stride)))
            x = n.relu(n.norm(n.conv(x, width, 3)))
            x = n.relu(skip + n.norm(n.conv(x, 4 * width, 1)))
    return n.dense(n.average(x), 1000)


def forward(model: str, n: Layers, x: Array) -> Array:
    if model == "infer_resnet50":
        return resnet50(n, x)
    if model == "infer_mlp":
        for _ in range(3):
            x = n.tanh(n.dense(x, 64))
        return n.dense(x, 4)
    if model == "train_mlp":
        x = n.relu(n.dense(x, 256))
    else:
        for width in (32, 64):
            x = n.pool(n.relu(n.conv(x, width, 3)), 2, 0)
    return n.dense(n.relu(n.dense(x.reshape(x.shape[0], -1), 128)), CLASSES)


def torch_steps(compiled: bool, tf32: bool) -> Callable[[str, Inputs], Step]:
    import torch
    from torch.nn import functional

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True

    class TorchLayers(Weights):
        """Channels are first, which suits cuDNN's float32 kernels."""

        def dense(self, x: Array, width: int) -> Array:
            return functional.linear(x, self.take(width, x.shape[1], fan_in=x.shape[1]), self.take(width))

        def conv(self, x: Array, width: int, size: int, stride: int = 1) -> Array:
            kernel = self.take(width, x.shape[1], size, size, fan_in=x.shape[1] * size * size)
            return functional.conv2d(x, kernel, self.take(width), stride, size // 2)

        def norm(self, x: Array) -> Array:
            return functional.batch_norm(x, *[self.take(x.shape[1]) for _ in range(4)])

        def pool(self, x: Array, size: int, pad: int) -> Array:
            return functional.max_pool2d(x, size, 2, pad)

        def average(self, x: Array) -> Array:
            return x.mean((2, 3))

        def relu(self, x: Array) -> Array:
            return torch.relu(x)

        def tanh(self, x: Array) -> Array:
            return torch.tanh(x)

    def make(model: str, example: Inputs) -> Step:
        trains = len(example) > 1
        # Images are random, so reading their bytes as channels first spares PyTorch a transposition.
        x_shape = (len(example[0]), example[0].shape[-1], *example[0].shape[1:-1])
        buffers = [torch.from_numpy(value).cuda() for value in example]
        weights: list[Array] = []
        making = TorchLayers(weights, lambda value: torch.from_numpy(value).cuda().requires_grad_(trains))
        forward(model, making, buffers[0].view(x_shape)[:1])
        optimizer = torch.optim.Adam(weights, fused=True, capturable=compiled) if trains else None

        def output(x: Array, y: Array = None) -> Array:
            logits = forward(model, TorchLayers(weights), x.view(x_shape))
            return functional.cross_entropy(logits, y.long()) if trains else logits

        if compiled:
            torch.compiler.reset()
        function = torch.compile(output, dynamic=False, fullgraph=True) if compiled else output

        def compute() -> Array:
            with torch.set_grad_enabled(trains):
                result = function(*buffers)
            if optimizer:
                optimizer.zero_grad()
                result.backward()
                optimizer.step()
            return result.detach()

        def recorded() -> Callable[[], Array]:
            """The whole step as one CUDA Graph, the optimizer included."""
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    compute()
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, stream=stream):
                result = compute()
            return lambda: graph.replay() or result

        run = recorded() if compiled else compute

        def step(inputs: Inputs) -> np.ndarray:
            for buffer, value in zip(buffers, inputs, strict=True):
                buffer.copy_(torch.from_numpy(value), non_blocking=True)
            return np.asarray(run().cpu().numpy())

        return step

    torch.zeros(1).cuda()
    return make


def jax_steps(tf32: bool) -> Callable[[str, Inputs], Step]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import optax

    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "highest")

    class JaxLayers(Weights):
        def dense(self, x: Array, width: int) -> Array:
            return x @ self.take(x.shape[1], width, fan_in=x.shape[1]) + self.take(width)

        def conv(self, x: Array, width: int, size: int, stride: int = 1) -> Array:
            kernel = self.take(size, size, x.shape[3], width, fan_in=x.shape[3] * size * size)
            pads, layouts = [(size // 2, size // 2)] * 2, ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layouts)
            return y + self.take(width)

        def norm(self, x: Array) -> Array:
            mean, variance, scale, offset = (self.take(x.shape[3]) for _ in range(4))
            return (x - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + offset

        def pool(self, x: Array, size: int, pad: int) -> Array:
            pads = [(0, 0), (pad, pad), (pad, pad), (0, 0)]
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, size, size, 1), (1, 2, 2, 1), pads)

        def average(self, x: Array) -> Array:
            return x.mean((1, 2))

        def relu(self, x: Array) -> Array:
            return jax.nn.relu(x)

        def tanh(self, x: Array) -> Array:
            return jax.numpy.tanh(x)

    def make(model: str, example: Inputs) -> Step:
        made: list[Array] = []
        jax.eval_shape(lambda x: forward(model, JaxLayers(made, lambda value: value), x), example[0])
        weights = jax.device_put(made)
        predict = jax.jit(lambda weights, x: forward(model, JaxLayers(weights), x))
        if len(example) == 1:
            return lambda inputs: np.asarray(predict(weights, *inputs))
        adam = optax.adam(1e-3)

        def loss(weights: Array, x: Array, y: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(predict(weights, x), y).mean()

        def update(state: Array, x: Array, y: Array) -> Array:
            value, gradients = jax.value_and_grad(loss)(state[0], x, y)
            changes, moments = adam.update(gradients, state[1])
            return (optax.apply_updates(state[0], changes), moments), value

        state, train = (weights, adam.init(weights)), jax.jit(update, donate_argnums=0)

        def step(inputs: Inputs) -> np.ndarray:
            nonlocal state
            state, value = train(state, *inputs)
            return np.asarray(value)

        return step

    jax.devices("gpu")
    return make


PEERS: dict[str, Callable[[bool], Callable[[str, Inputs], Step]]] = {
    "torch-eager": lambda tf32: torch_steps(False, tf32),
    "torch-compiled": lambda tf32: torch_steps(True, tf32),
    "jax": jax_steps,
}


def median_seconds(step: Step, inputs: list[Inputs], seconds: float) -> float:
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < 10 or time.perf_counter() < stop:
        start = time.perf_counter()
        step(inputs[len(times) % VARIANTS])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("cases", nargs="+", help="such as train_mlp_b64")
    parser.add_argument("--tf32", action="store_true")
    args = parser.parse_args()
    make = PEERS[args.peer](args.tf32)
    for case in args.cases:
        model, _, batch = case.rpartition("_b")
        inputs = random_inputs(model, int(batch))
        start = time.perf_counter()
        step = make(model, inputs[0])
        step(inputs[0])
        first = time.perf_counter() - start
        seconds = median_seconds(step, inputs, args.seconds)
        print(json.dumps({"case": case, "seconds": seconds, "first_answer_seconds": first}), flush=True)


if __name__ == "__main__":
    main()
