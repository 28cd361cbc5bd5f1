"""Exact counts of the ids in a dataset or an array."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import ids as id_ops

_CHUNK = 2**18


def count(data: Any, name: str = "data") -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct ids in `data`, and how often each occurs."""
    if not isinstance(data, tf.data.Dataset):
        ids = flat_ids(name, data)
        return add_up(ids, tf.ones_like(ids, tf.int64))
    if isinstance(data.element_spec, tf.RaggedTensorSpec):
        data = data.map(lambda ids: getattr(ids, "flat_values", ids))
    if not isinstance(data.element_spec, tf.TensorSpec):
        raise ValueError(
            f"`{name}` must yield tensors of ids, got {data.element_spec}. Select the id first, as "
            'in `data.map(lambda row: row["item_id"])`.'
        )
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError(f"`{name}` repeats for ever. Give one pass of it.")
    ids = flat_ids(name, tf.zeros([0], data.element_spec.dtype))
    parts = [(ids, tf.zeros([0], tf.int64))]
    if data.element_spec.shape.rank == 0:
        chunks = data.batch(_CHUNK)
    else:
        chunks = data.map(lambda batch: tf.reshape(batch, [-1])).rebatch(_CHUNK)
    for chunk in chunks:
        parts.append(count(chunk, name))
        # Merging only when the new parts outgrow the old keeps the work linear.
        if sum(len(part[0]) for part in parts[1:]) > len(parts[0][0]):
            parts = [_merged(parts)]
    return _merged(parts)


def flat_ids(name: str, value: Any) -> tf.Tensor:
    ids = tf.reshape(id_ops.as_ids(name, value), [-1])
    return ids if ids.dtype == tf.string else id_ops.keys(ids)


def checked_counts(counts: Any, length: int) -> tf.Tensor:
    given = np.asarray(counts).reshape(-1)
    if len(given) != length:
        raise ValueError(f"`counts` has {len(given)} entries, but `ids` has {length}.")
    if given.dtype.kind not in "iuf":
        raise ValueError(f"`counts` must hold whole numbers, got {given.dtype}.")
    wrong = given[~(given >= 0) | (given != np.floor(given))]
    if wrong.size:
        raise ValueError(f"`counts` must hold whole numbers of at least 0, got {wrong[0]}.")
    total = given.sum(dtype=np.float64)
    if total >= 2.0**63:
        raise ValueError(f"`counts` must add up to less than 2**63, got {total}.")
    return tf.constant(given.astype(np.int64))


def add_up(ids: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, codes = tf.unique(ids)
    return distinct, tf.math.unsorted_segment_sum(counts, codes, tf.size(distinct))


def _merged(parts: list[tuple[tf.Tensor, tf.Tensor]]) -> tuple[tf.Tensor, tf.Tensor]:
    ids, counts = zip(*parts, strict=True)
    return add_up(tf.concat(ids, 0), tf.concat(counts, 0))
