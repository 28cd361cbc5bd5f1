"""The candidates that one replica's queries are scored against."""

from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import replicas
from tfrs_logq._core.batch import Batch, Candidates
from tfrs_logq._core.checks import Size, size


class Pool(NamedTuple):
    """The positives of the whole batch, in replica order, and then the extra candidates."""

    candidates: Candidates
    num_positives: Size
    own_columns: tf.Tensor  # [B]: where this replica's positives are
    is_shared: bool = False

    def of_all_rows(self, per_row: tf.Tensor) -> tf.Tensor:
        """[B] values as one for each of the pool's positives."""
        return replicas.gather(per_row) if self.is_shared else per_row

    def at_own(self, per_column: tf.Tensor) -> tf.Tensor:
        return tf.gather(per_column, self.own_columns)


def gathered(batch: Batch, cross_replica: bool) -> Pool:
    num_rows = size(batch.weights)
    if not cross_replica or replicas.count() == 1:
        return Pool(batch.candidates, num_rows, tf.range(num_rows))
    local = batch.candidates._replace(table=batch.candidates.embeddings(), table_rows=None)
    sizes = replicas.gather(tf.reshape(num_rows, [1]))
    is_extra = replicas.gather(tf.cast(tf.range(size(local.log_q)) >= num_rows, tf.int32))

    def joined(tensor: tf.Tensor | None) -> tf.Tensor | None:
        if tensor is None:
            return None
        if tensor.dtype == tf.bool:
            # Collectives carry only numbers.
            return tf.cast(joined(tf.cast(tensor, tf.int32)), tf.bool)
        return tf.concat(tf.dynamic_partition(replicas.gather(tensor), is_extra, 2), 0)

    own_columns = tf.reduce_sum(sizes[: replicas.index()]) + tf.range(num_rows)
    return Pool(Candidates(*map(joined, local)), tf.reduce_sum(sizes), own_columns, is_shared=True)
