"""The candidates that one replica's queries are scored against."""

from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import replicas
from tfrs_logq._core.batch import Batch
from tfrs_logq._core.checks import Checks, size


class Pool(NamedTuple):
    """The positives of the whole batch, in replica order, and then the extra candidates."""

    candidates: tf.Tensor
    log_q: tf.Tensor
    keys: tf.Tensor | None
    num_positives: tf.Tensor
    own_columns: tf.Tensor  # [B]: where this replica's positives are


def local(batch: Batch) -> Pool:
    num_queries = tf.shape(batch.queries)[0]
    return Pool(batch.candidates, batch.log_q, batch.keys, num_queries, tf.range(num_queries))


def of_all_replicas(batch: Batch) -> Pool:
    num_queries = tf.shape(batch.queries)[0]
    sizes = replicas.gather(num_queries[None])
    is_extra = replicas.gather(tf.cast(tf.range(size(batch.candidates)) >= num_queries, tf.int32))

    def joined(tensor: tf.Tensor) -> tf.Tensor:
        return tf.concat(tf.dynamic_partition(replicas.gather(tensor), is_extra, 2), 0)

    return Pool(
        joined(batch.candidates),
        joined(batch.log_q),
        None if batch.keys is None else joined(batch.keys),
        tf.reduce_sum(sizes),
        tf.reduce_sum(sizes[: replicas.index()]) + tf.range(num_queries),
    )


def checked_mask(checks: Checks, batch: Batch, cross_replica: bool) -> tf.Tensor:
    """The score mask as [B, C], or as [1, C] or [B, 1] if it is known to be that."""
    assert batch.mask is not None
    given = [size(batch.mask, 0), size(batch.mask, 1)]
    full = [size(batch.queries), size(batch.candidates)]
    if cross_replica:
        full[1] = replicas.total(tf.convert_to_tensor(full[1]))
    fits = [(a == 1) | (a == b) for a, b in zip(given, full, strict=True)]
    message = "`score_mask` has shape [{}, {}], but the scores have shape [{}, {}]."
    checks.require(fits[0] & fits[1], message, *given, *full)
    is_one = [length == 1 for length in batch.mask.shape]
    if all(is_one):
        return tf.broadcast_to(checks.after(batch.mask), [full[0], 1])
    shape = [1 if one else length for one, length in zip(is_one, full, strict=True)]
    return tf.broadcast_to(checks.after(batch.mask), shape)
