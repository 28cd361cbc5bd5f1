"""The ids in a `tf.data.Dataset`."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf


def id_chunks(name: str, data: tf.data.Dataset, size: int) -> Iterator[np.ndarray]:
    if isinstance(data.element_spec, tf.RaggedTensorSpec):
        data = data.map(lambda ids: getattr(ids, "flat_values", ids))
    if not isinstance(data.element_spec, tf.TensorSpec):
        raise ValueError(
            f"`{name}` must yield tensors of ids, got {data.element_spec}. Select the id first, as "
            'in `data.map(lambda row: row["item_id"])`.'
        )
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError(f"`{name}` repeats for ever. Give one pass of it.")
    if data.element_spec.shape.rank == 0:
        return data.batch(size).as_numpy_iterator()
    return data.map(lambda batch: tf.reshape(batch, [-1])).rebatch(size).as_numpy_iterator()


def within_32_bits(data: tf.data.Dataset, message: str) -> tf.data.Dataset:
    """`data`, with a check that fails at the first integer that needs more than 32 bits."""

    def checked(x: tf.Tensor) -> tf.Tensor:
        if not isinstance(x, tf.Tensor) or x.dtype not in (tf.int64, tf.uint64):
            return x
        fits = tf.reduce_all(tf.equal(x, tf.cast(tf.cast(x, tf.int32), x.dtype)))
        with tf.control_dependencies([tf.debugging.Assert(fits, [message])]):
            return tf.identity(x)

    return tf.data.Dataset.zip((data,)).map(lambda row: tf.nest.map_structure(checked, row))
