"""Three input pipelines, each in the spellings that tf.data's guide suggests, for pipelines.py.

usage: pipeline_workloads.py OUT_DIR

A workload reads a whole file and gives a checksum. The one called "plain" is the pipeline as one would first write it,
and "large" is the same on a file ten times the size.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from export import export, normal, np, rng, tf

Dataset: TypeAlias = tf.data.Dataset
Spelling = Callable[[tf.Tensor], Dataset]
AUTO = tf.data.AUTOTUNE
BATCH, IMAGE_BATCH, SHUFFLE = 256, 32, 10_000
RECORDS, IMAGES = 50_000, 256
CROP, SIZE = (30, 60, 320, 380), (224, 224)  # Top, left, height and width, in images of 375 x 500.
FEATURES = {
    "dense": tf.io.FixedLenFeature([16], tf.float32),
    "ids": tf.io.FixedLenFeature([8], tf.int64),
    "label": tf.io.FixedLenFeature([], tf.int64),
    "name": tf.io.FixedLenFeature([], tf.string),
}
COLUMNS = [tf.constant([], tf.float32)] * 8 + [tf.constant([], tf.int64)] * 3 + [tf.constant([""])]


def write_records(path: Path, records: list[bytes], copies: int) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records * copies:
            writer.write(record)


def example(index: int) -> bytes:
    message = tf.train.Example()
    features = message.features.feature
    features["dense"].float_list.value.extend(rng.random(16))
    features["ids"].int64_list.value.extend(rng.integers(100_000, size=8))
    features["label"].int64_list.value.append(index % 10)
    features["name"].bytes_list.value.append(f"item {index}".encode())
    return bytes(message.SerializeToString())


def csv_row(index: int) -> str:
    numbers = [f"{x:.5f}" for x in 100 * rng.random(8)] + [str(n) for n in rng.integers(100_000, size=3)]
    return ",".join([*numbers, f"item {index}"]) + "\n"


def photo() -> bytes:
    """Smooth shapes and some grain, which compress about as a photograph does."""
    image = sum(
        tf.image.resize(normal(side, side, 3), (375, 500), "bicubic") * 160 / side**0.8 for side in (6, 40, 250)
    )
    return bytes(tf.io.encode_jpeg(tf.saturate_cast(image + 128, tf.uint8), quality=90).numpy())


def write_files(folder: Path) -> None:
    examples, rows = [example(i) for i in range(RECORDS)], "".join(csv_row(i) for i in range(RECORDS))
    photos = [photo() for _ in range(IMAGES)]
    for suffix, copies in (("", 1), ("_large", 10)):
        write_records(folder / f"tfrecord{suffix}", examples, copies)
        write_records(folder / f"jpeg{suffix}", photos, copies)
        (folder / f"csv{suffix}").write_text(rows * copies)


def parse(records: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tuple(tf.io.parse_example(records, FEATURES).values())


def decode_rows(lines: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tuple(tf.io.decode_csv(lines, COLUMNS))


def decode_then_crop(jpeg: tf.Tensor) -> tuple[tf.Tensor]:
    return (tf.image.resize(tf.image.crop_to_bounding_box(tf.io.decode_jpeg(jpeg, 3), *CROP), SIZE),)


def decode_only_the_crop(jpeg: tf.Tensor) -> tuple[tf.Tensor]:
    return (tf.image.resize(tf.io.decode_and_crop_jpeg(jpeg, CROP, 3), SIZE),)


def shuffled(dataset: Dataset) -> Dataset:
    return dataset.shuffle(SHUFFLE, seed=1)


records, lines = tf.data.TFRecordDataset, tf.data.TextLineDataset
PIPELINES: dict[str, dict[str, Spelling]] = {
    "tfrecord": {
        "plain": lambda path: shuffled(records(path).map(parse, AUTO)).batch(BATCH).prefetch(AUTO),
        "serial": lambda path: shuffled(records(path).map(parse)).batch(BATCH),
        "batched": lambda path: shuffled(records(path)).batch(BATCH).map(parse, AUTO).prefetch(AUTO),
        "batched_serial": lambda path: shuffled(records(path)).batch(BATCH).map(parse),
    },
    "csv": {
        "plain": lambda path: tf.data.experimental.CsvDataset(path, COLUMNS).batch(BATCH).prefetch(AUTO),
        "batched": lambda path: lines(path).batch(BATCH).map(decode_rows, AUTO).prefetch(AUTO),
        "batched_serial": lambda path: lines(path).batch(BATCH).map(decode_rows),
    },
    "jpeg": {
        "plain": lambda path: records(path).map(decode_then_crop, AUTO).batch(IMAGE_BATCH).prefetch(AUTO),
        "fused": lambda path: records(path).map(decode_only_the_crop, AUTO).batch(IMAGE_BATCH).prefetch(AUTO),
    },
}


def add_checksum(total: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """It depends on the order, and costs little."""
    return total + tf.reduce_mean(batch[0][0])


def export_spelling(spelling: Spelling, file: Path, folder: Path) -> None:
    module = tf.Module()
    module.file = tf.saved_model.Asset(str(file))

    def read_all(start: tf.Tensor) -> tf.Tensor:
        return spelling(module.file.asset_path).reduce(start, add_checksum)

    export((module, read_all, lambda: {"start": np.zeros(1, np.float32)}), folder, free_axes=0)


def main(out: Path) -> None:
    (out / "files").mkdir(parents=True, exist_ok=True)
    write_files(out / "files")
    for name, spellings in PIPELINES.items():
        for key, spelling in spellings.items():
            export_spelling(spelling, out / "files" / name, out / name / key)
        export_spelling(spellings["plain"], out / "files" / f"{name}_large", out / name / "large")
        (out / "files" / f"{name}_large").unlink()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
