"""Reductions, scans, segments, sorts, data movement, sparse and ragged tensors, and updates of variables."""

from collections.abc import Callable

from export import ids, normal, np, rng, tf
from op_cases.common import Case, Inputs, gradient, integers, pair, rows, sentences, weights

TABLE_ROWS = 10000


def whole_numbers(limit: int, *shape: int, dtype: type) -> Inputs:
    return lambda n: {"x": ids(limit, n, *shape).astype(dtype)}


def flags(share: float, *shape: int) -> Inputs:
    return lambda n: {"x": rng.random((n, *shape)) < share}


def complex_rows(*shape: int) -> Inputs:
    return lambda n: {"x": (normal(n, *shape) + 1j * normal(n, *shape)).astype(np.complex64)}


def near_one(*shape: int) -> Inputs:
    return lambda n: {"x": 1 + normal(n, *shape) / 100}


def mostly(filler: float, others: int, length: int) -> Inputs:
    """Rows with about `others` values that are not the filler, as masked logits are."""
    return lambda n: {"x": np.where(rng.random((n, length)) < others / length, normal(n, length), np.float32(filler))}


def words(n: int) -> dict[str, np.ndarray]:
    return {"x": np.array([line.split() for line in sentences(n)["x"]], object)}


def skewed(limit: int, *shape: int) -> np.ndarray:
    return ((rng.zipf(1.3, shape) - 1) % limit).astype(np.int32)


def rows_and_ids(limit: int, *shape: int, draw: Callable[..., np.ndarray] = ids) -> Inputs:
    return lambda n: {"x": normal(n, *shape), "i": draw(limit, n)}


def shuffled_rows(n: int) -> dict[str, np.ndarray]:
    """No row comes twice, since TensorFlow's threads would race for it."""
    return {"x": normal(n, 32), "i": rng.permutation(n)}


def runs(length: int, *shape: int) -> Inputs:
    """Rows, and sorted ids that each come about `length` times."""
    return lambda n: {"x": normal(n, *shape), "i": np.sort(ids(1 + n // length, n))}


def bags(n: int) -> dict[str, np.ndarray]:
    return {"x": skewed(TABLE_ROWS, n), "i": np.sort(ids(1 + n // 10, n))}


def bag_sums(x: tf.Tensor) -> tf.Tensor:
    uses = tf.range(4 * tf.shape(x)[0])
    return tf.sparse.segment_sum(x, uses * 7919 % tf.shape(x)[0], uses // 8)


def rows_and_columns(length: int, picked: int) -> Inputs:
    return lambda n: {"x": normal(n, length), "i": ids(length, n, picked)}


def entries(is_sorted: bool = True) -> Inputs:
    """A tenth of the places of a matrix with 500 columns."""

    def make(n: int) -> dict[str, np.ndarray]:
        places = rng.choice(500 * (1 + n // 50), n, replace=False)
        return {"x": normal(n), "i": np.stack(np.divmod(np.sort(places) if is_sorted else places, 500), 1)}

    return make


def matrix(x: tf.Tensor, i: tf.Tensor) -> tf.SparseTensor:
    return tf.SparseTensor(i, x, [1 + tf.size(x, tf.int64) // 50, 500])


def sparse_sum(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    a = matrix(x, i)
    return tf.sparse.add(a, tf.SparseTensor(i[::2], x[::2], a.dense_shape)).values


def ragged(x: tf.Tensor, i: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_value_rowids(x, i, validate=False)


def gathered_means(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    with tf.xla.experimental.jit_scope(False):  # XLA is too slow to compile it.
        return tf.reduce_mean(tf.gather(ragged(x, i), i[::10]), 1)


def stitched(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    with tf.xla.experimental.jit_scope(False):  # XLA unrolls a stitch, and is too slow to compile a long one.
        places = tf.dynamic_partition(tf.range(tf.size(i)), i, 4)
        return tf.dynamic_stitch(places, tf.dynamic_partition(x, i, 4))


def updated(start: tf.Tensor, count: int, update: Callable[..., tf.Operation], steps: int = 1) -> tf.Tensor:
    """Sets `count` variables to `start`, updates them `steps` times and reads the first, so that every run is alike."""
    handles = [tf.raw_ops.VarHandleOp(dtype=start.dtype, shape=None, shared_name=f"slot{k}") for k in range(count)]
    done = [tf.raw_ops.AssignVariableOp(resource=handle, value=start) for handle in handles]
    for _ in range(steps):
        with tf.control_dependencies(done):
            done = [update(*handles)]
    with tf.control_dependencies(done):
        return tf.raw_ops.ReadVariableOp(resource=handles[0], dtype=start.dtype)


def adam(x: tf.Tensor) -> tf.Tensor:
    settings = {"beta1_power": 0.9, "beta2_power": 0.99, "lr": 0.01, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-7}
    return updated(x * x, 3, lambda var, m, v: tf.raw_ops.ResourceApplyAdam(var=var, m=m, v=v, grad=x, **settings), 4)


def momentum(x: tf.Tensor) -> tf.Tensor:
    def step(var: tf.Tensor, accum: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.ResourceApplyKerasMomentum(var=var, accum=accum, lr=0.01, grad=x, momentum=0.9)

    return updated(x * x, 2, step, 4)


def sparse_adagrad(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    def step(var: tf.Tensor, accum: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.ResourceSparseApplyAdagrad(var=var, accum=accum, lr=0.01, grad=x, indices=i)

    return updated(tf.ones_like(x), 2, step)


def sparse_momentum(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    def step(var: tf.Tensor, accum: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.ResourceSparseApplyMomentum(var=var, accum=accum, lr=0.01, grad=x, indices=i, momentum=0.9)

    return updated(tf.ones([1000]), 2, step)


def scatter_add(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    start = tf.ones([1000, *x.shape[1:]])
    return updated(start, 1, lambda var: tf.raw_ops.ResourceScatterAdd(resource=var, indices=i, updates=x))


REDUCTIONS: dict[str, Case] = {
    "sum_last_3": (lambda x: tf.reduce_sum(x, -1), rows(100, 3), 2000),
    "mean_outer_3": (lambda x: tf.reduce_mean(x, [0, 1]), rows(100, 3), 2000),
    "sum_outer_f64": (lambda x: tf.reduce_sum(x, 0), rows(1000, dtype=np.float64), 500),
    "sum_middle_17_3": (lambda x: tf.reduce_sum(x, 2), rows(10, 17, 3), 1000),
    "sum_both_ends": (lambda x: tf.reduce_sum(x, [0, 2]), rows(64, 49), 256),
    "max_last_17": (lambda x: tf.reduce_max(x, -1), rows(100, 17), 500),
    "max_half": (lambda x: tf.reduce_max(x, -1), rows(500, dtype=np.float16), 500),
    "prod_last": (lambda x: tf.reduce_prod(x, -1), near_one(1000), 800),
    "sum_i32": (lambda x: tf.reduce_sum(x, -1), integers(1000, 1000), 1000),
    "min_outer_i64": (lambda x: tf.reduce_min(x, 0), whole_numbers(1 << 20, 500, dtype=np.int64), 1000),
    "sum_complex": (lambda x: tf.reduce_sum(x, -1), complex_rows(500), 1000),
    "any_last": (lambda x: tf.reduce_any(x, -1), flags(0.002, 500), 4000),
    "logsumexp": (lambda x: tf.reduce_logsumexp(x, -1), rows(20, 17), 1000),
    "euclidean_norm": (lambda x: tf.math.reduce_euclidean_norm(x, -1), rows(128), 4000),
    "argmax_last_3": (lambda x: tf.argmax(x, -1), rows(100, 3), 1000),
    "argmin_outer": (lambda x: tf.argmin(x, 0, tf.int32), rows(1000), 500),
}

SCANS_AND_SEGMENTS: dict[str, Case] = {
    "cumsum_outer": (lambda x: tf.cumsum(x, 0, exclusive=True), rows(1000), 300),
    "cumsum_flat_i64": (lambda x: tf.cumsum(x), whole_numbers(100, dtype=np.int64), 200000),
    "cumprod_middle_3": (lambda x: tf.math.cumprod(x, 1, reverse=True), near_one(100, 3), 1000),
    "cumsum_half": (lambda x: tf.cumsum(x, -1), rows(17, dtype=np.float16), 8000),
    "cumulative_logsumexp": (lambda x: tf.math.cumulative_logsumexp(x, -1), rows(100), 500),
    "segment_sum_skewed": (
        lambda x, i: tf.math.unsorted_segment_sum(x, i, 1000),
        rows_and_ids(1000, 17, draw=skewed),
        30000,
    ),
    "segment_max_scalars": (lambda x, i: tf.math.unsorted_segment_max(x, i, 100), rows_and_ids(100), 200000),
    "segment_mean_sorted": (lambda x, i: tf.math.segment_mean(x, i), runs(8, 32), 20000),
    "segment_sum_sorted_3": (lambda x, i: tf.math.segment_sum(x, i), runs(5, 3), 100000),
    "embedding_bags": (lambda x, i: tf.sparse.segment_mean(weights(TABLE_ROWS, 64), x, i), bags, 20000),
    "embedding_bags_grad": (gradient(bag_sums), rows(32), 4000),
    "bincount": (lambda x: tf.math.bincount(x, minlength=1000), integers(1000, 100), 4000),
    "histogram": (lambda x: tf.histogram_fixed_width(x, [-3.0, 3.0], 50), rows(1000), 300),
}

SORTS_AND_SEARCHES: dict[str, Case] = {
    "bucketize": (lambda x: tf.raw_ops.Bucketize(input=x, boundaries=list(np.linspace(-3, 3, 33))), rows(100), 1000),
    "searchsorted": (lambda x: tf.searchsorted(np.sort(weights(5000)), x), rows(), 50000),
    "top_k_100": (lambda x: tf.math.top_k(x, 100).indices, rows(1000), 100),
    "top_k_masked": (lambda x: tf.math.top_k(x, 5).indices, mostly(-np.inf, 3, 20000), 64),
    "top_k_mostly_zeros": (lambda x: tf.math.top_k(x, 50).indices, mostly(0, 20, 20000), 64),
    "top_k_short_rows": (lambda x: tf.math.top_k(x, 3).indices, rows(17), 5000),
    "argsort_flat_f64": (lambda x: tf.argsort(x), rows(dtype=np.float64), 40000),
    "sort_i32": (lambda x: tf.sort(x), integers(1000, 100), 500),
    "median": (lambda x: tf.raw_ops.NthElement(input=x, n=500), rows(1001), 200),
    "unique_counts_i64": (
        lambda x: tf.unique_with_counts(x * 1000003).count,
        whole_numbers(30000, dtype=np.int64),
        100000,
    ),
    "unique_strings": (lambda x: tf.unique(tf.reshape(x, [-1])).idx, words, 1000),
    "where_3d": (lambda x: tf.where(x), flags(0.1, 50, 17), 500),
}

MOVES: dict[str, Case] = {
    "transpose_from_3": (lambda x: tf.transpose(x, [0, 3, 1, 2]), rows(100, 100, 3), 24),
    "transpose_to_3_u8": (lambda x: tf.transpose(x, [0, 2, 3, 1]), whole_numbers(256, 3, 100, 100, dtype=np.uint8), 32),
    "transpose_tiny_f64": (lambda x: tf.linalg.matrix_transpose(x), rows(3, 3, dtype=np.float64), 30000),
    "transpose_heads_half": (lambda x: tf.transpose(x, [0, 2, 1, 3]), rows(128, 12, 17, dtype=np.float16), 32),
    "transpose_strings": (lambda x: tf.transpose(x), words, 2000),
    "slice_channel": (lambda x: x[..., 1], rows(1000, 3), 300),
    "stack_last": (lambda x, y: tf.stack([x, y, x], -1), pair((1000,), (1000,)), 200),
    "split_and_swap": (lambda x: tf.concat(tf.split(x, [17, 30, 17], -1)[::-1], -1), rows(64), 8000),
    "pad_channels": (lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 1]]), rows(100, 100, 3), 16),
    "tile_last": (lambda x: tf.tile(x, [1, 2, 3]), rows(100, 3), 300),
    "reverse_last": (lambda x: tf.reverse(x, [-1]), rows(1000), 500),
    "reverse_channels_u8": (lambda x: x[..., ::-1], whole_numbers(256, 100, 100, 3, dtype=np.uint8), 32),
    "reverse_sequence": (lambda x, i: tf.reverse_sequence(x, i, 1), rows_and_ids(200, 200), 1000),
    "roll": (lambda x: tf.roll(x, [3, -2], [1, 2]), rows(56, 56, 17), 12),
    "gather_scalars": (lambda x: tf.gather(weights(TABLE_ROWS), x), integers(TABLE_ROWS, 100), 3000),
    "gather_columns": (lambda x: tf.gather(x, [5, 0, 11], axis=-1), rows(17), 50000),
    "gather_batched": (lambda x, i: tf.gather(x, i, batch_dims=1), rows_and_columns(17, 3), 20000),
    "gather_nd": (lambda x: tf.gather_nd(weights(200, 200, 3), x), integers(200, 2), 100000),
    "tensor_scatter_update": (
        lambda x: tf.tensor_scatter_nd_update(x, tf.range(0, tf.shape(x)[0], 3)[:, None], -x[::3]),
        rows(17),
        30000,
    ),
    "one_hot_3": (lambda x: tf.one_hot(x, 3), integers(3, 100), 1500),
    "partition_and_stitch": (stitched, rows_and_ids(4, 3), 50000),
    "depth_to_space": (lambda x: tf.nn.depth_to_space(x, 2), rows(64, 64, 12), 12),
    "space_to_batch": (lambda x: tf.space_to_batch(x, [2, 2], [[1, 1], [1, 1]]), rows(62, 62, 8), 16),
    "band_part": (lambda x: tf.linalg.band_part(x, -1, 0), rows(17, 17), 2000),
    "set_diag": (lambda x: tf.linalg.set_diag(x, -tf.linalg.diag_part(x)), rows(32, 32), 600),
}

SPARSE_AND_RAGGED: dict[str, Case] = {
    "sparse_to_dense": (lambda x, i: tf.sparse.to_dense(matrix(x, i)), entries(), 50000),
    "sparse_reorder": (lambda x, i: tf.sparse.reorder(matrix(x, i)).values, entries(is_sorted=False), 30000),
    "sparse_add": (sparse_sum, entries(), 50000),
    "sparse_reduce_sum": (lambda x, i: tf.sparse.reduce_sum(matrix(x, i), 0), entries(), 20000),
    "sparse_softmax": (lambda x, i: tf.sparse.softmax(matrix(x, i)).values, entries(), 20000),
    "sparse_fill_and_reshape": (
        lambda x, i: tf.sparse.fill_empty_rows(tf.sparse.reshape(matrix(x, i), [-1, 20]), 0.0)[0].indices,
        entries(),
        50000,
    ),
    "ragged_to_tensor": (lambda x, i: ragged(x, i).to_tensor(), runs(20), 100000),
    "ragged_gather_mean": (gathered_means, runs(10, 3), 50000),
}

UPDATES: dict[str, Case] = {
    "apply_adam": (adam, rows(1000), 200),
    "apply_momentum": (momentum, rows(1000), 200),
    "sparse_adagrad": (sparse_adagrad, shuffled_rows, 8000),
    "sparse_momentum_skewed": (sparse_momentum, rows_and_ids(1000, draw=skewed), 50000),
    "scatter_add_skewed": (scatter_add, rows_and_ids(1000, 17, draw=skewed), 30000),
}

CASES = REDUCTIONS | SCANS_AND_SEGMENTS | SORTS_AND_SEARCHES | MOVES | SPARSE_AND_RAGGED | UPDATES
