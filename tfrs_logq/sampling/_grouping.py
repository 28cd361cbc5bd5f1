"""Batches that hold several positives per query."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids as id_ops


def group_by_query(
    query_id: str | int | Callable[..., tf.Tensor],
    batch_size: int,
    group_size: int = 4,
    *,
    buffer_size: int = 2**22,
    seed: int | None = None,
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """A transformation for `dataset.apply` that takes the place of `shuffle` and `batch`.

    Each epoch deals every query's rows anew into groups of `group_size`, shuffles the groups and
    cuts them into batches. Every row appears once. A query's last group may be smaller, and a
    batch's edge may cut a group.

    Args:
        query_id: Where an unbatched row has its query's id: a dictionary key, a tuple index, or a
            function as `dataset.map` takes. A function runs once per row, which is much slower.
        batch_size: Rows per batch; the last batch may have fewer.
        group_size: Rows per group.
        buffer_size: About this many consecutive rows are held and shuffled together.
        seed: Fixes the sequence of epochs.

    >>> rows = tf.data.Dataset.from_tensor_slices({"user": [1, 2, 1, 2], "item": [5, 6, 7, 8]})
    >>> batches = rows.apply(group_by_query("user", batch_size=2, group_size=2))
    >>> sorted(batch["user"].numpy().tolist() for batch in batches)
    [[1, 1], [2, 2]]
    """
    batch_size = check.integer("batch_size", batch_size)
    group_size = check.integer("group_size", group_size)
    # A whole number of batches, so that only the epoch's last batch is short.
    buffer_size = batch_size * math.ceil(check.integer("buffer_size", buffer_size) / batch_size)

    def keys_of(rows: Any) -> tf.data.Dataset:
        """The query keys of one buffer, as a single element."""
        if not callable(query_id):
            return tf.data.Dataset.from_tensors(_keys(_field(rows, query_id)))
        ids = tf.data.Dataset.from_tensor_slices(rows).map(query_id)
        return _buffers(ids, buffer_size).map(_keys)

    def batches(buffer: tuple[Any], random: tf.Tensor) -> tf.data.Dataset:
        (rows,) = buffer
        order = keys_of(rows).map(lambda keys: _grouped_order(keys, group_size, random))
        return order.rebatch(batch_size).map(
            lambda indices: tf.nest.map_structure(lambda column: tf.gather(column, indices), rows)
        )

    def transform(dataset: tf.data.Dataset) -> tf.data.Dataset:
        buffers = _buffers(dataset, buffer_size)
        randoms = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
        grouped = tf.data.Dataset.zip((buffers, randoms)).flat_map(batches)
        num_rows = tf.get_static_value(dataset.cardinality())
        if num_rows is None or num_rows < 0:
            return grouped
        return grouped.apply(tf.data.experimental.assert_cardinality(-(-num_rows // batch_size)))

    return transform


def _buffers(dataset: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Batches, each in a 1-tuple.

    The `zip` keeps tf.data from fusing the batch with a `map` before it. The fused operation pays
    for all `size` rows, in time and memory, however few there are.
    """
    return tf.data.Dataset.zip((dataset,)).batch(size)


def _field(row: Any, key: str | int) -> Any:
    fields = list(row) if isinstance(row, Mapping) else []
    if isinstance(row, tuple):
        fields = list(range(len(row)))
    if key not in fields:
        raise ValueError(f"`query_id` must be a function or one of {fields}, got {key!r}.")
    return row[key]


def _keys(query_ids: Any) -> tf.Tensor:
    ids = id_ops.as_ids("query_id", query_ids)
    if ids.shape[1:].num_elements() != 1:
        raise ValueError(
            f"`query_id` must select one id per row, got shape {ids.shape[1:]}. Apply "
            "`group_by_query` to a dataset that is not batched."
        )
    return id_ops.keys(tf.reshape(ids, [-1]))


def _grouped_order(keys: tf.Tensor, group_size: int, random: tf.Tensor) -> tf.Tensor:
    def permutation(stream: int) -> tf.Tensor:
        return tf.random.experimental.stateless_shuffle(positions, tf.stack([random, stream]))

    positions = tf.range(tf.size(keys))
    shuffled = permutation(0)
    codes = id_ops.codes(tf.gather(keys, shuffled))
    by_query = tf.argsort(codes, stable=True)
    codes = tf.gather(codes, by_query)
    within_query = positions - tf.gather(tf.math.segment_min(positions, codes), codes)
    group_start = positions - within_query % group_size
    by_group = tf.argsort(tf.gather(permutation(1), group_start), stable=True)
    return tf.gather(shuffled, tf.gather(by_query, by_group))
