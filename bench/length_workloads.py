"""Models that take sequences of any length, for conditions.py. usage: length_workloads.py OUT_DIR [NAME...]"""

from export import Workload, ids, inference, keras, main, normal, tf
from workloads import bilstm, transformer_layers

VOCABULARY, WIDTH, MAX_LENGTH = 8000, 256, 512


def encoder() -> Workload:
    positions = tf.constant(0.02 * normal(MAX_LENGTH, WIDTH))
    tokens = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(VOCABULARY, WIDTH)(tokens)
    x = keras.layers.Lambda(lambda e: e + positions[: tf.shape(e)[1]], output_shape=(None, WIDTH))(x)
    x = transformer_layers(x, heads=4, depth=4, causal=False)
    return inference(keras.Model(tokens, keras.layers.Dense(2)(x)), lambda: {"x": ids(VOCABULARY, 1, 64)})


if __name__ == "__main__":
    main({"any_length_bilstm": lambda: bilstm(None), "any_length_encoder": encoder}, free_axes=2)
