"""The model that examples/fashion_mnist.cc exports, under Python's TensorFlow and under its C library."""

import gzip
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf import saved_model_pb2

from harness import Check

DATA = Path("/usr/share/datasets/fashion-mnist")
C_LIBRARY = Path(tf.sysconfig.get_lib()) / "libtensorflow_cc.so.2"
COMPARED = 300


def read_idx(name: str, header_bytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header_bytes)


class Export(Check):
    def test_tensorflow_predicts_what_runnel_does(self) -> None:
        model, sample = self.folder / "model", self.folder / "images.npy"
        printed = self.example("fashion_mnist", "--steps", "60", "--export", model)
        images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        np.save(sample, images[:COMPARED])
        self.runnel("saved_model", model, "image", sample, self.folder / "runnel.npy")
        expected = np.load(self.folder / "runnel.npy")

        with self.subTest("Python"):
            loaded = tf.saved_model.load(str(model))
            serve = loaded.signatures["serving_default"]
            logits = np.concatenate([serve(image=tf.constant(batch))["logits"] for batch in np.split(images, 20)])
            self.assert_agree(logits[:COMPARED], expected)
            # That was measured before the export, so it ties the files to the model that was trained.
            (accuracy,) = map(float, re.findall(r"test accuracy ([\d.]+)%", printed))
            is_right = logits.argmax(axis=1) == read_idx("t10k-labels-idx1-ubyte.gz", 8)
            self.assertGreater(accuracy, 70)
            self.assertAlmostEqual(100 * is_right.mean(), accuracy, delta=0.025)  # A near tie may fall either way.

        with self.subTest("C"):
            saved = saved_model_pb2.SavedModel.FromString((model / "saved_model.pb").read_bytes())
            signature = saved.meta_graphs[0].signature_def["serving_default"]
            names = signature.inputs["image"].name, signature.outputs["logits"].name
            script = Path(__file__).with_name("c_library.py")
            self.output_of(sys.executable, script, C_LIBRARY, model, *names, sample, self.folder / "c.npy")
            self.assert_agree(np.load(self.folder / "c.npy"), expected)

    def assert_agree(self, logits: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
        np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
        np.testing.assert_array_equal(logits.argmax(axis=1), expected.argmax(axis=1))
