"""The records that the core takes."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

from tfrs_logq._frameworks import Array, Size, xp


@dataclasses.dataclass(frozen=True)
class Options:
    drop_hits: bool = True
    num_hardest: int | None = None
    in_batch_negatives: bool = True
    merge_duplicates: bool | Literal["auto"] = "auto"
    cross_replica: bool = False


class Candidates(NamedTuple):
    """C columns, the positives first."""

    table: Array  # [C, D], or [U, D] with `table_rows`
    log_q: Array  # [C]; +inf marks a slot that was never drawn: padding, or a queue's gap
    keys: Array | None = None  # [C] integers that stand for the ids
    is_dropped: Array | None = None  # [C]: drawn, and yet nobody's negative
    table_rows: Array | None = None  # [C]

    def embeddings(self, positions: Array | None = None) -> Array:
        """Those of all the columns, or of these."""
        rows = self.table_rows
        if positions is not None:
            rows = positions if rows is None else xp.take(rows, positions)
        return self.table if rows is None else xp.lookup(self.table, rows)

    def positives(self, count: Size) -> Array:
        """The embeddings of the first `count` columns."""
        if self.table_rows is None:
            return xp.first(self.table, count)
        return xp.lookup(self.table, xp.first(self.table_rows, count))


class OwnNegatives(NamedTuple):
    """K negatives for each row."""

    embeddings: Array  # [B, K, D]
    log_q: Array  # [B, K]; +inf for a slot that was never drawn
    keys: Array | None  # [B, K]


class KeyLists(NamedTuple):
    """N lists of keys."""

    keys: Array  # [N, L], or [M] with `positions`
    positions: Array | None = None  # [N, L], in `keys`; M for an empty slot

    def mapped(self, function: Callable[[Array], Array], filler: int) -> Array:
        """[N, L]: `function` of each key, which it gets as one vector."""
        if self.positions is not None:
            values = xp.pad(function(self.keys), xp.size(self.keys) + 1, filler)
            return xp.take(values, self.positions)
        count, length = xp.size(self.keys), xp.size(self.keys, 1)
        return xp.reshape(function(xp.reshape(self.keys, [count * length])), [count, length])


class Batch(NamedTuple):
    """B checked rows. Padded slots hold harmless values."""

    queries: Array  # [B, D] or [B, H, D], divided by the temperature
    candidates: Candidates
    weights: Array  # [B]; NaN if a check failed where it could not raise
    is_real: Array | None = None  # [B]: false for padding
    query_keys: Array | None = None  # [B]
    mask: Array | None = None  # [B or 1, C or 1], over the columns of all replicas
    negatives: OwnNegatives | None = None
    # Keys that are never negatives: one list of each for every query, or as in `list_of_row`.
    excluded: tuple[KeyLists, ...] = ()
    list_of_row: Array | None = None  # [B]
    # Where `queries` has each query once. Its rows must have the same negatives.
    query_of_row: Array | None = None  # [B]
    # If the embeddings came as bfloat16: the scalar that `queries` were since divided by.
    half_scale: Array | None = None


class Pool(NamedTuple):
    """What the rows are scored against: all replicas' positives, then their extra candidates."""

    candidates: Candidates
    num_positives: Size
    own_columns: Array  # [B]: where this replica's positives are
    # Turns a value for each of this replica's rows into one for each of the pool's positives.
    of_all_rows: Callable[[Array], Array] = lambda per_row: per_row

    @staticmethod
    def of(batch: Batch) -> "Pool":
        """On one replica."""
        num_rows = xp.size(batch.weights)
        return Pool(batch.candidates, num_rows, xp.arange(num_rows))

    def at_own(self, per_column: Array) -> Array:
        return xp.take(per_column, self.own_columns)
