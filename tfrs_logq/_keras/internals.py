"""Every look at call stacks, graph names, and private parts of Keras and TensorFlow.

`tests/keras/test_internals.py` has a test for each, so that an upgrade fails there and by name.
"""

import inspect
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.eager import record
from tensorflow.python.saved_model import save_context

from tfrs_logq._keras.platform import IS_KERAS_3


def is_taped(*tensors: tf.Tensor) -> bool:
    """Whether a gradient tape watches any of `tensors`. Only speed may depend on the answer."""
    return bool(record.should_record_backprop(list(tensors)))


def tape_is_recording() -> bool:
    return bool(record.could_possibly_record())


def without_dynamic_size(tensor: tf.Tensor, axis: int) -> tf.Tensor:
    """Under XLA: `tensor` at the bound of a size that depends on data, with junk beyond its end."""
    full = gen_xla_ops.xla_remove_dynamic_dimension_size(tensor, axis)
    full.set_shape(tensor.shape)
    return full


def _graph_name() -> str:
    return getattr(tf.compat.v1.get_default_graph(), "name", "")


def only_infers_shapes() -> bool:
    """Whether Keras is tracing a graph that it will never run, to build a model or find shapes.

    It passes no `training` there, and its placeholders may be float whatever the real inputs are.
    """
    return bool(re.fullmatch(r"build_graph|.*scratch_graph(_\d+)?", _graph_name()))


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_called_from(modules: str) -> bool:
    return any(re.match(modules, frame.f_globals.get("__name__", "")) for frame in _callers())


def is_exporting() -> bool:
    """Whether the caller is being traced for a SavedModel."""
    if tf.executing_eagerly():
        return False
    return (
        save_context.in_save_context()
        or _graph_name() == "serving_default"
        or _is_called_from(r"(tf_)?keras\.src\.export\.")
    )


def traces_concrete_function() -> bool:
    """Whether the graph being traced is handed to someone, who may save or convert it."""
    return any(frame.f_code.co_name == "get_concrete_function" for frame in _callers())


def traces_dataset_function() -> bool:
    """Whether the caller is being traced for `tf.data`, which may run it on several threads."""
    return _is_called_from(r"tensorflow\.python\.data\.ops\.structured_function")


def serves_state_tree() -> bool:
    """Whether Keras 3's `get_state_tree` or `set_state_tree` is asking."""
    return any(frame.f_code.co_name in ("get_state_tree", "set_state_tree") for frame in _callers())


def metrics_of_running_model() -> list[Any]:
    """Keras tells a layer nothing of its model, so look for a train or test step among callers."""
    for frame in _callers():
        if frame.f_code.co_name.endswith(("train_step", "test_step")):
            model = frame.f_locals.get("self")
            if isinstance(model, tf.keras.Model):
                return model.metrics
    return []


def callbacks_running_with(source: tf.keras.callbacks.Callback) -> list[Any]:
    """Keras gives a callback no link to its list, so look for that list among the callers."""
    for frame in _callers():
        caller = frame.f_locals.get("self")
        if isinstance(caller, tf.keras.callbacks.CallbackList):
            return caller.callbacks if source in caller.callbacks else []
    return []


def corpus_lacks_ids(metric: tf.keras.layers.Layer) -> bool:
    """True where TFRS numbered a metric's corpus itself, so that its ids are only row numbers."""
    index = getattr(metric, "_candidates", None)
    kinds = {kind.__name__ for kind in type(index).__mro__}
    if "Streaming" in kinds:
        corpus = getattr(index, "_candidates", None)
        return corpus is not None and not isinstance(corpus.element_spec, tuple)
    ids = getattr(index, "_identifiers", None)
    if "BruteForce" not in kinds or ids is None or ids.dtype != tf.int32:
        return False
    with tf.init_scope():
        return ids.numpy().tolist() == list(range(ids.shape[0]))


def keras_mask(tensor: Any) -> tf.Tensor | None:
    return getattr(tensor, "_keras_mask", None)


def compile_divides_by_replicas(loss: tf.keras.losses.Loss) -> bool:
    """Keras 2's `compile` flags a loss whose mean it then divides by the number of replicas."""
    return bool(getattr(loss, "_allow_sum_over_batch_size", False))


def forget_metrics(layer: tf.keras.layers.Layer) -> None:
    """Keeps Keras from listing the metrics that `layer` holds. Files still find them there."""
    layer._metrics.clear()


def rename_metric(metric: tf.keras.metrics.Metric, name: str) -> None:
    setattr(metric, "name" if IS_KERAS_3 else "_name", name)


def pass_arguments_unchanged(layer: tf.keras.layers.Layer) -> None:
    """Keras 3 would convert a layer's arguments, and refuse those that are no tensors."""
    if IS_KERAS_3:
        layer._convert_input_args = False
        layer._allow_non_tensor_positional_args = True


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
