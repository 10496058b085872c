"""A few ops and short chains from every family."""

from export import normal, np, tf

from .common import Case, gradient, integers, pair, rows, sentences, weights


def csv_lines(n: int) -> dict[str, np.ndarray]:
    return {"x": np.array([b",".join(b"%.4f" % v for v in normal(16)) for _ in range(n)], object)}


def positive_definite(n: int) -> dict[str, np.ndarray]:
    a = normal(n, 64, 64).astype(np.float64)
    return {"x": a @ a.transpose(0, 2, 1) + 64 * np.eye(64)}


def pipeline(x: tf.Tensor) -> tf.Tensor:
    batches = (
        tf.data.Dataset.from_tensor_slices(x).map(lambda row: row * 2 + 1).filter(lambda row: row[0] > -3).batch(32)
    )
    return batches.reduce(tf.zeros(64), lambda total, batch: total + tf.reduce_sum(batch, 0))


def scalar_loop(x: tf.Tensor) -> tf.Tensor:
    return tf.scan(lambda state, value: tf.cond(value > 0, lambda: 0.9 * state + value, lambda: 0.5 * state), x)


def suppress(x: tf.Tensor) -> tf.Tensor:
    corner = tf.abs(x[:, :2])
    return tf.image.non_max_suppression(tf.concat([corner, corner + 0.2 + tf.abs(x[:, 2:4])], 1), x[:, 4], 100, 0.5)


CASES: dict[str, Case] = {
    "add_broadcast": (lambda x, y: x + y, pair((64, 48), (1, 48)), 128),
    "exp": (lambda x: tf.exp(x), rows(1000), 500),
    "sin_f64": (lambda x: tf.sin(x), rows(1000, dtype=np.float64), 200),
    "lgamma": (lambda x: tf.math.lgamma(tf.abs(x) + 0.1), rows(1000), 100),
    "floormod_i32": (lambda x: x % 7, integers(1 << 20, 1000), 300),
    "cast_half": (lambda x: tf.cast(x, tf.float16), rows(1000), 500),
    "select": (lambda x, y: tf.where(x > y, x, 0.5 * y), pair((1000,), (1000,)), 300),
    "sum_inner": (lambda x: tf.reduce_sum(x, -1), rows(100, 17), 500),
    "max_middle": (lambda x: tf.reduce_max(x, 1), rows(100, 40), 200),
    "argmax": (lambda x: tf.argmax(x, -1), rows(1000), 500),
    "cumsum": (lambda x: tf.cumsum(x, -1), rows(1000), 300),
    "segment_sum": (
        lambda x: tf.math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) * 7919 % 100, 100),
        rows(64),
        8000,
    ),
    "transpose": (lambda x: tf.transpose(x, [0, 3, 1, 2]), rows(56, 56, 24), 8),
    "strided_slice": (lambda x: x[:, ::2, ::-1, 1:], rows(64, 64, 4), 32),
    "concat": (lambda x, y: tf.concat([x, y, x], -1), pair((500, 3), (500, 5)), 100),
    "mirror_pad": (lambda x: tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT"), rows(64, 64, 8), 16),
    "gather": (lambda x: tf.gather(weights(5000, 32), x), integers(5000, 100), 200),
    "scatter_nd": (lambda x: tf.scatter_nd(x, tf.ones_like(x[:, 0], tf.float32), [300, 300]), integers(300, 2), 100000),
    "one_hot": (lambda x: tf.one_hot(x, 100), integers(100, 50), 100),
    "boolean_mask": (lambda x: tf.boolean_mask(x, x > 0), rows(1000), 200),
    "unique": (lambda x: tf.unique(tf.reshape(x, [-1])).idx, integers(20000, 100), 1000),
    "top_k": (lambda x: tf.math.top_k(x, 10).values, rows(5000), 100),
    "sort": (lambda x: tf.sort(x), rows(2000), 50),
    "matmul": (lambda x: x @ weights(768, 768), rows(768), 512),
    "matmul_f64": (lambda x, y: tf.matmul(x, y, transpose_b=True), pair((512,), (512,), np.float64), 384),
    "batch_matmul": (lambda x, y: x @ y, pair((20, 30), (30, 20)), 500),
    "einsum": (lambda x, y: tf.einsum("bqhd,bkhd->bhqk", x, y), pair((64, 8, 32), (64, 8, 32)), 16),
    "cholesky": (lambda x: tf.linalg.cholesky(x), positive_definite, 64),
    "inverse": (lambda x: tf.linalg.inv(x), positive_definite, 32),
    "svd": (lambda x: tf.linalg.svd(x, compute_uv=False), rows(48, 32), 32),
    "stft": (lambda x: tf.abs(tf.signal.stft(x, 400, 160, 512)), rows(16000), 16),
    "fft2d": (lambda x: tf.signal.fft2d(tf.complex(x, x)), rows(96, 128), 16),
    "softmax": (lambda x: tf.nn.softmax(x), rows(1000), 500),
    "conv1d_dilated": (lambda x: tf.nn.conv1d(x, weights(3, 64, 64), 1, "SAME", dilations=4), rows(500, 64), 16),
    "conv3d": (lambda x: tf.nn.conv3d(x, weights(3, 3, 3, 16, 32), [1] * 5, "SAME"), rows(8, 16, 16, 16), 8),
    "depthwise_grad": (
        gradient(lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 48, 1), [1] * 4, "SAME")),
        rows(28, 28, 48),
        16,
    ),
    "avg_pool_grad": (gradient(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME")), rows(32, 32, 32), 16),
    "resize_bilinear": (lambda x: tf.image.resize(x, (224, 224)), rows(150, 200, 3), 8),
    "crop_and_resize": (
        lambda x: tf.image.crop_and_resize(x, np.sort(np.abs(weights(50, 4))), [0] * 50, (14, 14)),
        rows(40, 40, 64),
        1,
    ),
    "rgb_to_hsv": (lambda x: tf.image.rgb_to_hsv(tf.sigmoid(x))[..., 1:], rows(100, 100, 3), 16),
    "non_max_suppression": (suppress, rows(5), 5000),
    "random_normal": (lambda x: tf.random.stateless_normal([tf.shape(x)[0], 1000], x[0]), integers(1000, 2), 300),
    "sparse_matmul": (
        lambda x: tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(tf.nn.relu(x - 2)), weights(1000, 64)),
        rows(1000),
        300,
    ),
    "fake_quant": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -2, 3), rows(1000), 300),
    "split_and_hash": (
        lambda x: tf.strings.to_hash_bucket_fast(tf.strings.split(tf.strings.lower(x)).values, 1 << 20),
        sentences,
        1000,
    ),
    "regex_replace": (lambda x: tf.strings.regex_replace(x, "[[:punct:]]", ""), sentences, 500),
    "decode_csv": (lambda x: tf.stack(tf.io.decode_csv(x, [0.0] * 16), 1), csv_lines, 2000),
    "dataset": (pipeline, rows(64), 1000),
    "scalar_loop": (scalar_loop, rows(), 1000),
}
