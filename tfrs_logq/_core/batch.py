"""The typed records that `inputs` makes and every later room reads."""

import dataclasses
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf

from tfrs_logq._core import scoring, tracing
from tfrs_logq._core.checks import Size, same, size

IdLists: TypeAlias = tf.Tensor | tf.RaggedTensor


@dataclasses.dataclass(frozen=True)
class Options:
    drop_hits: bool = True
    num_hardest: int | None = None
    in_batch_negatives: bool = True
    merge_duplicates: bool | Literal["auto"] = "auto"
    cross_replica: bool = False


class Candidates(NamedTuple):
    """C columns, the positives first."""

    table: tf.Tensor  # [C, D], or [U, D] with `table_rows`
    log_q: tf.Tensor  # [C]; +inf marks a slot that was never drawn: padding, or a queue's gap
    keys: tf.Tensor | None = None  # [C]
    is_barred: tf.Tensor | None = None  # [C]: drawn, and yet nobody's negative
    table_rows: tf.Tensor | None = None  # [C]

    def embeddings(self, first: Size = 0, count: Size | None = None) -> tf.Tensor:
        """Those of `count` columns from `first` on, or of all the rest."""
        total = size(self.log_q)
        is_all = same(first, 0) is True and (count is None or same(count, total) is True)
        if is_all and self.table_rows is None:
            return self.table
        count = total - first if count is None else count
        if self.table_rows is not None:
            return scoring.dense_gather(
                self.table, tf.gather(self.table_rows, first + tf.range(count))
            )
        if tracing.under_xla() and tf.is_tensor(first):
            # XLA gets a slice's gradient wrong where its start depends on data.
            return scoring.dense_gather(self.table, first + tf.range(count))
        # The gradient of `table[first:][:count]` takes several times as long.
        return tf.slice(self.table, [first, 0], [count, size(self.table, 1)])


class OwnNegatives(NamedTuple):
    """K negatives for each row."""

    embeddings: tf.Tensor  # [B, K, D]
    log_q: tf.Tensor  # [B, K]
    keys: tf.Tensor | None  # [B, K]


class Batch(NamedTuple):
    """B checked rows. Padded slots hold harmless values."""

    queries: tf.Tensor  # [B, D] or [B, H, D], divided by the temperature
    candidates: Candidates
    weights: tf.Tensor  # [B]; NaN if a check failed where it could not raise
    is_weighted: bool = True
    is_real: tf.Tensor | None = None  # [B]: false for padding
    query_keys: tf.Tensor | None = None  # [B]
    mask: tf.Tensor | None = None  # [B or 1, C or 1], over the columns of all replicas
    negatives: OwnNegatives | None = None
    # Keys that are never negatives: one list of each for every query, or as in `list_of_row`.
    excluded: tuple[IdLists, ...] = ()
    list_of_row: tf.Tensor | None = None  # [B]
    # Where `queries` has each query once. Its rows must have the same negatives.
    query_of_row: tf.Tensor | None = None  # [B]
