"""The random programs of tests/reliability give the same results in TensorFlow, gradients and variables included."""

import os

import numpy as np
import tensorflow as tf

from harness import Check

RUNS = 3


class RandomGraphs(Check):
    def test_tensorflow_gives_the_same_results(self) -> None:
        first, count = int(os.environ.get("RUNNEL_SEED", "1")), int(os.environ.get("RUNNEL_PROGRAMS", "30"))
        self.runnel("random_graphs", self.folder, str(first), str(count))
        for seed in range(first, first + count):
            with self.subTest(seed=seed), tf.Graph().as_default():
                tf.import_graph_def(
                    tf.compat.v1.GraphDef.FromString((self.folder / f"{seed}.pb").read_bytes()), name=""
                )
                with tf.compat.v1.Session() as session:
                    session.run("initialize")
                    for run in range(RUNS):
                        self.check_run(session, f"{seed}.{run}")

    def check_run(self, session: tf.compat.v1.Session, prefix: str) -> None:
        def tensors(kind: str) -> dict[str, np.ndarray]:
            return {path.name.split(".")[2] + ":0": np.load(path) for path in self.folder.glob(f"{prefix}.{kind}_*")}

        ours = tensors("output")
        self.assertTrue(ours)
        for name, theirs in session.run({name: name for name in ours}, tensors("input")).items():
            np.testing.assert_allclose(
                ours[name], theirs, rtol=0, atol=1e-4 * max(1, np.abs(theirs).max()), err_msg=name
            )
