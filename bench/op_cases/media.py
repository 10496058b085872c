"""Convolution, pooling, normalization, recurrent cells, images, random numbers, control flow and debugging."""

from collections.abc import Callable

from export import normal, np, rng, tf

from .common import Case, gradient, integers, rows, weights

Op = Callable[..., tf.Tensor]
ONES = [1, 1, 1, 1]
RATIOS = [1, 1.44, 1.44, 1]


def pixels(*shape: int) -> Callable[[int], dict[str, np.ndarray]]:
    return lambda n: {"x": rng.integers(256, size=(n, *shape), dtype=np.uint8)}


def tall_image(n: int) -> dict[str, np.ndarray]:
    """Smooth stripes with a little noise, which compress about as a photograph does."""
    y, x, channel = np.ogrid[: 8 * n, :256, :3]
    return {"x": (128 + 80 * np.sin(x / 17 + channel) * np.cos(y / 23) + 4 * normal(8 * n, 256, 3)).astype(np.uint8)}


def files(encode: Op) -> Callable[[int], dict[str, np.ndarray]]:
    return lambda n: {"x": np.array([encode(tall_image(n)["x"]).numpy()], object)}


def jpeg_middle(x: tf.Tensor) -> tf.Tensor:
    height = tf.io.extract_jpeg_shape(x[0])[0]
    return tf.io.decode_and_crop_jpeg(x[0], [height // 4, 70, height // 2, 100])


def filter_gradient(f: Op, *shape: int) -> Op:
    def case(x: tf.Tensor) -> tf.Tensor:
        w = tf.constant(weights(*shape))
        return tf.gradients(tf.nn.l2_loss(f(x, w)), w)[0]

    return case


def conv(*shape: int, strides: int = 1, dtype: type = np.float32) -> Op:
    return lambda x: tf.nn.conv2d(x, weights(*shape).astype(dtype), strides, "SAME")


def depthwise(*shape: int, dtype: type = np.float32) -> Op:
    return lambda x: tf.nn.depthwise_conv2d(x, weights(*shape).astype(dtype), ONES, "SAME")


def transposed_conv(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv2d_transpose(x, weights(4, 4, 3, 32), [tf.shape(x)[0], 64, 64, 3], 2)


def fractional_average_gradient(x: tf.Tensor) -> tf.Tensor:
    """Python's own gradient needs the size of the batch."""
    y, heights, widths = tf.nn.fractional_avg_pool(x, RATIOS, seed=1)
    return tf.raw_ops.FractionalAvgPoolGrad(
        orig_input_tensor_shape=tf.shape(x, tf.int64),
        out_backprop=y,
        row_pooling_sequence=heights,
        col_pooling_sequence=widths,
    )


def batch_norm(x: tf.Tensor) -> tf.Tensor:
    return tf.compat.v1.nn.fused_batch_norm(x, weights(x.shape[-1]), weights(x.shape[-1]))[0] * weights(*x.shape[1:])


def labels_of(x: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(x)[0]) * 7 % x.shape[1]


def lstm_weights(inputs: int, units: int) -> dict[str, np.ndarray]:
    peepholes = {name: weights(units) for name in ("wci", "wcf", "wco")}
    return {"w": weights(inputs + units, 4 * units) / 16, "b": weights(4 * units), **peepholes}


def lstm_cell(x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.LSTMBlockCell(x=x, cs_prev=x, h_prev=x, **lstm_weights(128, 128)).h


def block_lstm(x: tf.Tensor) -> tf.Tensor:
    steps = tf.shape(x, tf.int64)[0]
    return tf.raw_ops.BlockLSTMV2(seq_len_max=steps, x=x, cs_prev=x[0], h_prev=x[0], **lstm_weights(64, 64)).h


def gru_cell(x: tf.Tensor) -> tf.Tensor:
    gates, candidate = weights(256, 256) / 16, weights(256, 128) / 16
    return tf.raw_ops.GRUBlockCell(x=x, h_prev=x, w_ru=gates, w_c=candidate, b_ru=weights(256), b_c=weights(128)).h


def time_major(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.transpose(x, [1, 0, 2]), tf.fill(tf.shape(x)[:1], x.shape[1])


def ctc_loss(x: tf.Tensor) -> tf.Tensor:
    labels = tf.sparse.from_dense(1 + tf.cast(4 * tf.abs(x[:, :12, 0]), tf.int32))
    return tf.compat.v1.nn.ctc_loss(labels, *time_major(x))


def crop(x: tf.Tensor) -> tf.Tensor:
    """The boxes lie apart, since TensorFlow's threads race where they add to the same pixel."""
    count = tf.shape(x)[0]
    boxes = [[top, left, top + 0.41, left + 0.17] for top in (0.03, 0.53) for left in (0.01, 0.26, 0.51, 0.76)]
    return tf.image.crop_and_resize(x, tf.tile(boxes, [count, 1]), tf.range(8 * count) // 8, (14, 14))


def wide_crops(x: tf.Tensor) -> tf.Tensor:
    count = tf.shape(x)[0]
    boxes = [[k / 50, k / 70, 0.6 + k / 50, 0.7 + k / 70] for k in range(16)]
    return tf.image.crop_and_resize(x, tf.tile(boxes, [count, 1]), tf.range(16 * count) // 16, (7, 7))


def rotate(interpolation: str) -> Op:
    return lambda x: tf.raw_ops.ImageProjectiveTransformV3(
        images=x,
        transforms=[[245 / 256, -75 / 256, 16, 75 / 256, 245 / 256, -12, 0, 0]],
        output_shape=x.shape[1:3],
        fill_value=0,
        interpolation=interpolation,
        fill_mode="REFLECT",
    )


def corners(x: tf.Tensor) -> tf.Tensor:
    corner = tf.abs(x[..., :2])
    return tf.concat([corner, corner + 0.2 + tf.abs(x[..., 2:4])], -1)


def soft_suppression(x: tf.Tensor) -> tf.Tensor:
    return tf.image.non_max_suppression_with_scores(corners(x), tf.sigmoid(x[:, 4]), 100, 0.5, 0.1, 0.5)[1]


def combined_suppression(x: tf.Tensor) -> tf.Tensor:
    return tf.image.combined_non_max_suppression(corners(x)[:, :, None], x[..., 4:], 20, 100, 0.5, 0.0).nmsed_scores


def mfcc(x: tf.Tensor) -> tf.Tensor:
    spectrogram = tf.raw_ops.AudioSpectrogram(input=tf.reshape(x, [-1, 1]), window_size=400, stride=160)
    return tf.raw_ops.Mfcc(spectrogram=spectrogram, sample_rate=16000)


def draw(sample: Op, *parameters: float, **options: object) -> Op:
    """The first row of the input is the seed, and there are 1000 samples for each row."""
    return lambda x: sample([tf.shape(x)[0], 1000], x[0], *parameters, **options)


def counted_loop(x: tf.Tensor) -> tf.Tensor:
    def step(i: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return i + 1, 0.5 * total + x[i]

    return tf.while_loop(lambda i, total: (i < tf.size(x)) & (total < 100), step, (0, 0.0))[1]


def branch(x: tf.Tensor) -> tf.Tensor:
    return tf.cond(x[0, 0] > 0, lambda: tf.tanh(x) * 2, lambda: tf.exp(x) + 1)


def health(mode: int) -> Op:
    return lambda x: tf.raw_ops.DebugNumericSummaryV2(input=x, tensor_debug_mode=mode)


CASES: dict[str, Case] = {
    "conv_1_to_1": (conv(5, 5, 1, 1), rows(128, 128, 1), 8),
    "conv_3_to_17_strided": (conv(3, 3, 3, 17, strides=2), rows(96, 96, 3), 16),
    "conv_17_to_3": (conv(3, 3, 17, 3), rows(48, 48, 17), 16),
    "conv_grouped": (conv(3, 3, 4, 64), rows(28, 28, 64), 8),
    "conv_f64": (conv(3, 3, 16, 32, dtype=np.float64), rows(28, 28, 16, dtype=np.float64), 8),
    "conv_half": (conv(3, 3, 16, 32, dtype=np.float16), rows(28, 28, 16, dtype=np.float16), 4),
    "conv_transposed": (transposed_conv, rows(32, 32, 32), 16),
    "conv_strided_grad": (gradient(conv(3, 3, 17, 32, strides=2)), rows(32, 32, 17), 16),
    "conv_filter_grad": (filter_gradient(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), 3, 3, 3, 8), rows(64, 64, 3), 16),
    "depthwise_3_channels": (depthwise(5, 5, 3, 1), rows(128, 128, 3), 4),
    "depthwise_multiplier_grad": (gradient(depthwise(3, 3, 17, 2)), rows(28, 28, 17), 8),
    "depthwise_f64": (depthwise(3, 3, 32, 1, dtype=np.float64), rows(28, 28, 32, dtype=np.float64), 16),
    "max_pool_1_channel": (lambda x: tf.nn.max_pool2d(x, 3, 1, "SAME"), rows(128, 128, 1), 8),
    "avg_pool_3_channels": (lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), rows(128, 128, 3), 16),
    "max_pool_grad": (gradient(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")), rows(48, 48, 17), 16),
    "max_pool3d_grad": (gradient(lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID")), rows(8, 16, 16, 16), 8),
    "max_pool_argmax": (lambda x: tf.nn.max_pool_with_argmax(x, 2, 2, "SAME")[1], rows(32, 32, 32), 16),
    "fractional_max_pool": (lambda x: tf.nn.fractional_max_pool(x, RATIOS, seed=1)[0], rows(36, 36, 32), 16),
    "fractional_avg_pool_grad": (fractional_average_gradient, rows(36, 36, 32), 16),
    "dilation_grad": (
        gradient(lambda x: tf.nn.dilation2d(x, weights(3, 3, 3), ONES, "SAME", "NHWC", ONES)),
        rows(64, 64, 3),
        8,
    ),
    "lrn_grad": (gradient(lambda x: tf.nn.lrn(x, 2, 1, 0.1, 0.75)), rows(14, 14, 64), 8),
    "batch_norm_grad": (gradient(batch_norm), rows(32, 32, 17), 32),
    "softmax_3_classes": (lambda x: tf.nn.softmax(x), rows(100, 3), 1000),
    "log_softmax_17_classes": (lambda x: tf.nn.log_softmax(x), rows(20, 17), 1000),
    "cross_entropy": (lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.abs(x), x), rows(10), 20000),
    "sparse_cross_entropy_grad": (
        gradient(lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels_of(x), x)),
        rows(2000),
        256,
    ),
    "bias_grad_3_channels": (lambda x: tf.raw_ops.BiasAddGrad(out_backprop=x), rows(1000, 3), 300),
    "lstm_cell": (lstm_cell, rows(128), 256),
    "block_lstm_grad": (gradient(block_lstm), rows(16, 64), 32),
    "gru_cell": (gru_cell, rows(128), 256),
    "ctc_loss": (ctc_loss, rows(50, 30), 16),
    "ctc_greedy": (lambda x: tf.nn.ctc_greedy_decoder(*time_major(x))[1], rows(100, 30), 128),
    "ctc_beam_search": (lambda x: tf.nn.ctc_beam_search_decoder(*time_major(x), 10)[1], rows(50, 30), 4),
    "in_top_k": (lambda x: tf.cast(tf.math.in_top_k(labels_of(x), x, 200), tf.int32), rows(1000), 500),
    "patches": (lambda x: tf.image.extract_patches(x, [1, 3, 3, 1], ONES, ONES, "SAME"), rows(48, 48, 3), 8),
    "resize_bytes": (lambda x: tf.image.resize(x, (224, 224)), pixels(375, 500, 3), 4),
    "resize_thumbnail": (lambda x: tf.image.resize(x, (32, 32)), pixels(250, 2000, 3), 4),
    "resize_thumbnail_floats": (lambda x: tf.image.resize(x, (32, 32)), rows(100, 1000, 3), 4),
    "resize_grey": (lambda x: tf.image.resize(x, (224, 224)), rows(150, 200, 1), 16),
    "resize_grad": (gradient(lambda x: tf.image.resize(x, (64, 64))), rows(32, 32, 16), 8),
    "resize_bicubic": (lambda x: tf.image.resize(x, (160, 160), "bicubic"), rows(100, 120, 3), 8),
    "resize_bicubic_thumbnail": (lambda x: tf.image.resize(x, (32, 32), "bicubic"), pixels(250, 2000, 3), 4),
    "resize_area": (lambda x: tf.image.resize(x, (64, 64), "area"), pixels(200, 200, 3), 8),
    "resize_lanczos": (lambda x: tf.image.resize(x, (64, 64), "lanczos3", antialias=True), rows(150, 150, 1), 16),
    "resize_nearest": (lambda x: tf.image.resize(x, (224, 224), "nearest"), pixels(150, 200, 3), 8),
    "resize_nearest_grad": (gradient(lambda x: tf.image.resize(x, (64, 64), "nearest")), rows(32, 32, 16), 8),
    "crop_wide_boxes": (wide_crops, pixels(150, 2000, 3), 4),
    "crop_wide_boxes_half": (wide_crops, rows(150, 1000, 3, dtype=np.float16), 4),
    "crop_and_resize_grad": (gradient(crop), rows(32, 32, 32), 8),
    "adjust_colors": (
        lambda x: tf.image.adjust_saturation(tf.image.adjust_hue(tf.sigmoid(x), 0.1), 1.2),
        rows(100, 100, 3),
        16,
    ),
    "adjust_contrast": (lambda x: tf.image.adjust_contrast(x, 1.5), rows(100, 100, 3), 24),
    "rotate_bilinear": (rotate("BILINEAR"), rows(96, 96, 3), 8),
    "rotate_nearest": (rotate("NEAREST"), pixels(96, 96, 3), 8),
    "soft_suppression": (soft_suppression, rows(5), 1000),
    "combined_suppression": (combined_suppression, rows(500, 24), 4),
    "decode_png": (lambda x: tf.io.decode_png(x[0]), files(tf.io.encode_png), 32),
    "decode_and_crop_jpeg": (jpeg_middle, files(tf.io.encode_jpeg), 64),
    "jpeg_round_trip": (lambda x: tf.image.adjust_jpeg_quality(x, 75), tall_image, 64),
    "mfcc": (mfcc, rows(1000), 64),
    "random_uniform": (draw(tf.random.stateless_uniform), integers(1000, 2), 500),
    "random_integers": (draw(tf.random.stateless_uniform, 0, 1000, dtype=tf.int64), integers(1000, 2), 300),
    "random_truncated": (draw(tf.random.stateless_truncated_normal), integers(1000, 2), 200),
    "random_gamma": (draw(tf.random.stateless_gamma, 2.5), integers(1000, 2), 50),
    "random_poisson": (draw(tf.random.stateless_poisson, 4.0), integers(1000, 2), 50),
    "random_binomial": (draw(tf.random.stateless_binomial, 100.0, 0.3), integers(1000, 2), 50),
    # With three samples for each row, TensorFlow's threads together read the stream that one would.
    "multinomial": (lambda x: tf.random.stateless_categorical(x, 3, [1, 2]), rows(1000), 256),
    "shuffle": (lambda x: tf.random.experimental.stateless_shuffle(x, [1, 2]), rows(3), 50000),
    # The last bits of the sums in the message depend on the order of their terms, so only its length is compared.
    "histogram_summary": (lambda x: tf.strings.length(tf.raw_ops.HistogramSummary(tag="x", values=x)), rows(1000), 50),
    "counted_loop": (counted_loop, rows(), 500),
    "map_fn": (lambda x: tf.map_fn(lambda row: tf.reduce_sum(tf.nn.softmax(row) * row), x), rows(100), 300),
    "cond": (branch, rows(1000), 300),
    "check_numerics": (lambda x: tf.debugging.check_numerics(x, "x")[0], rows(1000), 900),
    "nan_count": (lambda x: tf.raw_ops.DebugNanCount(input=x, tensor_name="x"), rows(1000), 900),
    "curt_health": (health(2), rows(1000), 900),
    "full_health": (health(4), rows(1000), 500),
}
