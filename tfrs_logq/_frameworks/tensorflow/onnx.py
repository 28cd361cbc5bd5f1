"""tf2onnx converts a TensorFlow graph."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._frameworks.common.onnx import OPSET, Converter, Job
from tfrs_logq._frameworks.records import Array


def take(table: Array, rows: Array) -> Array:
    return tf.gather(table, tf.cast(rows, tf.int32))


def _convert(job: Job) -> bytes:
    import tf2onnx

    signature = [tf.TensorSpec(*argument) for argument in job.signature(None)]
    function = tf.function(job.function, autograph=False)
    model, _ = tf2onnx.convert.from_function(
        function, signature, opset=OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
    )
    return model.SerializeToString()


def _erfc(graph: Any, node: Any, name: str, _: object) -> None:
    """GELU needs it, and ONNX has only `Erf`."""
    from onnx.helper import tensor_dtype_to_np_dtype

    dtype = tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0]))
    one = graph.make_const(f"{name}_one", np.ones((), dtype))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


PACKAGES: dict[str, tuple[int, ...]] = {"tf2onnx": (1, 17)}
CONVERTERS: tuple[Converter, ...] = (_convert,)
