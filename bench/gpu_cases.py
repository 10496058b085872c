"""The neural networks of workloads.py, as the GPU benchmark runs them: their batches, inputs and arithmetic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manifest import VARIANTS

Inputs = tuple[np.ndarray, ...]
Step = Callable[[Inputs], np.ndarray]  # From arrays in the host's memory to the result back there.
WARM_UP_STEPS = 4  # Before the timed ones. PyTorch captures its CUDA Graph in the last.
PRECISIONS = ("float32", "float16", "bfloat16")


class Model(NamedTuple):
    batches: tuple[int, ...]  # The first is the workload's own, and the last keeps an H100 busy.
    input_shape: tuple[int, ...]  # Of one example.
    output_shape: tuple[int, ...]  # Of one example, before any loss.
    parameters: int  # How many Keras trains. Each peer is held to this, and to the output's shape.
    vocabulary: int = 0  # If not 0, the inputs are token ids.


MODELS = {
    "infer_mlp": Model((1, 16384), (32,), (4,), 10_692),
    "infer_small_cnn": Model((1, 1024), (28, 28, 1), (10,), 421_642),
    "infer_mobilenet_v2": Model((1, 128), (224, 224, 3), (1000,), 3_504_872),
    "infer_efficientnet_b0": Model((1, 128), (224, 224, 3), (1000,), 5_288_548),
    "infer_resnet50": Model((1, 8, 64), (224, 224, 3), (1000,), 25_583_592),
    "infer_unet": Model((1, 128), (128, 128, 3), (128, 128, 2), 482_050),
    "infer_encoder": Model((1, 128), (128,), (128, 2), 22_167_554, vocabulary=30000),
    "infer_bilstm": Model((1, 1024), (64,), (64, 17), 2_827_537, vocabulary=20000),
    "train_mlp": Model((64, 4096), (784,), (10,), 235_146),
    "train_small_cnn": Model((128, 2048), (28, 28, 1), (10,), 421_642),
    "train_residual_cnn": Model((32, 1024), (32, 32, 3), (10,), 175_146),
    "train_lstm": Model((20, 1024), (20,), (20, 2000), 1_443_600, vocabulary=2000),
    "train_transformer": Model((8, 256), (64,), (64, 1000), 1_050_088, vocabulary=1000),
}

# The stages of the three Keras applications. A stage's stride is that of its first block.
# Width, blocks, stride.
RESNET50_STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]
# Expansion, width, blocks, stride, side of the depthwise kernel.
MOBILENET_V2_STAGES = [
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 32, 3, 2, 3),
    (6, 64, 4, 2, 3),
    (6, 96, 3, 1, 3),
    (6, 160, 3, 2, 3),
    (6, 320, 1, 1, 3),
]
EFFICIENTNET_B0_STAGES = [
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
]
# Width and stride of each block.
RESIDUAL_CNN_BLOCKS = [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1)]

# Keras's defaults, where they are not those of PyTorch and Optax.
NORM_EPSILON = 1e-3
RESNET50_EPSILON = 1.001e-5
NORM_MOMENTUM = 0.99
ADAM_EPSILON = 1e-7
WEIGHT_DECAY = 0.004


class Settings(NamedTuple):
    """How a peer is to run."""

    precision: str  # Of products and convolutions.
    tf32: bool
    on_gpu: bool
    channels_last: bool  # For PyTorch. XLA picks its own layouts.


def trains(name: str) -> bool:
    return name.startswith("train")


def workload_of(name: str) -> str:
    """The folder that workloads.py writes for a model."""
    return f"{name}_b{MODELS[name].batches[0]}"


def random_inputs(name: str, batch: int) -> list[Inputs]:
    model, rng = MODELS[name], np.random.default_rng(0)

    def draw() -> Inputs:
        shape = (batch, *model.input_shape)
        x = (
            rng.integers(model.vocabulary, size=shape, dtype=np.int32)
            if model.vocabulary
            else rng.standard_normal(shape, dtype=np.float32)
        )
        *positions, classes = model.output_shape
        return (x, rng.integers(classes, size=(batch, *positions), dtype=np.int32)) if trains(name) else (x,)

    return [draw() for _ in range(VARIANTS)]
