"""The models of three examples under Keras's `fit`. training.py runs this, and sets the environment for oneDNN."""

# mypy: allow-subclassing-any

import math
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from training_data import LEARNING_RATES, LENGTH, Job, announce_epoch, announce_start, job_from_command_line

Symbolic = Any  # A tensor of Keras or TensorFlow.
STEPS_PER_EXECUTION = 32


def fashion_mnist(x: Symbolic, classes: int) -> Symbolic:
    x = layers.Rescaling(1 / 255)(x)
    for filters in (32, 64):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
        x = layers.MaxPool2D(2)(x)
    x = layers.Dense(128, activation="relu", kernel_initializer="he_normal")(layers.Flatten()(x))
    return layers.Dense(classes)(x)


def char_rnn(x: Symbolic, classes: int) -> Symbolic:
    return layers.Dense(classes)(layers.LSTM(256, return_sequences=True)(layers.Embedding(classes, 64)(x)))


class Positions(layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=(LENGTH, shape[-1]), initializer="uniform")

    def call(self, x: Symbolic) -> Symbolic:
        return x + self.table


def transformer(x: Symbolic, classes: int) -> Symbolic:
    width, heads, dropped = 128, 4, 0.1
    x = layers.Dropout(dropped)(Positions()(layers.Embedding(classes, width)(x)))
    for _ in range(2):
        y = layers.LayerNormalization()(x)
        x += layers.Dropout(dropped)(layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True))
        y = layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(x))
        x += layers.Dropout(dropped)(layers.Dense(width)(y))
    return layers.Dense(classes)(layers.LayerNormalization()(x))


NETWORKS = {"fashion_mnist": fashion_mnist, "char_rnn": char_rnn, "transformer": transformer}


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self, step: Symbolic) -> Symbolic:
        return LEARNING_RATES[self.job.model] * self.job.rate_factor(tf.cast(step, tf.float32), tf.minimum)


def input_arguments(job: Job) -> dict[str, Any]:
    """Those of `fit`, for whole batches in a new order each epoch."""
    x, y = job.examples.inputs, job.examples.targets
    if "arrays" in job.settings:
        used = job.steps_per_epoch * job.batch_size
        return {"x": x[:used], "y": y[:used], "batch_size": job.batch_size, "shuffle": True}
    examples = tf.data.Dataset.from_tensor_slices((x, y)).cache().shuffle(len(x))
    return {"x": examples.batch(job.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE), "shuffle": False}


def train(job: Job) -> None:
    if "inline" in job.settings:
        tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(1)
    inputs = keras.Input(job.examples.inputs.shape[1:], dtype=str(job.examples.inputs.dtype))
    model = keras.Model(inputs, NETWORKS[job.model](inputs, job.examples.classes))
    model.compile(
        keras.optimizers.Adam(Schedule(job) if job.classifies_images else LEARNING_RATES[job.model]),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"] if job.classifies_images else None,
        jit_compile="jit" in job.settings,
        steps_per_execution=STEPS_PER_EXECUTION if "multistep" in job.settings else 1,
    )
    arguments = input_arguments(job)
    announce = keras.callbacks.LambdaCallback(on_epoch_end=lambda index, logs: announce_epoch(index, logs["loss"]))
    announce_start(sum(math.prod(weight.shape) for weight in model.trainable_weights))
    model.fit(**arguments, epochs=job.epochs, verbose=0, callbacks=[announce])


if __name__ == "__main__":
    train(job_from_command_line())
