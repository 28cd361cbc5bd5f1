"""Reads ids out of a `tf.data.Dataset`."""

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
