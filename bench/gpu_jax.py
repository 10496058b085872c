"""Runs a model's steps in JAX, each as one jitted function."""

import jax
import numpy as np
import optax
from jax import Array

from gpu_cases import MODELS, Inputs, Settings, Step, trains
from gpu_jax_models import NETWORKS, OPTIMIZERS, Layers, Tree


class JaxPeer:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings, self.network = name, settings, NETWORKS[name]
        jax.config.update("jax_platforms", "cuda,cpu" if settings.on_gpu else "cpu")
        if settings.precision == "float32":
            jax.config.update("jax_default_matmul_precision", "tensorfloat32" if settings.tf32 else "highest")
        model, self.drawn = MODELS[name], Layers(settings, trains(name))
        x = jax.ShapeDtypeStruct((1, *model.input_shape), np.int32 if model.vocabulary else np.float32)
        y = jax.eval_shape(lambda x: self.network(self.drawn, x), x)
        if y.shape[1:] != model.output_shape:
            raise ValueError(f"the output has shape {y.shape}, which is not that of the Keras model")
        self.parameters = self.drawn.parameters

    def start(self, example: Inputs) -> Step:
        return self.start_training() if trains(self.name) else self.start_inference()

    def start_inference(self) -> Step:
        weights = jax.device_put(self.drawn.weights)
        predict = jax.jit(lambda weights, x: self.network(Layers(self.settings, False, weights), x).astype(np.float32))
        return lambda inputs: np.asarray(predict(weights, *inputs))

    def start_training(self) -> Step:
        optimizer = OPTIMIZERS[self.name]

        def loss(weights: Tree, statistics: Tree, x: Array, labels: Array) -> Tree:
            layers = Layers(self.settings, True, weights, statistics)
            logits = self.network(layers, x).astype(np.float32)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), layers.statistics

        def update(state: Tree, x: Array, labels: Array) -> Tree:
            weights, statistics, moments = state
            (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(weights, statistics, x, labels)
            changes, moments = optimizer.update(gradients, moments, weights)
            return (optax.apply_updates(weights, changes), statistics, moments), value

        # These optimizers start from zeros. Making them on the device would compile a kernel for each shape.
        shapes = jax.eval_shape(optimizer.init, self.drawn.weights)
        moments = jax.tree.map(lambda moment: np.zeros(moment.shape, moment.dtype), shapes)
        state = jax.device_put((self.drawn.weights, self.drawn.statistics, moments))
        train = jax.jit(update, donate_argnums=0)

        def step(inputs: Inputs) -> np.ndarray:
            nonlocal state
            state, value = train(state, *inputs)
            return np.asarray(value)

        return step
