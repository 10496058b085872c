"""TFRecord files, in both directions and with each compression."""

import random

import tensorflow as tf

from harness import Check

COMPRESSIONS = ("", "ZLIB", "GZIP")
# The long ones span several buffers, and only one of them can be compressed.
RECORDS = [b"", b"\0", b"plain", random.Random(1).randbytes(600_000), b"ab" * 400_000, b""]


class Records(Check):
    def test_tensorflow_reads_runnels(self) -> None:
        sources = [self.folder / str(index) for index in range(len(RECORDS))]
        for source, record in zip(sources, RECORDS, strict=True):
            source.write_bytes(record)
        for compression in COMPRESSIONS:
            with self.subTest(compression):
                path = self.folder / f"records{compression}"
                self.runnel("records", "write", compression, path, *sources)
                dataset = tf.data.TFRecordDataset(str(path), compression_type=compression)
                self.assertTrue(list(dataset.as_numpy_iterator()) == RECORDS)

    def test_runnel_reads_tensorflows(self) -> None:
        for compression in COMPRESSIONS:
            with self.subTest(compression):
                path = self.folder / f"records{compression}"
                with tf.io.TFRecordWriter(str(path), compression) as writer:
                    for record in RECORDS:
                        writer.write(record)
                found = self.folder / f"found{compression}"
                found.mkdir()
                self.runnel("records", "read", compression, path, found)
                self.assertTrue([file.read_bytes() for file in sorted(found.iterdir())] == RECORDS)
