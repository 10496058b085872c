"""Strings, parsing, tables, lists, queues and pipelines in memory."""

import base64
import zlib
from collections.abc import Callable

from export import ids, normal, np, rng, tf

from .common import Case, Inputs, integers, rows, sentences

Dataset = tf.data.Dataset
Op = Callable[[tf.Tensor], tf.Tensor]
raw = tf.raw_ops
strings = tf.strings


def texts(make: Callable[[], bytes], *shape: int) -> Inputs:
    return lambda n: {"x": np.array([make() for _ in range(n * int(np.prod(shape)))], object).reshape(n, *shape)}


def word() -> bytes:
    return b"word%d" % (rng.zipf(1.2) % 100_000)


def foreign_sentence() -> bytes:
    return " ".join(rng.choice(["Größe", "日本語の文", "plain", "Привет", "café"], 12)).encode()


def mixed_csv_line() -> bytes:
    return b'%d,%s,"%s, %s",,%.9g' % (rng.integers(10**9), word(), word(), word(), rng.normal())


def feature(kind: str, values: list[object]) -> dict[str, object]:
    return {f"{kind}_list": {"value": values}}


def example() -> bytes:
    features = {f"f{i}": feature("float", normal(4).tolist()) for i in range(8)}
    features["label"] = feature("int64", [rng.integers(10)])
    features["ids"] = feature("int64", ids(100_000, int(rng.integers(1, 17))).tolist())
    features["tags"] = feature("bytes", [word() for _ in range(rng.integers(1, 4))])
    return bytes(tf.train.Example(features={"feature": features}).SerializeToString())


def sequence_example() -> bytes:
    steps = range(rng.integers(5, 20))
    lists = {
        "frames": {"feature": [feature("float", normal(8).tolist()) for _ in steps]},
        "tokens": {"feature": [feature("int64", ids(1000, 3).tolist()) for _ in steps]},
    }
    return bytes(tf.train.SequenceExample(feature_lists={"feature_list": lists}).SerializeToString())


def json_example() -> bytes:
    return b'{"features": {"feature": {"x": {"floatList": {"value": [%.3f, %.3f]}}}}}' % tuple(normal(2))


DENSE = {f"f{i}": tf.io.FixedLenFeature([4], tf.float32) for i in range(8)}


def dense_total(parsed: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.add_n([parsed[key] for key in DENSE])


def parse_lists(x: tf.Tensor) -> tf.Tensor:
    parsed = tf.io.parse_example(x, {"ids": tf.io.VarLenFeature(tf.int64), "tags": tf.io.RaggedFeature(tf.string)})
    return tf.concat([parsed["ids"].values, tf.cast(parsed["tags"].row_splits, tf.int64)], 0)


def parse_sequences(x: tf.Tensor) -> tf.Tensor:
    wanted = {"frames": tf.io.FixedLenSequenceFeature([8], tf.float32), "tokens": tf.io.VarLenFeature(tf.int64)}
    return tf.io.parse_sequence_example(x, sequence_features=wanted)[1]["frames"]


def parse_mixed_csv(x: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_csv(x, [tf.constant(0, tf.int64), "", "", 1.0, tf.constant(0, tf.float64)])[4]


def find(table: tf.Tensor, keys: tf.Tensor, fallback: tf.Tensor) -> tf.Tensor:
    return raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=fallback)


def static_lookup(keys: np.ndarray) -> Op:
    def look_up(x: tf.Tensor) -> tf.Tensor:
        table = raw.HashTableV2(key_dtype=x.dtype, value_dtype=tf.int64, shared_name="table")
        raw.LookupTableImportV2(table_handle=table, keys=keys, values=np.arange(len(keys)))
        return find(table, x, tf.constant(-1, tf.int64))

    return look_up


def insert_and_find(make_table: Callable[[], tf.Tensor], width: tuple[int, ...] = ()) -> Op:
    def run(x: tf.Tensor) -> tf.Tensor:
        table = make_table()
        raw.LookupTableInsertV2(table_handle=table, keys=x, values=tf.ones(tf.concat([tf.shape(x), width], 0)))
        raw.LookupTableRemoveV2(table_handle=table, keys=x[::8])
        return find(table, x[::4], tf.zeros(width))

    return run


def dense_table(empty: object, deleted: object) -> Callable[[], tf.Tensor]:
    return lambda: raw.AnonymousMutableDenseHashTable(
        empty_key=empty, deleted_key=deleted, value_dtype=tf.float32, initial_num_buckets=64
    )


def wide_keys(n: int) -> dict[str, np.ndarray]:
    return {"x": rng.integers(1 << 40, size=n)}


def list_of(x: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=x.shape[1:]).unstack(x)


def backwards(x: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(x)[0])[::-1]


def split_and_concat(x: tf.Tensor) -> tf.Tensor:
    count = tf.shape(x)[0]
    pieces = tf.TensorArray(x.dtype, count, infer_shape=False).split(tf.reshape(x, [-1, 4]), tf.fill([count], 4))
    return pieces.concat()


def growing_list(x: tf.Tensor) -> tf.Tensor:
    start = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=x.shape[1:])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, a: (i + 1, a.write(i, x[i])), (0, start))[1].stack()


def old_tensor_array(x: tf.Tensor) -> tf.Tensor:
    handle, flow = raw.TensorArrayV3(size=tf.shape(x)[0], dtype=x.dtype)
    flow = raw.TensorArrayScatterV3(handle=handle, indices=backwards(x), value=x, flow_in=flow)
    return raw.TensorArrayGatherV3(handle=handle, indices=tf.range(tf.shape(x)[0]), flow_in=flow, dtype=x.dtype)


def tensor_map(x: tf.Tensor) -> tf.Tensor:
    def insert(i: tf.Tensor, held: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return i + 1, raw.TensorMapInsert(input_handle=held, key=i, value=x[i])

    full = tf.while_loop(lambda i, _: i < tf.shape(x)[0], insert, (0, raw.EmptyTensorMap()))[1]
    return raw.TensorMapLookup(input_handle=full, key=0, value_dtype=x.dtype)


def through_queue(make_queue: Callable[..., tf.Tensor], **options: int) -> Op:
    def run(x: tf.Tensor) -> tf.Tensor:
        queue = make_queue(component_types=[x.dtype], shapes=[x.shape[1:]], shared_name="queue", **options)
        raw.QueueEnqueueManyV2(handle=queue, components=[x])
        return tf.reduce_max(raw.QueueDequeueManyV2(handle=queue, n=tf.shape(x)[0], component_types=[x.dtype])[0], 0)

    return run


def summed(stages: Callable[[tf.data.Dataset], tf.data.Dataset]) -> Op:
    def run(x: tf.Tensor) -> tf.Tensor:
        elements = stages(Dataset.from_tensor_slices(x))
        return elements.reduce(0.0, lambda total, element: total + tf.reduce_max(element))

    return run


def prefix(row: tf.Tensor) -> tf.Tensor:
    return row[: 1 + tf.argmax(row)]


words = texts(word)
foreign = texts(foreign_sentence)
examples = texts(example)
blobs = texts(lambda: rng.bytes(784))

CASES: dict[str, Case] = {
    "split_at_separator": (lambda x: strings.split(x, ", ").values, sentences, 1000),
    "split_bytes": (lambda x: strings.bytes_split(x).values, sentences, 200),
    "join": (lambda x: strings.join([x, x, "suffix"], "_"), words, 20_000),
    "reduce_join_last": (lambda x: strings.reduce_join(x, 1, separator=" "), texts(word, 17), 2000),
    "reduce_join_outer": (lambda x: strings.reduce_join(x, 0), texts(word, 17), 2000),
    "segment_join": (
        lambda x: strings.unsorted_segment_join(x, strings.length(x) % 7, 7, " "),
        words,
        30_000,
    ),
    "ngrams": (lambda x: strings.ngrams(x, [2, 3], pad_values="<>"), texts(word, 17), 500),
    "regex_match": (lambda x: tf.cast(strings.regex_full_match(x, r"w\w+[0-4]"), tf.int32), words, 20_000),
    "regex_groups": (lambda x: strings.regex_replace(x, r"(\w+)(\d),", r"\2\1"), sentences, 200),
    "regex_spaces": (lambda x: strings.regex_replace(x, r"\s+", " "), sentences, 500),
    "regex_foreign": (lambda x: strings.regex_replace(x, r"\pP|é|ß", ""), foreign, 500),
    "regex_literal": (lambda x: strings.regex_replace(x, "d1,", " "), sentences, 2000),
    "hash_fast": (lambda x: strings.to_hash_bucket_fast(x, 1000), words, 50_000),
    "hash_strong": (lambda x: strings.to_hash_bucket_strong(x, 1000, [1, 2]), words, 30_000),
    "hash_murmur": (lambda x: strings.to_hash_bucket(x, 1000), sentences, 10_000),
    "upper": (lambda x: strings.upper(x), sentences, 4000),
    "lower_words": (lambda x: strings.lower(x), words, 30_000),
    "lower_utf8": (lambda x: strings.lower(x, "utf-8"), foreign, 1000),
    "strip": (lambda x: strings.strip(x), sentences, 5000),
    "length_utf8": (lambda x: strings.length(x, "UTF8_CHAR"), foreign, 10_000),
    "substr": (lambda x: strings.substr(x, 2, 4), words, 30_000),
    "substr_utf8": (lambda x: strings.substr(x, 20, 30, unit="UTF8_CHAR"), foreign, 5000),
    "unicode_decode": (lambda x: strings.unicode_decode(x, "UTF-8").values, foreign, 1000),
    "unicode_encode": (lambda x: strings.unicode_encode(x + 32, "UTF-8"), integers(2000, 64), 1000),
    "unicode_transcode": (lambda x: strings.unicode_transcode(x, "UTF-8", "UTF-16-BE"), foreign, 1000),
    "unicode_script": (lambda x: strings.unicode_script(x), integers(0x500), 100_000),
    "float_to_string": (lambda x: strings.as_string(x), rows(), 5000),
    "integer_to_string": (lambda x: strings.as_string(x, width=8, fill="0"), integers(10**6), 10_000),
    "string_format": (lambda x: strings.format("{}", x, summarize=-1), rows(3), 1500),
    "string_to_float": (lambda x: strings.to_number(x), texts(lambda: b"%.6g" % rng.normal()), 20_000),
    "string_to_integer": (lambda x: strings.to_number(x, tf.int64), texts(lambda: b"%d" % rng.integers(10**9)), 30_000),
    "encode_base64": (lambda x: tf.io.encode_base64(x), blobs, 1000),
    "decode_base64": (lambda x: tf.io.decode_base64(x), texts(lambda: base64.urlsafe_b64encode(rng.bytes(784))), 1000),
    "decode_raw": (lambda x: tf.cast(tf.io.decode_raw(x, tf.uint8)[:, ::8], tf.int32), blobs, 3000),
    "decode_raw_swapped": (lambda x: tf.io.decode_raw(x, tf.int32, little_endian=False), blobs, 2000),
    "decode_compressed": (
        lambda x: tf.io.decode_compressed(x, "ZLIB"),
        texts(lambda: zlib.compress(b" ".join(word() for _ in range(100)))),
        300,
    ),
    "serialize_tensor": (lambda x: tf.io.parse_tensor(tf.io.serialize_tensor(x), x.dtype), rows(256), 3000),
    "serialize_strings": (lambda x: tf.io.parse_tensor(tf.io.serialize_tensor(x), x.dtype), words, 30_000),
    "decode_csv_mixed": (parse_mixed_csv, texts(mixed_csv_line), 3000),
    "decode_json_example": (lambda x: tf.io.decode_json_example(x), texts(json_example), 300),
    "parse_example_dense": (lambda x: dense_total(tf.io.parse_example(x, DENSE)), examples, 2000),
    "parse_example_lists": (parse_lists, examples, 2000),
    "parse_sequence_example": (parse_sequences, texts(sequence_example), 500),
    "lookup_words": (static_lookup(np.array([b"word%d" % i for i in range(20_000)], object)), words, 30_000),
    "lookup_integers": (static_lookup(np.arange(0, 100_000, 2)), lambda n: {"x": rng.integers(10**5, size=n)}, 100_000),
    "mutable_table": (
        insert_and_find(lambda: raw.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.float32)),
        wide_keys,
        20_000,
    ),
    "table_of_vectors": (
        insert_and_find(
            lambda: raw.AnonymousMutableHashTableOfTensors(
                key_dtype=tf.string, value_dtype=tf.float32, value_shape=[17]
            ),
            (17,),
        ),
        words,
        10_000,
    ),
    "dense_table": (insert_and_find(dense_table(np.int64(-1), np.int64(-2))), wide_keys, 50_000),
    "dense_table_words": (insert_and_find(dense_table("", "deleted")), words, 20_000),
    "list_stack": (lambda x: list_of(x).stack(), rows(3), 3000),
    "list_gather": (lambda x: list_of(x).gather(backwards(x)), rows(256), 2000),
    "list_concat": (split_and_concat, rows(16), 2000),
    "list_growing": (growing_list, rows(17), 300),
    "old_tensor_array": (old_tensor_array, rows(17), 2000),
    "tensor_map": (tensor_map, rows(17), 300),
    "fifo_queue": (through_queue(raw.FIFOQueueV2), rows(17), 3000),
    "shuffle_queue": (through_queue(raw.RandomShuffleQueueV2, seed=1), rows(256), 2000),
    "dataset_shuffle": (summed(lambda d: d.shuffle(256, seed=1).repeat(2).batch(1 << 14)), rows(17), 1000),
    "dataset_padded_batch": (summed(lambda d: d.map(prefix).padded_batch(32)), rows(17), 300),
    "dataset_flat_map": (summed(lambda d: d.flat_map(Dataset.from_tensor_slices).batch(64)), rows(3), 300),
    "dataset_unbatch": (summed(lambda d: Dataset.zip(d, d).batch(8).unbatch().batch(64).map(tf.add)), rows(3), 1000),
    "dataset_windows": (summed(lambda d: d.window(8, 2).flat_map(lambda w: w.batch(8))), rows(), 300),
    "dataset_parse_each": (
        summed(lambda d: d.map(lambda x: dense_total(tf.io.parse_single_example(x, DENSE))).batch(64)),
        examples,
        300,
    ),
}
