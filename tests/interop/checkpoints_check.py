"""V1 and V2 checkpoints, in both directions: every element type, whole and in slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

from harness import Check

V1_TYPES = (
    *("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
)
# TensorFlow cannot write these in the first format.
V2_TYPES = (*V1_TYPES, "bfloat16", "uint32", "uint64", "qint16", "quint16")
# From the second, it reads only the very slices that were saved of these.
NOT_RECUT = ("float16", "string", "uint16", "uint32", "uint64", "qint16", "quint16")


@dataclass(frozen=True)
class Entry:
    """A tensor of a checkpoint, or the part of it that `slice` spells."""

    name: str
    dtype: str
    value: Any
    slice: str = ""

    def serialized(self) -> bytes:
        shape = tf.TensorShape(self.value.shape).as_proto()
        message = tensor_pb2.TensorProto(dtype=tf.as_dtype(self.dtype).as_datatype_enum, tensor_shape=shape)
        if self.dtype == "string":
            message.string_val.extend(self.value.flat)
        else:
            message.tensor_content = self.value.tobytes()
        return bytes(message.SerializeToString())

    def tensor(self) -> Any:
        return tf.io.parse_tensor(self.serialized(), self.dtype)


def sample(dtype: str, shape: tuple[int, ...]) -> Any:
    """Integers cover their whole range, and strings hold any bytes."""
    generator, kind = np.random.default_rng(1), tf.as_dtype(dtype)
    count = int(np.prod(shape))
    if dtype == "string":
        return np.array([generator.bytes(7 * index) for index in range(count)], object).reshape(shape)
    if kind.is_integer or kind.is_quantized:
        return np.frombuffer(generator.bytes(count * kind.size), f"u{kind.size}").reshape(shape)
    numbers = np.asarray(generator.normal(size=shape))
    if kind.is_complex:
        numbers = numbers + 1j * generator.normal(size=shape)
    return np.asarray(numbers > 0 if kind.is_bool else numbers).astype(kind.as_numpy_dtype)


def whole_entries(dtypes: Sequence[str]) -> list[Entry]:
    shapes = {"scalar": (), "cube": (2, 3, 4)}
    entries = [Entry(f"{dtype}/{name}", dtype, sample(dtype, shapes[name])) for dtype in dtypes for name in shapes]
    return [*entries, Entry("large", "float32", sample("float32", (300, 400)))]


def parts(dtypes: Sequence[str], spans: Sequence[tuple[int, int]]) -> list[Entry]:
    """Runs of columns, each a start and a length, of a 3 by 6 matrix of each type."""
    return [
        Entry(f"{dtype}/split", dtype, sample(dtype, (3, 6))[:, start : start + length], f"3 6 -:{start},{length}")
        for dtype in dtypes
        for start, length in spans
    ]


def saved_entries(dtypes: Sequence[str]) -> list[Entry]:
    return whole_entries(dtypes) + parts(dtypes, [(0, 2), (2, 4)])


def wanted_entries(dtypes: Sequence[str], not_recut: Sequence[str] = ()) -> list[Entry]:
    """What was saved, and slices that span the saved ones."""
    return saved_entries(dtypes) + parts([dtype for dtype in dtypes if dtype not in not_recut], [(1, 3), (0, 6)])


def tensorflow_saves(op: str, prefix: Path, entries: Sequence[Entry]) -> None:
    names, slices = [entry.name for entry in entries], [entry.slice for entry in entries]
    tensors = [entry.tensor() for entry in entries]
    if op == "SaveV2":
        tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors)
    else:
        tf.raw_ops.SaveSlices(filename=str(prefix), tensor_names=names, shapes_and_slices=slices, data=tensors)


class Checkpoints(Check):
    def expect_same(self, tensor: Any, entry: Entry) -> None:
        found, wanted = np.asarray(tensor.numpy(), object if entry.dtype == "string" else None), entry.value
        self.assertEqual((tensor.dtype.name, found.shape), (entry.dtype, wanted.shape), entry.name)
        if entry.dtype == "string":
            self.assertEqual(found.tolist(), wanted.tolist(), entry.name)
        else:
            self.assertTrue(found.tobytes() == wanted.tobytes(), f"{entry.name} {entry.slice} differs")

    def run_on(self, action: str, prefix: Path, entries: Sequence[Entry]) -> list[Path]:
        """Gives the file that the program took each entry from, or put it in."""
        files = [self.folder / f"tensor{index}" for index in range(len(entries))]
        arguments: list[str | Path] = []
        for entry, file in zip(entries, files, strict=True):
            file.write_bytes(entry.serialized() if action.startswith("Save") else b"")
            arguments += [entry.name, entry.slice, entry.dtype, file]
        self.runnel("checkpoints", action, prefix, *arguments)
        return files

    def expect_runnel_reads(self, action: str, prefix: Path, entries: Sequence[Entry]) -> None:
        for entry, file in zip(entries, self.run_on(action, prefix, entries), strict=True):
            with self.subTest(action=action, name=entry.name):
                self.expect_same(tf.io.parse_tensor(file.read_bytes(), entry.dtype), entry)

    def expect_tensorflow_reads(self, prefix: Path, entries: Sequence[Entry]) -> None:
        """RestoreV2 reads either format."""
        for entry in entries:
            with self.subTest(entry.name):
                (tensor,) = tf.raw_ops.RestoreV2(
                    prefix=str(prefix), tensor_names=[entry.name], shape_and_slices=[entry.slice], dtypes=[entry.dtype]
                )
                self.expect_same(tensor, entry)

    def test_tensorflow_reads_runnels_v1(self) -> None:
        self.run_on("Save", self.folder / "whole", whole_entries(V1_TYPES))
        self.expect_tensorflow_reads(self.folder / "whole", whole_entries(V1_TYPES))
        self.run_on("SaveSlices", self.folder / "sliced", saved_entries(V1_TYPES))
        self.expect_tensorflow_reads(self.folder / "sliced", wanted_entries(V1_TYPES))

    def test_tensorflow_reads_runnels_v2(self) -> None:
        prefix = self.folder / "model"
        self.run_on("SaveV2", prefix, saved_entries(V2_TYPES))
        self.expect_tensorflow_reads(prefix, wanted_entries(V2_TYPES, NOT_RECUT))
        self.assertIn(("float32/split", [3, 6]), tf.train.list_variables(str(prefix)))

    def test_tensorflow_reads_runnels_shards(self) -> None:
        shards, entries = [self.folder / "a/part", self.folder / "b/part"], saved_entries(V2_TYPES)
        for index, shard in enumerate(shards):
            self.run_on("SaveV2", shard, entries[index::2])
        self.runnel("checkpoints", "MergeV2Checkpoints", self.folder / "model", *shards)
        self.expect_tensorflow_reads(self.folder / "model", wanted_entries(V2_TYPES, NOT_RECUT))

    def test_runnel_reads_tensorflows_v1(self) -> None:
        tensorflow_saves("SaveSlices", self.folder / "model", saved_entries(V1_TYPES))
        for action in ("RestoreSlice", "RestoreV2"):
            self.expect_runnel_reads(action, self.folder / "model", wanted_entries(V1_TYPES))

    def test_runnel_reads_tensorflows_v2_shards(self) -> None:
        shards, entries = [self.folder / "a/part", self.folder / "b/part"], saved_entries(V2_TYPES)
        for index, shard in enumerate(shards):
            tensorflow_saves("SaveV2", shard, entries[index::2])
        prefix = self.folder / "model"
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=list(map(str, shards)), destination_prefix=str(prefix))
        for action in ("RestoreV2", "CheckpointReader"):
            self.expect_runnel_reads(action, prefix, wanted_entries(V2_TYPES))
