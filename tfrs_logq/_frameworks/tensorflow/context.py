"""What TensorFlow and Keras are doing with the code that calls us."""

import contextlib
import re
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.saved_model import save_context

from tfrs_logq import _callers
from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import replicas

# Where no shape may depend on the data.
shapes_are_fixed = xp.under_xla
is_eager = tf.executing_eagerly


def may_be_training() -> bool:
    return bool(record.could_possibly_record())


def _graph_name() -> str:
    return getattr(tf.compat.v1.get_default_graph(), "name", "")


def only_infers_shapes() -> bool:
    """Whether Keras is tracing a graph that it will never run, to build a model or find shapes.

    It passes no `training` there, and its placeholders may be float whatever the real inputs are.
    """
    return bool(re.fullmatch(r"build_graph|.*scratch_graph(_\d+)?", _graph_name()))


def lacks_sizes(x: tf.Tensor) -> bool:
    """Whether the sizes of `x` are made up, or symbols that the core cannot compute with."""
    return False


def step_with(variables: list[object]) -> bool:
    """Whether a stateless call is running that was handed these Keras variables."""
    return False


def step_without(variables: list[object]) -> object | None:
    """The stateless call that is running, if it was not handed these Keras variables."""
    return None


def is_exporting() -> bool:
    """Whether the caller is being traced for a SavedModel."""
    return not is_eager() and (
        save_context.in_save_context()
        or _graph_name() == "serving_default"
        or _callers.is_keras_export()
    )


def can_read_variables() -> bool:
    """Inside `outside_graph`."""
    return tf.compat.v1.executing_eagerly_outside_functions()


def outside_graph() -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if is_eager() else tf.init_scope()


def can_call_back() -> bool:
    """Whether `call_if` works. In a graph: in training steps that stay in this process."""
    return is_eager() or (
        may_be_training()
        and can_read_variables()
        and not shapes_are_fixed()
        and not replicas.on_parameter_servers()
        and not only_infers_shapes()
        and not is_exporting()
        and not _callers.is_concrete_function()
    )


def call_if(condition: tf.Tensor, function: Callable[[], None]) -> None:
    """Calls Python from a graph."""

    def call() -> np.bool_:
        function()
        return np.True_

    tf.cond(condition, lambda: tf.numpy_function(call, [], tf.bool), lambda: False)
