"""Converts workloads for ONNX Runtime and OpenVINO, beside their SavedModels. usage: convert.py WORKLOAD_DIR...

It writes model.onnx with tf2onnx, and model.xml with OpenVINO's own reader, at the workload's exact input shape.
A converter that cannot take a model leaves its reason in model.onnx.error or model.xml.error.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import openvino
import tf2onnx

from export import np, tf
from manifest import Feed, read_feeds

OPSET = 18  # The latest that tf2onnx writes.


def erfc_from_erf(graph: Any, node: Any, _name: str, _arguments: list[Any]) -> None:
    """ONNX has no Erfc, which TensorFlow's GELU uses. That one is spelled so that both runtimes fuse it."""

    def constant(value: float) -> str:
        return str(graph.make_const(tf2onnx.utils.make_name("erfc"), np.array(value, np.float32)).output[0])

    def apply(op: str, *inputs: str) -> str:
        return str(graph.make_node(op, list(inputs)).output[0])

    scaled = node.inputs[0]
    factors = {part.type: part for part in scaled.inputs} if scaled.type == "Mul" else {}
    if factors.keys() == {"Neg", "Const"} and np.allclose(factors["Const"].get_tensor_value(), math.sqrt(0.5)):
        negated = apply("Div", factors["Neg"].input[0], constant(math.sqrt(2)))
    else:
        negated = apply("Neg", node.input[0])
    graph.replace_inputs(node, [apply("Erf", negated), constant(1)])
    node.type = "Add"


def to_onnx(saved_model: Path, feed: Feed, path: Path) -> None:
    loaded = tf.saved_model.load(str(saved_model))
    call = tf.function(lambda x: loaded.signatures["serving_default"](**{feed.key: x}))
    spec = tf.TensorSpec(feed.shape, tf.as_dtype(feed.dtype), feed.key)
    model, _ = tf2onnx.convert.from_function(
        call, [spec], opset=OPSET, custom_op_handlers={"Erfc": (erfc_from_erf, [])}
    )
    # tf2onnx makes an input of each constant that the model captured, such as the mean of a Normalization.
    captured = {inner.name: outer for outer, inner in call.get_concrete_function(spec).graph.captures}
    for extra in [value for value in model.graph.input if value.name in captured]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(captured[extra.name].numpy(), extra.name))
        model.graph.input.remove(extra)
    onnx.checker.check_model(model)
    onnx.save(model, path)


def to_openvino(saved_model: Path, feed: Feed, path: Path) -> None:
    model = openvino.convert_model(str(saved_model), input=[feed.shape])
    openvino.save_model(model, path, compress_to_fp16=False)


def convert(workload: Path, name: str, converter: Callable[[Path, Feed, Path], None]) -> None:
    path, failure = workload / name, workload / f"{name}.error"
    if path.exists() or failure.exists():
        return
    try:
        converter(workload / "saved_model", read_feeds(workload)[0], path)
    except Exception as error:  # The converters have no common type of error.
        failure.write_text(str(error))
    print(path if path.exists() else failure, flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for workload in map(Path, sys.argv[1:]):
        if not workload.name.startswith("train_"):  # Both converters freeze the variables.
            convert(workload, "model.onnx", to_onnx)
            convert(workload, "model.xml", to_openvino)


if __name__ == "__main__":
    main()
