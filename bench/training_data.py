"""What training.py and its peers share: the examples' sizes, their data, and a peer's command line and output."""

import argparse
import gzip
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Number = Any  # A float, or a scalar of TensorFlow.

BATCH_SIZES = {"fashion_mnist": 128, "char_rnn": 32, "transformer": 32}
LEARNING_RATES = {"fashion_mnist": 0.004, "char_rnn": 0.005, "transformer": 0.002}
LENGTH = 64  # The characters in each piece of a text.
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@dataclass(frozen=True)
class Examples:
    """Inputs are pixels or the numbers of characters. Each target is one of `classes`."""

    inputs: NDArray[np.integer]
    targets: NDArray[np.integer]
    classes: int


@dataclass(frozen=True)
class Job:
    """Training one model in one process. Its `settings` are those of the peer that are turned on."""

    model: str
    examples: Examples
    epochs: int
    settings: frozenset[str]

    @property
    def batch_size(self) -> int:
        return BATCH_SIZES[self.model]

    @property
    def steps_per_epoch(self) -> int:
        return len(self.examples.inputs) // self.batch_size

    @property
    def classifies_images(self) -> bool:
        """That example also measures accuracy as it trains, and changes its rate."""
        return self.model == "fashion_mnist"

    def rate_factor(self, step: Number, minimum: Callable[[Number, float], Number]) -> Number:
        """It warms up for a tenth of the steps, while it falls to zero in a straight line."""
        steps = self.epochs * self.steps_per_epoch
        return minimum((step + 1) / (steps // 10 + 1), 1.0) * (1 - step / steps)


def read_idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(struct.unpack_from(f">{rank}I", content, 4))


def write_idx(path: Path, values: NDArray[np.uint8]) -> None:
    header = bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape)
    path.write_bytes(gzip.compress(header + values.tobytes(), compresslevel=0))


def read_examples(path: Path) -> Examples:
    """From a folder of Fashion-MNIST's files, or from a text, which is cut up as in examples/support/text.h."""
    if path.is_dir():
        return Examples(read_idx(path / IMAGES)[..., np.newaxis], read_idx(path / LABELS).astype(np.int32), 10)
    alphabet, codes = np.unique(np.fromfile(path, np.uint8), return_inverse=True)
    used = (len(codes) - 1) // LENGTH * LENGTH
    inputs, targets = (codes[start : start + used].astype(np.int32).reshape(-1, LENGTH) for start in (0, 1))
    return Examples(inputs, targets, len(alphabet))


def job_from_command_line() -> Job:
    parser = argparse.ArgumentParser(description="Trains one model for training.py.")
    parser.add_argument("model", choices=BATCH_SIZES)
    parser.add_argument("data", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("settings", nargs="*")
    args = parser.parse_args()
    return Job(args.model, read_examples(args.data), args.epochs, frozenset(args.settings))


def announce_start(parameters: int) -> None:
    """This and `announce_epoch` print what an estimator does, so that all three sides are timed alike."""
    print(f"Total {parameters}", flush=True)


def announce_epoch(index: int, mean_loss: float) -> None:
    print(f"epoch {index + 1}  loss {mean_loss}", flush=True)
