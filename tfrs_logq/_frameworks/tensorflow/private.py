"""Every use of a private part of TensorFlow.

`tests/_keras/test_internals.py` has a test for each, so that an upgrade fails there and by name.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.eager import record
from tensorflow.python.saved_model import save_context

is_saving = save_context.in_save_context
stop_recording = record.stop_recording


def under_xla() -> bool:
    """Whether the caller is being traced for `jit_compile=True`."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def has_tape() -> bool:
    return bool(record.could_possibly_record())


def is_on_tape(*tensors: tf.Tensor) -> bool:
    return bool(record.should_record_backprop(list(tensors)))


def graph_name() -> str:
    """Keras and `tf.data` name the graphs that they trace for a purpose of their own."""
    return getattr(tf.compat.v1.get_default_graph(), "name", "")


def is_in_dataset_function() -> bool:
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and not getattr(graph, "name", "").startswith("Dataset_"):
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return graph is not None


def without_dynamic_size(tensor: tf.Tensor, axis: int) -> tf.Tensor:
    """`tensor` at the bound of a size that depends on data, with junk beyond its end."""
    full = gen_xla_ops.xla_remove_dynamic_dimension_size(tensor, axis)
    full.set_shape(tensor.shape)
    return full


def hide_shape_from_workers(variable: tf.Variable) -> None:
    """For a resizable variable on a parameter server.

    A remote handle is sent along with its variable's shape, and an unknown size in that aborts the
    worker that receives it. A copy of the handle is sent without.
    """
    while hasattr(variable, "_v"):
        variable = variable._v
    with tf.init_scope(), tf.device(variable.device):
        copy = tf.raw_ops.Identity(input=variable.handle)
    copy._handle_data = variable.handle._handle_data
    variable._handle = copy


def intercept_restoring(variable: tf.Variable, take: Callable[[tf.Variable, Any], bool]) -> None:
    """A checkpoint's value is assigned only if `take(variable, value)` is false."""

    def intercept(owner: Any, method: str, value_of: Callable[[Any], Any]) -> None:
        original = getattr(owner, method)

        def intercepted(given: Any, *args: Any, **kwargs: Any) -> Any:
            return None if take(variable, value_of(given)) else original(given, *args, **kwargs)

        setattr(owner, method, intercepted)

    intercept(variable, "_restore_from_tensors", lambda tensors: tensors["VARIABLE_VALUE"])
    # A mirrored variable is restored copy by copy.
    for copy in getattr(variable, "values", ()):
        intercept(copy, "assign", lambda value: value)
