"""Collectives under `tf.distribute`. On one device each is the plain thing."""

import tensorflow as tf

from tfrs_logq._frameworks.tensorflow import arrays as xp


def count() -> int:
    """How many replicas run the calling code in step."""
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def on_parameter_servers() -> bool:
    """Whether the calling code runs on workers that share their variables and keep no step."""
    return isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)


def index() -> tf.Tensor | int:
    if count() == 1:
        return 0
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def gather(tensor: tf.Tensor) -> tf.Tensor:
    """Every replica's `tensor`, joined along the first axis."""
    if count() == 1:
        return tensor
    if tensor.dtype == tf.bool:
        # Collectives carry only numbers.
        return gather(tf.cast(tensor, tf.int32)) > 0
    joined = tf.distribute.get_replica_context().all_gather(tensor, axis=0)
    return tf.ensure_shape(joined, [None, *tensor.shape[1:]])


def are_cut_off() -> bool:
    """Whether each replica is compiled by itself, and so can exchange nothing with the others."""
    is_tpu = isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)
    return xp.under_xla() and not is_tpu


def pooled(tensor: tf.Tensor) -> tuple[tf.Tensor, int]:
    """The rows to update state with, and how many rows of the global batch each stands for.

    These are all replicas' rows or, where they are out of reach, this replica's own.
    """
    return (tensor, count()) if are_cut_off() else (gather(tensor), 1)


def total(tensor: tf.Tensor) -> tf.Tensor:
    if count() == 1:
        return tensor
    reduce = tf.distribute.get_replica_context().all_reduce
    return reduce(tf.distribute.ReduceOp.SUM, tf.convert_to_tensor(tensor))


# A mean divides by the rows of all replicas, since their gradients are added.
divisor = total
