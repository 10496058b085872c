"""Turns a workload into the folder that driver.cc reads: a SavedModel, four sets of inputs and a manifest."""

import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from manifest import VARIANTS

# Workloads take TensorFlow from here, so that it is imported after its log level is set.
__all__ = ["Inputs", "Workload", "holder", "ids", "inference", "keras", "main", "normal", "np", "rng", "tf", "training"]

rng = np.random.default_rng(0)
Inputs = Callable[[], dict[str, np.ndarray]]
Workload = tuple[tf.Module, Callable[..., tf.Tensor], Inputs]


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def ids(limit: int, *shape: int) -> np.ndarray:
    return rng.integers(limit, size=shape, dtype=np.int32)


def holder(*parts: keras.Layer | keras.Optimizer) -> tf.Module:
    """A module that owns the variables and tables of Keras objects, so that they are saved."""
    module = tf.Module()
    module.weights = [v.value for part in parts for v in part.variables]
    layers = [layer for part in parts if isinstance(part, keras.Layer) for layer in part._flatten_layers()]
    module.tables = [layer.lookup_table for layer in layers if hasattr(layer, "lookup_table")]
    return module


def inference(model: keras.Model, inputs: Inputs) -> Workload:
    norms = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:  # Random weights with default statistics would drive activations to zero.
        layer.momentum = 0.0
    if norms:
        model(np.concatenate([inputs()["x"] for _ in range(4)]), training=True)
    return holder(model), lambda x: model(x, training=False), inputs


def training(model: keras.Model, optimizer: keras.Optimizer, inputs: Inputs) -> Workload:
    optimizer.build(model.trainable_variables)

    def step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return holder(model, optimizer), step, inputs


def export(workload: Workload, folder: Path, free_axes: int) -> None:
    """The first `free_axes` axes of every input are left unknown. Exporters leave one so by default."""
    module, function, inputs = workload
    batches = [inputs() for _ in range(VARIANTS)]
    specs = {
        key: tf.TensorSpec((None,) * free_axes + value.shape[free_axes:], tf.as_dtype(value.dtype), key)
        for key, value in batches[0].items()
    }
    signature = tf.function(lambda **named: {"out": function(**named)}).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "saved_model"), signatures=signature)
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model/saved_model.pb").read_bytes())
    names = saved.meta_graphs[0].signature_def["serving_default"]
    lines = [f"fetch {names.outputs['out'].name} out"]
    for key, spec in specs.items():
        lines.append(
            " ".join(
                map(str, ["feed", names.inputs[key].name, key, spec.dtype.as_datatype_enum, *batches[0][key].shape])
            )
        )
        for variant, batch in enumerate(batches):
            value = batch[key]
            data = (
                b"".join(struct.pack("<I", len(s)) + s for s in value.flat)
                if value.dtype == object
                else value.tobytes()
            )
            (folder / f"{key}.{variant}").write_bytes(data)
    (folder / "workload.txt").write_text("\n".join(lines) + "\n")


def main(workloads: dict[str, Callable[[], Workload]], free_axes: int = 1) -> None:
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} OUT_DIR [NAME...]\nworkloads: {' '.join(workloads)}")
    for name in sys.argv[2:] or workloads:
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        export(workloads[name](), Path(sys.argv[1]) / name, free_axes)
        print(name, flush=True)
