"""The benchmark's models, exported as Keras users export them. usage: workloads.py OUT_DIR [NAME...]"""

from export import Workload, holder, ids, inference, keras, main, normal, np, rng, tf, training

layers = keras.layers


def application(build: type, size: int, batch: int) -> Workload:
    model = build(weights=None, input_shape=(size, size, 3), classifier_activation=None)
    return inference(model, lambda: {"x": normal(batch, size, size, 3)})


def dense_stack(inputs: int, widths: list[int], activation: str) -> keras.Model:
    hidden = [layers.Dense(width, activation) for width in widths[:-1]]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(widths[-1])])


def transformer_layers(x: keras.KerasTensor, heads: int, depth: int, causal: bool) -> keras.KerasTensor:
    width = x.shape[-1]
    for _ in range(depth):
        x = layers.LayerNormalization()(
            x + layers.MultiHeadAttention(heads, width // heads)(x, x, use_causal_mask=causal)
        )
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(x)))
    return x


def transformer(
    vocabulary: int, length: int, width: int, heads: int, depth: int, outputs: int, causal: bool
) -> keras.Model:
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(vocabulary, width)(tokens) + 0.02 * normal(length, width)
    return keras.Model(tokens, layers.Dense(outputs)(transformer_layers(x, heads, depth, causal)))


def small_cnn(size: int, channels: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((size, size, channels)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dense(10),
        ]
    )


def residual_cnn() -> keras.Model:
    image = keras.Input((32, 32, 3))
    x = layers.Conv2D(16, 3, padding="same")(image)
    for width, stride in [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1)]:
        skip = x if stride == 1 else layers.Conv2D(width, 1, stride)(x)
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, 3, stride, "same", use_bias=False)(x)))
        x = layers.ReLU()(skip + layers.BatchNormalization()(layers.Conv2D(width, 3, 1, "same", use_bias=False)(x)))
    return keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def unet() -> Workload:
    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(block(x, width))
        x = layers.MaxPool2D()(skips[-1])
    x = block(x, 128)
    for skip in reversed(skips):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x), skip]), skip.shape[-1])
    return inference(keras.Model(image, layers.Conv2D(2, 1)(x)), lambda: {"x": normal(1, 128, 128, 3)})


def bilstm(length: int | None = 64) -> Workload:
    model = keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(20000, 128),
            layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
            layers.Dense(17),
        ]
    )
    return inference(model, lambda: {"x": ids(20000, 1, 64)})


def click_model() -> Workload:
    """Serialized Examples in, one score each out: parsing, hashing, embeddings and a small network."""
    words, numbers = [f"c{i}" for i in range(12)], [f"n{i}" for i in range(8)]
    spec = {
        **{k: tf.io.FixedLenFeature([], tf.string) for k in words},
        **{k: tf.io.FixedLenFeature([], tf.float32) for k in numbers},
    }
    tables = [keras.Sequential([keras.Input((), dtype="int64"), layers.Embedding(20000, 16)]) for _ in words]
    top = dense_stack(16 * len(words) + len(numbers), [128, 64, 1], "relu")

    def score(x: tf.Tensor) -> tf.Tensor:
        f = tf.io.parse_example(x, spec)
        parts = [table(tf.strings.to_hash_bucket_fast(f[k], 20000)) for table, k in zip(tables, words, strict=True)]
        return tf.sigmoid(top(tf.concat(parts + [tf.math.log1p(f[k])[:, None] for k in numbers], 1)))

    def example() -> bytes:
        made = tf.train.Example()
        for k in words:
            made.features.feature[k].bytes_list.value.append(b"%08x" % int(rng.integers(1 << 30)))
        for k in numbers:
            made.features.feature[k].float_list.value.append(rng.exponential(5))
        return bytes(made.SerializeToString())

    return holder(top, *tables), score, lambda: {"x": np.array([example() for _ in range(128)], object)}


def jpeg_classifier() -> Workload:
    model = small_cnn(64, 3)

    def load(data: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(data, 3), (64, 64), antialias=True) / 127.5 - 1

    def classify(x: tf.Tensor) -> tf.Tensor:
        return model(tf.map_fn(load, x, fn_output_signature=tf.float32))

    def photo() -> bytes:
        pixels = tf.image.resize(normal(30, 40, 3), (480, 640), "bicubic") * 50 + 128 + 4 * normal(480, 640, 3)
        return bytes(tf.io.encode_jpeg(tf.saturate_cast(pixels, tf.uint8), quality=85).numpy())

    return holder(model), classify, lambda: {"x": np.array([photo() for _ in range(4)], object)}


def diffusion_solver() -> Workload:
    """Fifty steps of a reaction-diffusion stencil: slices and elementwise arithmetic in a loop."""

    def solve(x: tf.Tensor) -> tf.Tensor:
        for _ in tf.range(50):
            p = tf.pad(x, [[0, 0], [1, 1], [1, 1]])
            x += 0.1 * (p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:] - 4 * x) + 0.05 * (
                tf.tanh(x) - x
            )
        return x

    return tf.Module(), solve, lambda: {"x": normal(1, 256, 256)}


def lstm_language_model() -> Workload:
    model = keras.Sequential(
        [
            keras.Input((20,), dtype="int32"),
            layers.Embedding(2000, 200),
            *[layers.LSTM(200, return_sequences=True) for _ in range(2)],
            layers.Dense(2000),
        ]
    )
    return training(
        model, keras.optimizers.SGD(1.0, global_clipnorm=5.0), lambda: {"x": ids(2000, 20, 20), "y": ids(2000, 20, 20)}
    )


WORKLOADS = {
    "infer_mlp_b1": lambda: inference(dense_stack(32, [64, 64, 64, 4], "tanh"), lambda: {"x": normal(1, 32)}),
    "infer_small_cnn_b1": lambda: inference(small_cnn(28, 1), lambda: {"x": normal(1, 28, 28, 1)}),
    "infer_mobilenet_v2_b1": lambda: application(keras.applications.MobileNetV2, 224, 1),
    "infer_efficientnet_b0_b1": lambda: application(keras.applications.EfficientNetB0, 224, 1),
    "infer_resnet50_b1": lambda: application(keras.applications.ResNet50, 224, 1),
    "infer_resnet50_b8": lambda: application(keras.applications.ResNet50, 224, 8),
    "infer_unet_b1": unet,
    "infer_encoder_b1": lambda: inference(
        transformer(30000, 128, 384, 12, 6, 2, False), lambda: {"x": ids(30000, 1, 128)}
    ),
    "infer_bilstm_b1": bilstm,
    "infer_clicks_b128": click_model,
    "infer_jpeg_b4": jpeg_classifier,
    "infer_stencil": diffusion_solver,
    "train_mlp_b64": lambda: training(
        dense_stack(784, [256, 128, 10], "relu"),
        keras.optimizers.Adam(),
        lambda: {"x": normal(64, 784), "y": ids(10, 64)},
    ),
    "train_small_cnn_b128": lambda: training(
        small_cnn(28, 1), keras.optimizers.Adam(), lambda: {"x": normal(128, 28, 28, 1), "y": ids(10, 128)}
    ),
    "train_residual_cnn_b32": lambda: training(
        residual_cnn(), keras.optimizers.SGD(0.01, 0.9), lambda: {"x": normal(32, 32, 32, 3), "y": ids(10, 32)}
    ),
    "train_lstm_b20": lstm_language_model,
    "train_transformer_b8": lambda: training(
        transformer(1000, 64, 128, 4, 4, 1000, True),
        keras.optimizers.AdamW(1e-4),
        lambda: {"x": ids(1000, 8, 64), "y": ids(1000, 8, 64)},
    ),
}

if __name__ == "__main__":
    main(WORKLOADS)
