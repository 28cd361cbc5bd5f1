"""Batches that hold several positives per query."""

import math
from collections.abc import Callable
from typing import Any

from tfrs_logq import _arguments


def group_by_query(
    query_id: str | int | Callable[..., Any],
    batch_size: int,
    group_size: int = 4,
    *,
    buffer_size: int = 2**22,
    seed: int | None = None,
) -> Callable[[Any], Any]:
    """A transformation for `dataset.apply` that takes the place of `shuffle` and `batch`.

    Each epoch splits every query's rows into random groups of `group_size`, shuffles the groups and
    cuts them into batches. Every row appears once. A query's last group may be smaller, and a
    batch's edge may cut a group. Apply it before `repeat`, or a group may hold one row twice.

    Features may be dense, ragged or sparse. As in `batch`, a dense one must keep its shape.

    Args:
        query_id: Where an unbatched row has its query's id: a dictionary key, a tuple index, or a
            function as `dataset.map` takes. A function runs once per row, which is much slower.
        batch_size: Rows per batch; the last batch may have fewer.
        group_size: Rows per group.
        buffer_size: About this many consecutive rows are held and shuffled together.
        seed: Fixes the sequence of epochs.

    >>> import tensorflow as tf
    >>> rows = tf.data.Dataset.from_tensor_slices({"user": [1, 2, 1, 2], "item": [5, 6, 7, 8]})
    >>> batches = rows.apply(group_by_query("user", batch_size=2, group_size=2))
    >>> sorted(batch["user"].numpy().tolist() for batch in batches)
    [[1, 1], [2, 2]]
    """
    batch_size = _arguments.integer("batch_size", batch_size)
    group_size = _arguments.integer("group_size", group_size)
    buffer_size = _arguments.integer("buffer_size", buffer_size)
    # A whole number of batches, so that only the epoch's last batch is short.
    buffer_size = batch_size * math.ceil(buffer_size / batch_size)

    def transform(dataset: Any) -> Any:
        # Whoever has a `tf.data.Dataset` has TensorFlow, on any back end.
        from tfrs_logq._frameworks.tf_data.grouping import grouped

        return grouped(dataset, query_id, batch_size, group_size, buffer_size, seed)

    return transform
