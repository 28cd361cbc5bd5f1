"""What TensorFlow is doing with the code that calls us, and control over retracing."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow.python.eager import record

Result = TypeVar("Result")

# Our code never branches on a tensor, and AutoGraph would take seconds to find that out.
plain_python = tf.autograph.experimental.do_not_convert


def under_xla() -> bool:
    """Whether the caller is being traced for `jit_compile=True`."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_taped(*tensors: tf.Tensor) -> bool:
    """Whether a gradient tape watches any of `tensors`. Only speed may depend on the answer."""
    return bool(record.should_record_backprop(list(tensors)))


def traced_once(function: Callable[..., Result]) -> Callable[..., Result]:
    """Runs `function` as a graph that serves tensors of every size.

    Positional arguments are nests of tensors and `None`. Keyword arguments are hashable settings.
    """

    @functools.cache
    def graph_for(for_xla: bool, **settings: Any) -> Any:
        def call(*tensors: Any) -> Result:
            return function(*tensors, **settings)

        call.__name__ = function.__name__
        return tf.function(call, autograph=False)

    def any_size(tensor: tf.Tensor | None) -> tf.TensorSpec | None:
        return None if tensor is None else tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype)

    @functools.wraps(function)
    def run(*tensors: Any, **settings: Any) -> Result:
        specs = tf.nest.map_structure(any_size, tensors)
        # XLA cannot compile loops that were traced outside it.
        return graph_for(under_xla(), **settings).get_concrete_function(*specs)(*tensors)

    return run
