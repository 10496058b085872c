"""Matrix products, linear algebra, Fourier transforms and quantization.

Boosted trees are in boosted_trees.py, since TensorFlow's C library has no kernels for them.
"""

from collections.abc import Callable

from export import normal, np, rng, tf

from .common import Case, Inputs, pair, rows, weights

raw = tf.raw_ops
UNIT_STRIDES = [1, 1, 1, 1]


def dominant(size: int, dtype: type = np.float32) -> Inputs:
    """Well-conditioned matrices that still need pivoting."""
    return lambda n: {"x": (normal(n, size, size) + 5 * size**0.5 * np.eye(size)[::-1]).astype(dtype)}


def definite(size: int, dtype: type = np.float32) -> Inputs:
    def inputs(n: int) -> dict[str, np.ndarray]:
        a = normal(n, size, size)
        return {"x": (a @ a.transpose(0, 2, 1) + size * np.eye(size)).astype(dtype)}

    return inputs


def planar(n: int) -> dict[str, np.ndarray]:
    """Matrices of rank two, as the covariances of points in a plane are."""
    return {"x": np.pad(normal(n, 2, 2), [(0, 0), (0, 1), (0, 1)])}


def with_right_sides(matrices: Inputs, size: int, count: int) -> Inputs:
    def inputs(n: int) -> dict[str, np.ndarray]:
        x = matrices(n)["x"]
        return {"x": x, "y": normal(n, size, count).astype(x.dtype)}

    return inputs


def complexes(*shape: int, dtype: type = np.complex64) -> Inputs:
    return lambda n: {"x": (normal(n, *shape) + 1j * normal(n, *shape)).astype(dtype)}


def codes(*shape: int, dtype: type = np.uint8) -> Inputs:
    return lambda n: {"x": rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (n, *shape), dtype)}


def fixed_codes(dtype: tf.DType, *shape: int) -> tf.Tensor:
    values = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
    return tf.constant(values.view(np.int8) if dtype == tf.qint8 else values, dtype)


def unsigned(x: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(x, tf.quint8)


def signed(x: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(x, tf.qint8)


def code_limits(role: str, bits: int) -> dict[str, int]:
    return {f"{role}quantization_min_val": -(1 << bits - 1), f"{role}quantization_max_val": (1 << bits - 1) - 1}


def bfloat16_product(x: tf.Tensor) -> tf.Tensor:
    """Small whole numbers keep the sums exact, since one step of a bfloat16 is more than results may differ by."""
    return tf.cast(tf.cast(x, tf.bfloat16) @ tf.constant(np.sign(weights(512, 256)), tf.bfloat16), tf.float32)


def eigenvector_sizes(x: tf.Tensor) -> tf.Tensor:
    """The diagonal of the matrix's square, which does not depend on the vectors' signs."""
    values, vectors = tf.linalg.eigh(x)
    return tf.linalg.matvec(tf.square(vectors), tf.square(values))


def singular_vector_sizes(x: tf.Tensor) -> tf.Tensor:
    values, u, v = tf.linalg.svd(x)
    return tf.concat([tf.linalg.matvec(tf.square(side), values) for side in (u, v)], -1)


def tridiagonal(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.linalg.tridiagonal_solve(x + tf.constant([[0.0], [8.0], [0.0]]), y)


def csr(x: tf.Tensor) -> tf.Tensor:
    return raw.DenseToCSRSparseMatrix(dense_input=x, indices=tf.where(x > 1.7))


def csr_square(x: tf.Tensor) -> tf.Tensor:
    a = csr(x)
    product = raw.SparseMatrixSparseMatMul(a=a, b=a, type=tf.float32, transpose_a=True)
    return raw.CSRSparseMatrixToDense(sparse_input=product, type=tf.float32)


def mfcc(x: tf.Tensor) -> tf.Tensor:
    spectrogram = raw.AudioSpectrogram(input=x, window_size=400, stride=160, magnitude_squared=True)
    return raw.Mfcc(spectrogram=spectrogram, sample_rate=16000)


def fake_quant_gradient(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    ends = np.abs(weights(48)) + 1
    dx, low, high = tf.quantization.fake_quant_with_min_max_vars_per_channel_gradient(y, x, -ends, ends)
    return dx + (low + high) * 1e-3


def quantized_matmul(x: tf.Tensor) -> tf.Tensor:
    b = fixed_codes(tf.quint8, 512, 384)
    return raw.QuantizedMatMul(a=unsigned(x), b=b, min_a=-1, max_a=3, min_b=-2, max_b=2).out


def quantized_conv(x: tf.Tensor) -> tf.Tensor:
    ranges = {"min_input": -1, "max_input": 3, "min_filter": -2, "max_filter": 2}
    kernel = fixed_codes(tf.quint8, 3, 3, 32, 64)
    return raw.QuantizedConv2D(input=unsigned(x), filter=kernel, strides=UNIT_STRIDES, padding="SAME", **ranges).output


def fused_conv(op: Callable[..., list[tf.Tensor]], channels: int, *shape: int) -> Callable[..., tf.Tensor]:
    ranges = {"min_input": 0, "max_input": 6, "min_filter": -2, "max_filter": 2}
    return lambda x: op(
        input=unsigned(x),
        filter=fixed_codes(tf.qint8, *shape),
        bias=weights(channels),
        strides=UNIT_STRIDES,
        padding="SAME",
        **ranges,
    )[0]


def as_floats(f: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """For sums that take in a bias, whose last bit depends on how it is rounded."""
    return lambda x: tf.cast(tf.bitcast(f(x), tf.int32), tf.float32)


def fused_matmul(x: tf.Tensor) -> tf.Tensor:
    ranges = {"min_a": 0, "max_a": 6, "min_b": -2, "max_b": 2}
    b = fixed_codes(tf.qint8, 512, 512)
    return raw.QuantizedMatMulWithBiasAndRelu(
        a=unsigned(x), b=b, bias=weights(512), input_quant_mode="SCALED", **ranges
    )[0]


def uniform_dot(x: tf.Tensor) -> tf.Tensor:
    return raw.UniformQuantizedDot(
        lhs=signed(x),
        rhs=fixed_codes(tf.qint8, 128, 96),
        lhs_scales=0.5,
        lhs_zero_points=3,
        rhs_scales=0.25,
        rhs_zero_points=-2,
        output_scales=2.0,
        output_zero_points=1,
        Tout=tf.qint32,
        **code_limits("lhs_", 8) | code_limits("rhs_", 8) | code_limits("output_", 32),
    )


def uniform_hybrid_conv(x: tf.Tensor) -> tf.Tensor:
    return raw.UniformQuantizedConvolutionHybrid(
        lhs=x,
        rhs=fixed_codes(tf.qint8, 8, 8, 3, 3),
        rhs_scales=0.25,
        rhs_zero_points=0,
        Tout=tf.float32,
        padding="SAME",
        **code_limits("rhs_", 8),
    )


def uniform_round_trip(x: tf.Tensor) -> tf.Tensor:
    quantization = {"scales": 0.03125, "zero_points": 5, **code_limits("", 8)}
    return raw.UniformDequantize(
        input=raw.UniformQuantize(input=x, Tout=tf.qint8, **quantization), Tout=tf.float32, **quantization
    )


def requantize(x: tf.Tensor) -> tf.Tensor:
    wide = tf.bitcast(x, tf.qint32)
    low, high = raw.RequantizationRange(input=wide, input_min=-8, input_max=8)
    return raw.Requantize(
        input=wide, input_min=-8, input_max=8, requested_output_min=low, requested_output_max=high, out_type=tf.quint8
    ).output


def quantized_pool(op: Callable[..., list[tf.Tensor]]) -> Callable[..., tf.Tensor]:
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    return lambda x: op(input=unsigned(x), min_input=0, max_input=6, **window)[0]


def quantized_add(x: tf.Tensor) -> tf.Tensor:
    return raw.QuantizedAdd(x=unsigned(x), y=fixed_codes(tf.quint8, 1000), min_x=-1, max_x=3, min_y=0, max_y=6).z


CASES: dict[str, Case] = {
    "matmul_half": (lambda x, y: x @ y, pair((128, 128), (128, 128), np.float16), 4),
    "matmul_bf16": (bfloat16_product, lambda n: {"x": np.sign(normal(n, 512))}, 256),
    "matmul_i32": (lambda x: x @ (weights(256, 200) * 1000).astype(np.int32), codes(256, dtype=np.int32), 256),
    "matmul_i64": (lambda x: tf.matmul(x, x, transpose_b=True), codes(96, 200, dtype=np.int64), 2),
    "matmul_c64": (lambda x: tf.matmul(x, x, adjoint_b=True), complexes(200, 200), 2),
    "matvec_c128": (lambda x: tf.linalg.matvec(x, x[:, 0]), complexes(200, 200, dtype=np.complex128), 4),
    "matvec": (lambda x: tf.linalg.matvec(x, weights(1000)), rows(1000), 1000),
    "matvec_15": (lambda x: x @ weights(15, 1), rows(15), 50000),
    "batch_dot_12": (lambda x, y: tf.einsum("bi,bi->b", x, y), pair((12,), (12,)), 20000),
    "vecmat_f64": (lambda x, y: tf.matmul(x, y, transpose_a=True), pair((500,), (1,), np.float64), 1000),
    "outer": (lambda x, y: tf.einsum("bi,bj->bij", x, y), pair((40,), (17,)), 1000),
    "batch_dot": (lambda x, y: tf.einsum("bi,bi->b", x, y), pair((3,), (3,)), 20000),
    "matmul_2x2": (lambda x, y: x @ y, pair((2, 2), (2, 2)), 20000),
    "matmul_3x3_f64": (lambda x, y: tf.matmul(x, y, transpose_b=True), pair((3, 3), (3, 3), np.float64), 10000),
    "matmul_4x4": (lambda x, y: x @ y, pair((4, 4), (4, 4)), 10000),
    "matvec_3x3": (lambda x, y: tf.linalg.matvec(x, y), pair((3, 3), (3,)), 20000),
    "transform_points": (lambda x: x @ weights(3, 3), rows(3), 200000),
    "affine_points": (lambda x: tf.nn.relu(x @ weights(4, 3) + weights(3)), rows(4), 200000),
    "gram_thin": (lambda x: tf.matmul(x, x, transpose_a=True), rows(3), 200000),
    "einsum_trace": (lambda x, y: tf.einsum("bij,bji->b", x, y), pair((17, 17), (17, 17)), 1000),
    "cholesky_one": (lambda x: tf.linalg.cholesky(x), definite(500), 1),
    "cholesky_3x3": (lambda x: tf.linalg.cholesky(x), definite(3), 10000),
    "lu_one": (lambda x: tf.linalg.lu(x).lu, dominant(300, np.float64), 1),
    "inverse_4x4": (lambda x: tf.linalg.inv(x), dominant(4), 5000),
    "inverse_c64": (
        lambda x: tf.linalg.inv(x),
        lambda n: {"x": dominant(100)(n)["x"] + complexes(100, 100)(n)["x"]},
        2,
    ),
    "determinant_3x3": (lambda x: tf.linalg.det(x), rows(3, 3, dtype=np.float64), 10000),
    "solve_17": (lambda x, y: tf.linalg.solve(x, y), with_right_sides(dominant(17), 17, 1), 500),
    "triangular_vector": (lambda x, y: tf.linalg.triangular_solve(x, y), with_right_sides(definite(300), 300, 1), 8),
    "triangular_one": (lambda x, y: tf.linalg.triangular_solve(x, y), with_right_sides(definite(400), 400, 200), 1),
    "least_squares": (lambda x, y: tf.linalg.lstsq(x, y), pair((500, 30), (500, 2), np.float64), 16),
    "qr_one": (lambda x: tf.abs(tf.linalg.qr(x).q), rows(400, 150), 1),
    "qr_3x3": (lambda x: tf.abs(tf.linalg.qr(x).r), rows(3, 3), 3000),
    "svd_one": (singular_vector_sizes, rows(150, 100), 1),
    "svd_tall": (singular_vector_sizes, rows(3000, 40), 1),
    "svd_3x3": (singular_vector_sizes, rows(3, 3), 2000),
    "svd_planar": (singular_vector_sizes, planar, 2000),
    "eigh_one": (eigenvector_sizes, definite(150, np.float64), 1),
    "eigh_3x3": (eigenvector_sizes, definite(3), 3000),
    "eigvalsh": (lambda x: tf.linalg.eigvalsh(x), definite(64), 16),
    "eigvals": (lambda x: tf.reduce_sum(tf.abs(tf.linalg.eigvals(x)), -1), rows(40, 40), 8),
    "sqrtm": (lambda x: tf.linalg.sqrtm(x), definite(24, np.float64), 16),
    "tridiagonal": (tridiagonal, pair((3, 500), (500, 1)), 200),
    "csr_matmul": (lambda x: raw.SparseMatrixMatMul(a=csr(x), b=weights(500, 64)), rows(500), 500),
    "csr_square": (csr_square, rows(300), 500),
    "fft_short": (lambda x: tf.signal.fft(x), complexes(8), 20000),
    "fft_prime": (lambda x: tf.signal.fft(x), complexes(1009), 32),
    "fft_long": (lambda x: tf.signal.ifft(x), complexes(1 << 17), 1),
    "fft3d_f64": (lambda x: tf.signal.fft3d(x), complexes(24, 30, 17, dtype=np.complex128), 2),
    "rfft_odd": (lambda x: tf.signal.rfft(x), rows(375), 128),
    "irfft_odd": (lambda x: tf.signal.irfft(x, [375]), complexes(188), 128),
    "irfft2d": (lambda x: tf.signal.irfft2d(tf.signal.rfft2d(x)), rows(64, 64), 16),
    "mfcc_one_clip": (mfcc, rows(1), 48000),
    "fake_quant_vars": (lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -2.0, 3.0), rows(1000), 500),
    "fake_quant_gradient": (fake_quant_gradient, pair((48,), (48,)), 8000),
    "quantize_and_dequantize": (lambda x: tf.quantization.quantize_and_dequantize_v2(x, 0, 0), rows(1000), 500),
    "quantize": (lambda x: tf.quantization.quantize(x, -3, 4, tf.quint8).output, rows(1000), 500),
    "quantize_scaled": (lambda x: tf.quantization.quantize(x, -3, 4, tf.qint8, "SCALED").output, rows(1000), 500),
    "dequantize": (lambda x: tf.quantization.dequantize(unsigned(x), -3, 4, "MIN_FIRST"), codes(1000), 1000),
    "requantize": (requantize, codes(1000, dtype=np.int32), 500),
    "uniform_round_trip": (uniform_round_trip, rows(1000), 500),
    "quantized_relu": (
        lambda x: raw.QuantizedRelu(features=unsigned(x), min_features=-3, max_features=4)[0],
        codes(1000),
        3000,
    ),
    "quantized_add": (quantized_add, codes(1000), 500),
    "quantized_max_pool": (quantized_pool(raw.QuantizedMaxPool), codes(56, 56, 64), 8),
    # TensorFlow's configurations round an average differently, so these all come out whole.
    "quantized_avg_pool": (
        quantized_pool(raw.QuantizedAvgPool),
        lambda n: {"x": codes(56, 56, 64)(n)["x"] // 36 * 36},
        4,
    ),
    "quantized_matmul": (quantized_matmul, codes(512), 256),
    "quantized_conv": (quantized_conv, codes(28, 28, 32), 4),
    "fused_matmul_8bit": (as_floats(fused_matmul), codes(512), 512),
    "fused_conv_8bit": (
        as_floats(fused_conv(raw.QuantizedConv2DWithBiasAndRelu, 64, 3, 3, 64, 64)),
        codes(28, 28, 64),
        8,
    ),
    "fused_depthwise_8bit": (
        as_floats(fused_conv(raw.QuantizedDepthwiseConv2DWithBiasAndRelu, 64, 3, 3, 64, 1)),
        codes(28, 28, 64),
        8,
    ),
    "uniform_dot": (uniform_dot, codes(128, dtype=np.int8), 256),
    "uniform_hybrid_conv": (uniform_hybrid_conv, rows(8, 16, 16), 4),
}
