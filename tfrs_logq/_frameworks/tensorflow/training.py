"""On TensorFlow, a tower runs eagerly on any shape, and `fit` leaves the variables in place."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import replicas, tables

from_host = copy_of = tf.convert_to_tensor


class StepMixin:
    """Adds up a repeated id's gradients, which Keras 3's optimizers would square one by one."""

    def train_step(self: Any, data: Any) -> Any:
        optimizer = self.optimizer
        # Keras 2's optimizers add them up, and another replica may be in this block already.
        if not hasattr(optimizer, "stateless_apply") or "apply_gradients" in vars(optimizer):
            return super().train_step(data)  # type: ignore[misc]
        apply = optimizer.apply_gradients
        vars(optimizer)["apply_gradients"] = lambda pairs: apply(
            [(g if self._is_id_table(weight) else _added_up(g), weight) for g, weight in pairs]
        )
        try:
            return super().train_step(data)  # type: ignore[misc]
        finally:
            del vars(optimizer)["apply_gradients"]


def _added_up(gradient: Any) -> Any:
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    # Joining the replicas' rows would bring repeats back, and XLA needs fixed shapes.
    if replicas.count() > 1 or xp.under_xla():
        return tf.convert_to_tensor(gradient)
    return tables.sparse(*tables.summed(gradient), gradient)


def placeholder(shape: tuple[int | None, ...], dtype: str, is_ragged: bool) -> Any:
    if is_ragged:
        return tf.RaggedTensorSpec((None, *shape), dtype, ragged_rank=1)
    return tf.TensorSpec((None, *shape), dtype)


def trace(function: Callable[[Any], object], placeholders: Any) -> None:
    # `tf.function` cannot initialise a mirrored variable that Keras 3 makes in its graph.
    def create_eagerly(create: Callable[..., object], **arguments: Any) -> object:
        with tf.init_scope():
            return create(**arguments)

    def run(x: Any) -> None:
        with tf.variable_creator_scope(create_eagerly):
            function(x)

    tf.function(run).get_concrete_function(placeholders)


def variable_scope(model: Any) -> contextlib.AbstractContextManager[object]:
    return model.distribute_strategy.scope()
