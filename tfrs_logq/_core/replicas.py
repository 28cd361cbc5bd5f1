"""Collectives and state updates under `tf.distribute`. On one device each is the plain thing."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrs_logq._core import tracing


def count() -> int:
    """How many replicas run the calling code in step."""
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def on_parameter_servers() -> bool:
    """Whether the calling code runs on workers that share their variables and keep no step."""
    return isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)


def index() -> tf.Tensor:
    if count() == 1:
        return tf.constant(0)
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def gather(tensor: tf.Tensor) -> tf.Tensor:
    """Every replica's `tensor`, joined along the first axis."""
    if count() == 1:
        return tensor
    joined = tf.distribute.get_replica_context().all_gather(tensor, axis=0)
    return tf.ensure_shape(joined, [None, *tensor.shape[1:]])


def _are_cut_off() -> bool:
    """Whether each replica is compiled by itself, and so can exchange nothing with the others."""
    is_tpu = isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)
    return tracing.under_xla() and not is_tpu


def pooled(tensor: tf.Tensor) -> tuple[tf.Tensor, int]:
    """The rows to update state with, and how many rows of the global batch each stands for.

    These are all replicas' rows or, where they are out of reach, this replica's own.
    """
    return (tensor, count()) if _are_cut_off() else (gather(tensor), 1)


def total(tensor: tf.Tensor) -> tf.Tensor:
    if count() == 1:
        return tensor
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, tensor)


def _update(variable: tf.Variable, change: Callable[..., Any], *tensors: tf.Tensor) -> None:
    """Calls `change(copy, *tensors)` on each copy of `variable`.

    `tensors` must come from `pooled` rows. A scatter straight from a replica reaches only that
    replica's copy.
    """
    if count() == 1 or _are_cut_off():
        change(variable, *tensors)
        return

    def on_each_copy(strategy: tf.distribute.Strategy, *values: Any) -> None:
        firsts = [strategy.experimental_local_results(value)[0] for value in values]
        if strategy.extended.variable_created_in_scope(variable):
            strategy.extended.update(variable, change, args=firsts)
        else:
            change(variable, *firsts)

    tf.distribute.get_replica_context().merge_call(on_each_copy, args=tensors)


def assign(variable: tf.Variable, value: tf.Tensor) -> None:
    _update(variable, lambda copy, new: copy.assign(new), value)


def scatter(variable: tf.Variable, indices: tf.Tensor, values: tf.Tensor) -> None:
    def write(copy: tf.Variable, indices: tf.Tensor, values: tf.Tensor) -> Any:
        return copy.scatter_update(tf.IndexedSlices(values, indices))

    _update(variable, write, indices, values)
