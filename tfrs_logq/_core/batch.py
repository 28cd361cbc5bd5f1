"""The typed records that `inputs` makes and every later room reads."""

import dataclasses
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf

from tfrs_logq._core import scoring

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

    def embeddings(self, first: tf.Tensor | int = 0, count: tf.Tensor | int = -1) -> tf.Tensor:
        """Those of `count` columns from `first` on."""
        if self.table_rows is not None:
            return scoring.dense_gather(self.table, tf.slice(self.table_rows, [first], [count]))
        if isinstance(first, int) and isinstance(count, int):
            is_all = first == 0 and count in (-1, self.table.shape[0])
            if is_all:
                return self.table
        # The gradient of `table[first:][:count]` takes several times as long.
        return tf.slice(self.table, [first, 0], [count, -1])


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
