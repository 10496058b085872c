"""What a case is, and the inputs that many cases share."""

from collections.abc import Callable

from export import ids, normal, np, rng, tf

# Named arrays, for a number of rows.
Inputs = Callable[[int], dict[str, np.ndarray]]
# The op, its inputs for n rows, and a large n.
Case = tuple[Callable[..., tf.Tensor], Inputs, int]


def rows(*shape: int, dtype: type = np.float32) -> Inputs:
    return lambda n: {"x": normal(n, *shape).astype(dtype)}


def pair(left: tuple[int, ...], right: tuple[int, ...], dtype: type = np.float32) -> Inputs:
    return lambda n: {"x": normal(n, *left).astype(dtype), "y": normal(n, *right).astype(dtype)}


def integers(limit: int, *shape: int) -> Inputs:
    return lambda n: {"x": ids(limit, n, *shape)}


def sentences(n: int) -> dict[str, np.ndarray]:
    return {"x": np.array([b" ".join(b"Word%d," % w for w in rng.zipf(1.3, 20)) for _ in range(n)], object)}


def weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, dtype=np.float32)


def gradient(f: Callable[[tf.Tensor], tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda x: tf.gradients(tf.nn.l2_loss(f(x)), x)[0]
