"""Elementwise ops in every type, with broadcasts along each axis."""

from collections.abc import Callable

from export import normal, np, rng, tf

from .common import Case, Inputs, pair, rows

WIDTH = 1000
special = tf.math.special


def drawn(draw: Callable[[tuple[int, int]], np.ndarray], dtype: type, names: str) -> Inputs:
    """One input for each letter of `names`."""
    return lambda n: {name: draw((n, WIDTH)).astype(dtype) for name in names}


def between(low: float, high: float, dtype: type = np.float32, names: str = "x") -> Inputs:
    return drawn(lambda shape: rng.uniform(low, high, shape), dtype, names)


def whole(low: int, high: int, dtype: type, names: str = "x") -> Inputs:
    return drawn(lambda shape: rng.integers(low, high, shape), dtype, names)


def complexes(dtype: type = np.complex64, names: str = "x") -> Inputs:
    return drawn(lambda shape: normal(*shape) + 1j * normal(*shape), dtype, names)


BROADCASTS: dict[str, Case] = {
    "scale_rows_of_3": (lambda x, y: x * y, pair((300, 3), (300, 1)), 500),
    "scale_rows_of_17": (lambda x, y: x / y, pair((60, 17), (60, 1)), 500),
    "shift_middle_of_3": (lambda x, y: x - y, pair((20, 16, 3), (20, 1, 3)), 500),
    "outer_sum": (lambda x, y: x + y, pair((60, 1), (1, 17)), 500),
    "bias_of_3": (lambda x: x - [0.485, 0.456, 0.406], rows(300, 3), 500),
    "scale_columns_of_1": (lambda x, y: tf.maximum(x, y), pair((WIDTH, 1), (1, 1)), 500),
}

REALS: dict[str, Case] = {
    "add_n": (lambda x, y, z, w: tf.add_n([x, y, z, w]), between(-1, 1, names="xyzw"), 250),
    "log": (lambda x: tf.math.log(x), between(0.01, 9), 500),
    "log1p": (lambda x: tf.math.log1p(x), between(-0.9, 9), 500),
    "tanh": (lambda x: tf.tanh(x), rows(WIDTH), 500),
    "tanh_f64": (lambda x: tf.tanh(x), rows(WIDTH, dtype=np.float64), 200),
    "exp_f64": (lambda x: tf.exp(x), rows(WIDTH, dtype=np.float64), 200),
    "sigmoid_f16": (lambda x: tf.sigmoid(x), rows(WIDTH, dtype=np.float16), 500),
    "rsqrt": (lambda x: tf.math.rsqrt(x), between(0.01, 9), 500),
    "cos": (lambda x: tf.cos(x), rows(WIDTH), 500),
    "asin": (lambda x: tf.asin(x), between(-1, 1), 500),
    "atan": (lambda x: tf.atan(x), rows(WIDTH), 500),
    "atanh": (lambda x: tf.atanh(x), between(-0.99, 0.99), 500),
    "atan2_f64": (lambda x, y: tf.atan2(x, y), between(-3, 3, np.float64, "xy"), 100),
    "pow": (lambda x, y: x**y, between(0.1, 3, names="xy"), 200),
    "pow_f64": (lambda x, y: x**y, between(0.1, 3, np.float64, "xy"), 100),
    "cube": (lambda x: x**3, rows(WIDTH), 500),
    "floormod": (lambda x: x % 0.37, rows(WIDTH), 200),
    "erf": (lambda x: tf.math.erf(x), rows(WIDTH), 500),
    "softplus": (lambda x: tf.nn.softplus(x), rows(WIDTH), 500),
    "elu": (lambda x: tf.nn.elu(x), rows(WIDTH), 500),
    "leaky_relu": (lambda x: tf.nn.leaky_relu(x), rows(WIDTH), 500),
    "mul_f16": (lambda x, y: x * y, between(-3, 3, np.float16, "xy"), 500),
    "mul_bf16": (
        lambda x, y: tf.cast(x * y, tf.float32),
        between(-3, 3, tf.bfloat16.as_numpy_dtype, "xy"),
        500,
    ),
    "abs_f16": (lambda x: tf.abs(x), rows(WIDTH, dtype=np.float16), 1000),
    "sign": (lambda x: tf.sign(x), rows(WIDTH), 500),
    "less": (lambda x, y: x < y, between(-1, 1, names="xy"), 500),
}

SPECIAL_FUNCTIONS: dict[str, Case] = {
    "digamma": (lambda x: tf.math.digamma(x), between(0.1, 20), 100),
    "lgamma_f64": (lambda x: tf.math.lgamma(x), between(0.1, 20, np.float64), 100),
    "erfinv": (lambda x: tf.math.erfinv(x), between(-0.999, 0.999), 200),
    "ndtri_f64": (lambda x: tf.math.ndtri(x), between(0.001, 0.999, np.float64), 100),
    "bessel_j0": (lambda x: special.bessel_j0(x), between(-20, 20), 200),
    "bessel_y1_f64": (lambda x: special.bessel_y1(x), between(0.1, 20, np.float64), 100),
    "bessel_i0e": (lambda x: tf.math.bessel_i0e(x), between(-20, 20), 200),
    "igamma": (lambda x, y: tf.math.igamma(x, y), between(0.1, 10, names="xy"), 30),
    "igamma_grad_f64": (lambda x, y: tf.raw_ops.IgammaGradA(a=x, x=y), between(0.1, 10, np.float64, "xy"), 20),
    "betainc": (lambda x, y, z: tf.math.betainc(10 * x, 10 * y, z), between(0.01, 0.99, names="xyz"), 20),
    "polygamma": (lambda x: tf.math.polygamma(1.0, x), between(0.1, 10), 30),
}

INTEGERS: dict[str, Case] = {
    "add_u8": (lambda x, y: x + y, whole(0, 256, np.uint8, "xy"), 1500),
    "clip_i16": (lambda x: tf.clip_by_value(x, -100, 100), whole(-300, 300, np.int16), 1000),
    "mul_i64": (lambda x, y: x * y, whole(-9999, 9999, np.int64, "xy"), 200),
    "pow_i32": (lambda x, y: x**y, whole(0, 9, np.int32, "xy"), 300),
    "max_last_i8": (lambda x: tf.reduce_max(x, -1), whole(-128, 128, np.int8), 2000),
    "sum_last_i16": (lambda x: tf.reduce_sum(x, -1), whole(0, 9, np.int16), 1000),
    "prod_last_i32": (lambda x: tf.reduce_prod(2 * x + 1, -1), whole(0, 9, np.int32), 500),
    "equal_i64": (lambda x: tf.equal(x, 3), whole(0, 9, np.int64), 400),
    "floordiv_i32": (lambda x, y: x // y, whole(1, 9999, np.int32, "xy"), 300),
    "floormod_i64": (lambda x: x % 1000003, whole(-(1 << 62), 1 << 62, np.int64), 200),
    "shift_u16": (lambda x: tf.bitwise.right_shift(x, 3), whole(0, 65536, np.uint16), 1000),
    "select_u8": (lambda x, y: tf.where(x > y, x, 0), whole(0, 256, np.uint8, "xy"), 1000),
    "cast_i64_f32": (lambda x: tf.cast(x, tf.float32), whole(-9999, 9999, np.int64), 400),
    "cast_f32_u8": (lambda x: tf.cast(x, tf.uint8), between(0, 255), 800),
    "cast_bool_i64": (lambda x: tf.cast(x, tf.int64), whole(0, 2, np.bool_), 400),
}

COMPLEXES: dict[str, Case] = {
    "mul_c64": (lambda x, y: x * y, complexes(names="xy"), 200),
    "div_c128": (lambda x, y: x / y, complexes(np.complex128, "xy"), 100),
    "sum_last_4_c64": (lambda x: tf.reduce_sum(tf.reshape(x, [-1, 4]), -1), complexes(), 300),
    "abs_c64": (lambda x: tf.abs(x), complexes(), 400),
    "exp_c64": (lambda x: tf.exp(x), complexes(), 100),
    "log_c128": (lambda x: tf.math.log(x), complexes(np.complex128), 50),
    "sqrt_c64": (lambda x: tf.sqrt(x), complexes(), 200),
    "acos_c64": (lambda x: tf.acos(x), complexes(), 30),
}

CASES: dict[str, Case] = BROADCASTS | REALS | SPECIAL_FUNCTIONS | INTEGERS | COMPLEXES
