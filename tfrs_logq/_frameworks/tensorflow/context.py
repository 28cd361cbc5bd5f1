"""What TensorFlow and Keras are doing with the code that calls us."""

import contextlib
import re
from typing import Any

import tensorflow as tf

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tensorflow import private

BUILDS_LATE = True

shapes_are_fixed = private.under_xla
is_eager = tf.executing_eagerly
can_read_variables = tf.compat.v1.executing_eagerly_outside_functions


def keras() -> Any:
    return tf.keras


def require_tensorflow(what: str, instead: str, error: type[Exception] = RuntimeError) -> None:
    """TensorFlow is running, so there is nothing to refuse."""


def may_be_training(x: Array = None) -> bool:
    return private.has_tape()


def only_infers_shapes() -> bool:
    return bool(re.fullmatch(r"build_graph|.*scratch_graph(_\d+)?", private.graph_name()))


def lacks_sizes(x: Array) -> bool:
    return False


def is_exporting() -> bool:
    return not is_eager() and (private.is_saving() or private.graph_name() == "serving_default")


def outside_graph() -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if is_eager() else tf.init_scope()
