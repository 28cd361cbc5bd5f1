"""Collectives under `tf.distribute`. On one device each is the plain thing."""

import tensorflow as tf

from tfrs_logq._frameworks.tensorflow import arrays as xp


def count() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


count_in_reach = count


def on_parameter_servers() -> bool:
    """Whether the calling code runs on workers that share their variables and keep no step."""
    return isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)


def index() -> tf.Tensor | int:
    if count() == 1:
        return 0
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def gather(x: tf.Tensor) -> tf.Tensor:
    if count() == 1:
        return x
    if x.dtype == tf.bool:
        # Collectives carry only numbers.
        return gather(tf.cast(x, tf.int32)) > 0
    joined = tf.distribute.get_replica_context().all_gather(x, axis=0)
    return tf.ensure_shape(joined, [None, *x.shape[1:]])


def are_compiled_apart() -> bool:
    """Whether each replica is compiled by itself, and so can exchange nothing with the others."""
    is_tpu = isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)
    return xp.under_xla() and not is_tpu


def pooled(x: tf.Tensor) -> tuple[tf.Tensor, int]:
    return (x, count()) if are_compiled_apart() else (gather(x), 1)


def total(x: tf.Tensor) -> tf.Tensor:
    if count() == 1:
        return x
    reduce = tf.distribute.get_replica_context().all_reduce
    return reduce(tf.distribute.ReduceOp.SUM, tf.convert_to_tensor(x))


# A mean divides by the rows of all replicas, since their gradients are added.
divisor = total
