"""The networks and optimizers of workloads.py in JAX."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax import Array, lax, nn
from jax import numpy as jnp

from gpu_cases import (
    ADAM_EPSILON,
    EFFICIENTNET_B0_STAGES,
    MOBILENET_V2_STAGES,
    NORM_EPSILON,
    NORM_MOMENTUM,
    RESIDUAL_CNN_BLOCKS,
    RESNET50_EPSILON,
    RESNET50_STAGES,
    WEIGHT_DECAY,
    Settings,
)

Activation = Callable[[Array], Array]
Tree = Any  # Nested lists and tuples of arrays.


class Layers:
    """One pass through a network. Each layer takes the next of the weights; given none, it draws them with NumPy.

    As under PyTorch's autocast, products and convolutions take and give the narrow type, while the statistics of
    norms and the weights that are being trained stay in float32.
    """

    def __init__(self, settings: Settings, training: bool, weights: Tree = None, statistics: Tree = None) -> None:
        self.settings, self.training, self.dtype = settings, training, jnp.dtype(settings.precision)
        self.given_weights = None if weights is None else iter(weights)
        self.given_statistics = None if statistics is None else iter(statistics)
        self.weights: list[Tree] = []  # Those that were drawn.
        self.statistics: list[Tree] = []  # The batch norms' moving averages: as drawn, or else after this pass.
        self.parameters = 0  # How many were drawn.
        self.rng = np.random.default_rng(0)

    def draw(self, *shape: int, mean: float = 0, deviation: float = 0.02) -> np.ndarray:
        self.parameters += math.prod(shape)
        return np.asarray(mean + deviation * self.rng.standard_normal(shape, dtype=np.float32))

    def draw_kernel(self, *shape: int) -> np.ndarray:
        return self.draw(*shape, deviation=math.prod(shape[:-1]) ** -0.5)

    def draw_norm(self, width: int) -> list[np.ndarray]:
        return [self.draw(width, mean=1), self.draw(width)]

    def take(self, draw: Callable[[], list[np.ndarray]], narrow: bool = True) -> list[Array]:
        """For inference, weights are narrowed once, as Runnel's are."""
        dtype = self.dtype if narrow else np.float32
        if self.given_weights is not None:
            return [weight.astype(dtype) for weight in next(self.given_weights)]
        self.weights.append([weight.astype(np.float32 if self.training else dtype) for weight in draw()])
        # This pass is traced only for its shapes. With real arrays it could start the device, ahead of the clock.
        return [jnp.zeros(weight.shape, dtype) for weight in self.weights[-1]]

    def dense(self, x: Array, width: int) -> Array:
        kernel, bias = self.take(lambda: [self.draw_kernel(x.shape[-1], width), self.draw(width)])
        return x.astype(self.dtype) @ kernel + bias

    def embed(self, tokens: Array, vocabulary: int, width: int) -> Array:
        [table] = self.take(lambda: [self.draw(vocabulary, width)], narrow=False)
        return table[tokens]

    def convolve(self, x: Array, kernel: Array, stride: int) -> Array:
        size, groups = kernel.shape[0], x.shape[3] // kernel.shape[2]
        # Where Keras pads on one side, this pads on both: the work is the same, and cuDNN needs no padded copy.
        return lax.conv_general_dilated(
            x.astype(self.dtype),
            kernel,
            (stride, stride),
            [(size // 2, size // 2)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )

    def conv(self, x: Array, width: int, size: int, stride: int = 1) -> Array:
        kernel, bias = self.take(lambda: [self.draw_kernel(size, size, x.shape[3], width), self.draw(width)])
        return self.convolve(x, kernel, stride) + bias

    def enlarge(self, x: Array, width: int) -> Array:
        """A transposed convolution of size and stride 2. Its windows do not overlap, so it is one product."""
        batch, rows, columns, inputs = x.shape
        kernel, bias = self.take(lambda: [self.draw(2, 2, width, inputs, deviation=inputs**-0.5), self.draw(width)])
        y = jnp.einsum("nhwi,rcoi->nhrwco", x.astype(self.dtype), kernel)
        return y.reshape(batch, 2 * rows, 2 * columns, width) + bias

    def folded_conv_norm(
        self,
        x: Array,
        width: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
        epsilon: float = NORM_EPSILON,
    ) -> Array:
        """For inference, with a batch norm of mean 0 and variance 1 folded into the weights, as Runnel folds it."""

        def draw() -> list[np.ndarray]:
            kernel = self.draw_kernel(size, size, x.shape[3] // groups, width)
            shift = self.draw(width) if bias else 0
            scale, offset = self.draw_norm(width)
            scale = scale / math.sqrt(1 + epsilon)
            return [kernel * scale, shift * scale + offset]

        kernel, offset = self.take(draw)
        return self.convolve(x, kernel, stride) + offset

    def training_conv_norm(self, x: Array, width: int, size: int, stride: int = 1) -> Array:
        [kernel] = self.take(lambda: [self.draw_kernel(size, size, x.shape[3], width)])
        y, mean, variance = self.normalize(self.convolve(x, kernel, stride), (0, 1, 2))
        if self.given_statistics is None:
            self.statistics.append(np.stack([np.zeros(width, np.float32), np.ones(width, np.float32)]))
        else:
            latest = jnp.stack([mean.ravel(), variance.ravel()])
            self.statistics.append(NORM_MOMENTUM * next(self.given_statistics) + (1 - NORM_MOMENTUM) * latest)
        return y.astype(self.dtype)

    def layer_norm(self, x: Array) -> Array:
        return self.normalize(x, (x.ndim - 1,))[0]

    def normalize(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
        """Also gives the mean and the variance, which come from one pass over x."""
        scale, offset = self.take(lambda: self.draw_norm(x.shape[-1]), narrow=False)
        x = x.astype(np.float32)
        mean = x.mean(axes, keepdims=True)
        variance = jnp.maximum((x * x).mean(axes, keepdims=True) - mean * mean, 0)
        return (x - mean) * (lax.rsqrt(variance + NORM_EPSILON) * scale) + offset, mean, variance

    def attention(self, x: Array, heads: int, causal: bool) -> Array:
        batch, length, width = x.shape
        query, key, value = jnp.unstack(self.dense(x, 3 * width).reshape(batch, length, 3, heads, -1), axis=2)
        # cuDNN's fused attention takes only 16-bit floats.
        implementation = "cudnn" if self.settings.on_gpu and self.dtype != np.float32 else "xla"
        attended = nn.dot_product_attention(query, key, value, is_causal=causal, implementation=implementation)
        return self.dense(attended.reshape(x.shape), width)

    def lstm(self, x: Array, width: int, both_ways: bool = False) -> Array:
        """Time is the first axis. The inputs' products come before the loop, and the two directions share it."""

        def draw() -> list[np.ndarray]:
            ways = [
                [self.draw_kernel(x.shape[2], 4 * width), self.draw_kernel(width, 4 * width), self.draw(4 * width)]
                for _ in range(1 + both_ways)
            ]
            return [np.stack(weights) for weights in zip(*ways, strict=True)]

        def one_way(x: Array, kernel: Array, recurrent: Array, bias: Array) -> Array:
            def advance(state: Tree, from_input: Array) -> Tree:
                hidden, cell = state
                admit, keep, new, show = jnp.split((from_input + hidden @ recurrent).astype(np.float32), 4, axis=1)
                cell = nn.sigmoid(keep) * cell + nn.sigmoid(admit) * jnp.tanh(new)
                hidden = (nn.sigmoid(show) * jnp.tanh(cell)).astype(self.dtype)
                return (hidden, cell), hidden

            zeros = jnp.zeros((x.shape[1], width))
            # Unrolled, the steps can share a CUDA Graph. XLA's loop would launch each from the host.
            return lax.scan(advance, (zeros.astype(self.dtype), zeros), x @ kernel + bias, unroll=True)[1]

        x, weights = x.astype(self.dtype), self.take(draw)
        if not both_ways:
            return one_way(x, *(weight[0] for weight in weights))
        forward, backward = jax.vmap(one_way)(jnp.stack([x, x[::-1]]), *weights)
        return jnp.concatenate([forward, backward[::-1]], 2)


def max_pool(x: Array, size: int = 2, pad: int = 0) -> Array:
    pads = [(0, 0), (pad, pad), (pad, pad), (0, 0)]
    return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), pads)


def dense_stack(n: Layers, x: Array, widths: Sequence[int], activation: Activation) -> Array:
    for width in widths[:-1]:
        x = activation(n.dense(x, width))
    return n.dense(x, widths[-1])


def small_cnn(n: Layers, x: Array) -> Array:
    for width in (32, 64):
        x = max_pool(nn.relu(n.conv(x, width, 3)))
    return dense_stack(n, x.reshape(len(x), -1), [128, 10], nn.relu)


def residual_cnn(n: Layers, x: Array) -> Array:
    x = n.conv(x, 16, 3)
    for width, stride in RESIDUAL_CNN_BLOCKS:
        skip = x if stride == 1 else n.conv(x, width, 1, stride)
        x = nn.relu(n.training_conv_norm(x, width, 3, stride))
        x = nn.relu(skip + n.training_conv_norm(x, width, 3))
    return n.dense(x.mean((1, 2)), 10)


def resnet50(n: Layers, x: Array) -> Array:
    """As Keras has it, with biases, and with the stride in each block's first convolution."""

    def unit(x: Array, width: int, size: int, stride: int = 1) -> Array:
        return n.folded_conv_norm(x, width, size, stride, bias=True, epsilon=RESNET50_EPSILON)

    x = max_pool(nn.relu(unit(x, 64, 7, 2)), 3, 1)
    for width, blocks, first_stride in RESNET50_STAGES:
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            skip = unit(x, 4 * width, 1, stride) if block == 0 else x
            x = nn.relu(unit(nn.relu(unit(x, width, 1, stride)), width, 3))
            x = nn.relu(skip + unit(x, 4 * width, 1))
    return n.dense(x.mean((1, 2)), 1000)


def inverted_residuals(
    n: Layers, x: Array, stages: Sequence[Sequence[int]], activation: Activation, excites: bool
) -> Array:
    x = activation(n.folded_conv_norm(x, 32, 3, 2))
    for expansion, width, blocks, first_stride, size in stages:
        for block in range(blocks):
            wide, stride = expansion * x.shape[3], first_stride if block == 0 else 1
            y = activation(n.folded_conv_norm(x, wide, 1)) if expansion > 1 else x
            y = activation(n.folded_conv_norm(y, wide, size, stride, groups=wide))
            if excites:
                y *= nn.sigmoid(dense_stack(n, y.mean((1, 2)), [x.shape[3] // 4, wide], nn.silu))[:, None, None]
            y = n.folded_conv_norm(y, width, 1)
            x = x + y if block > 0 else y
    return n.dense(activation(n.folded_conv_norm(x, 1280, 1)).mean((1, 2)), 1000)


def unet(n: Layers, x: Array) -> Array:
    def block(x: Array, width: int) -> Array:
        return nn.relu(n.conv(nn.relu(n.conv(x, width, 3)), width, 3))

    skips = []
    for width in (16, 32, 64):
        skips.append(block(x, width))
        x = max_pool(skips[-1])
    x = block(x, 128)
    for skip in reversed(skips):
        x = block(jnp.concatenate([n.enlarge(x, skip.shape[3]), skip], 3), skip.shape[3])
    return n.conv(x, 2, 1)


def transformer(
    n: Layers, tokens: Array, vocabulary: int, width: int, heads: int, depth: int, outputs: int, causal: bool
) -> Array:
    positions = 0.02 * np.random.default_rng(0).standard_normal((tokens.shape[1], width), dtype=np.float32)
    x = n.embed(tokens, vocabulary, width) + positions
    for _ in range(depth):
        x = n.layer_norm(x + n.attention(x, heads, causal))
        x = n.layer_norm(x + dense_stack(n, x, [4 * width, width], lambda y: nn.gelu(y, approximate=False)))
    return n.dense(x, outputs)


def recurrent(
    n: Layers, tokens: Array, vocabulary: int, width: int, depth: int, outputs: int, both_ways: bool
) -> Array:
    x = n.embed(tokens.T, vocabulary, width)
    for _ in range(depth):
        x = n.lstm(x, width, both_ways)
    return n.dense(x.swapaxes(0, 1), outputs)


NETWORKS: dict[str, Callable[[Layers, Array], Array]] = {
    "infer_mlp": lambda n, x: dense_stack(n, x, [64, 64, 64, 4], jnp.tanh),
    "infer_small_cnn": small_cnn,
    "infer_mobilenet_v2": lambda n, x: inverted_residuals(n, x, MOBILENET_V2_STAGES, nn.relu6, False),
    "infer_efficientnet_b0": lambda n, x: inverted_residuals(n, x / 255, EFFICIENTNET_B0_STAGES, nn.silu, True),
    "infer_resnet50": resnet50,
    "infer_unet": unet,
    "infer_encoder": lambda n, x: transformer(n, x, 30000, 384, 12, 6, 2, causal=False),
    "infer_bilstm": lambda n, x: recurrent(n, x, 20000, 128, 1, 17, both_ways=True),
    "train_mlp": lambda n, x: dense_stack(n, x, [256, 128, 10], nn.relu),
    "train_small_cnn": small_cnn,
    "train_residual_cnn": residual_cnn,
    "train_lstm": lambda n, x: recurrent(n, x, 2000, 200, 2, 2000, both_ways=False),
    "train_transformer": lambda n, x: transformer(n, x, 1000, 128, 4, 4, 1000, causal=True),
}
OPTIMIZERS = {
    "train_mlp": optax.adam(1e-3, eps=ADAM_EPSILON),
    "train_small_cnn": optax.adam(1e-3, eps=ADAM_EPSILON),
    "train_residual_cnn": optax.sgd(0.01, 0.9),
    "train_lstm": optax.chain(optax.clip_by_global_norm(5.0), optax.sgd(1.0)),
    "train_transformer": optax.adamw(1e-4, eps=ADAM_EPSILON, weight_decay=WEIGHT_DECAY),
}
