"""Event files: TensorBoard reads Runnel's and finds TensorFlow's values, and Runnel reads Python's."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from harness import Check

WAYS = ("fetched", "ops", "writer")
STEP = 7
SAMPLE_RATE = 8000.0
# The samples of events.cc.
WEIGHTS = tf.constant([-1.5, 0, 0.001, 2, 2, 300])
IMAGES = tf.reshape(tf.range(6.0), [1, 2, 3, 1])
CLIPS = tf.constant([[0, 0.5, -0.5, 1]])


def value_of(summary: Any) -> Any:
    return tf.compat.v1.Summary.FromString(summary.numpy()).value[0]


class Events(Check):
    def logged(self, way: str) -> Path:
        self.runnel("events", way, self.folder / way)
        return self.folder / way

    def expect_tensorflows_values(self, run: Any) -> None:
        self.assertEqual([(point.step, point.value) for point in run.Scalars("loss")], [(STEP, 0.25)])

        histogram = run.Histograms("weights")[0].histogram_value
        wanted = value_of(tf.raw_ops.HistogramSummary(tag="", values=WEIGHTS)).histo
        for field in ("min", "max", "num", "sum", "sum_squares", "bucket_limit", "bucket"):
            np.testing.assert_array_equal(getattr(histogram, field), getattr(wanted, field))

        (image,) = run.Images("input/image/0")
        self.assertEqual((image.height, image.width), (2, 3))
        np.testing.assert_array_equal(tf.io.decode_png(image.encoded_image_string), IMAGES[0] * 51)

        (audio,) = run.Audio("beep/audio/0")
        wanted = value_of(tf.raw_ops.AudioSummaryV2(tag="", tensor=CLIPS, sample_rate=SAMPLE_RATE)).audio
        for field in ("encoded_audio_string", "content_type", "sample_rate", "length_frames"):
            self.assertEqual(getattr(audio, field), getattr(wanted, field))

        self.assertEqual(tf.make_ndarray(run.Tensors("note")[0].tensor_proto).item(), b"**bold**")
        self.assertEqual(tf.make_ndarray(run.Tensors("table")[0].tensor_proto).tolist(), [[1, 2], [3, 4]])

    def test_tensorboard_reads_every_kind_of_summary_and_a_graph(self) -> None:
        for way in WAYS:
            with self.subTest(way):
                run = event_accumulator.EventAccumulator(str(self.logged(way))).Reload()
                self.assertEqual(run.file_version, 2)
                self.expect_tensorflows_values(run)
                with tf.Graph().as_default() as graph:
                    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(run.Graph().SerializeToString()))
                self.assertIn("ScalarSummary", [op.type for op in graph.get_operations()])

    def test_tensorboards_server_files_each_under_its_plugin(self) -> None:
        tags = {
            "scalars": "loss",
            "histograms": "weights",
            "images": "input/image/0",
            "audio": "beep/audio/0",
            "text": "note",
            "graphs": "__run_graph__",
        }
        for way in WAYS:
            with self.subTest(way):
                run = plugin_event_accumulator.EventAccumulator(str(self.logged(way))).Reload()
                self.assertEqual({plugin: next(iter(run.PluginTagToContent(plugin))) for plugin in tags}, tags)

    def test_runnel_reads_both_of_tensorflows_generations(self) -> None:
        writer = tf.summary.create_file_writer(str(self.folder))
        with writer.as_default():
            for step in (1, 2):
                tf.summary.scalar("loss", 0.5 / step, step)
            tf.summary.text("note", ["a", "b"], 3)
            for summary in (
                tf.raw_ops.ScalarSummary(tags="rate", values=2.5),
                tf.raw_ops.HistogramSummary(tag="weights", values=[1.0, 3.5]),
                tf.raw_ops.AudioSummaryV2(tag="beep", tensor=CLIPS, sample_rate=SAMPLE_RATE),
            ):
                tf.summary.experimental.write_raw_pb(summary, 4)
        writer.close()
        wanted = ["loss 1 0.5", "loss 2 0.25", "rate 4 2.5", "weights 4 4.5", "beep/audio/0 4 4", "note 3 [2]"]
        self.assertEqual(self.runnel("events", "read", self.folder).splitlines(), wanted)
