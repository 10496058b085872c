"""One worker of TensorFlow's side of distributed.py, which sets its environment and gives its settings as arguments.

It prints its version once it is warm. Then, for each number that it reads, it times that many steps.
"""

import json
import sys
import time
from typing import Any

import keras
import tensorflow as tf

Symbolic = Any  # A tensor of TensorFlow.
BATCH_SIZE, CLASSES = 32, 10
WARM_UP_STEPS = 3


def main(settings: set[str]) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    if "inline" in settings:
        tf.config.threading.set_inter_op_parallelism_threads(1)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # The strategy must come before any op, and the module makes some as it loads.
    from workloads import residual_cnn

    with strategy.scope():
        model, optimizer = residual_cnn(), keras.optimizers.SGD(0.01, 0.9)
        optimizer.build(model.trainable_variables)
    weights = [variable.value for variable in model.trainable_variables]
    x = tf.random.normal((BATCH_SIZE, 32, 32, 3))
    y = tf.random.uniform((BATCH_SIZE,), 0, CLASSES, tf.int32)

    def gradients(x: Symbolic, y: Symbolic) -> Symbolic:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            loss = tf.nn.compute_average_loss(losses)
        return loss, tape.gradient(loss, weights)

    own_part = tf.function(gradients, jit_compile=True) if "jit" in settings else gradients

    def replica_step(x: Symbolic, y: Symbolic) -> Symbolic:
        loss, own_gradients = own_part(x, y)
        optimizer.apply(own_gradients, model.trainable_variables)
        return loss

    step = tf.function(lambda x, y: strategy.run(replica_step, (x, y)))
    for _ in range(WARM_UP_STEPS):
        step(x, y).numpy()
    parameters = sum(weight.shape.num_elements() for weight in weights)
    print(tf.__version__, flush=True)
    for line in sys.stdin:
        steps = int(line)
        step(x, y).numpy()  # It waits for the other worker, and fills the caches again.
        start = time.perf_counter()
        for _ in range(steps):
            step(x, y).numpy()
        print(json.dumps({"parameters": parameters, "step": (time.perf_counter() - start) / steps}), flush=True)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
