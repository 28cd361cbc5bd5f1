"""The records that the core takes."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

from tfrs_logq._frameworks import Array, Size, xp


@dataclasses.dataclass(frozen=True)
class Options:
    """A layer's settings that decide which columns are negatives."""

    drop_hits: bool = True
    num_hardest: int | None = None
    in_batch_negatives: bool = True
    merge_duplicates: bool | Literal["auto"] = "auto"
    cross_replica: bool = False


class Candidates(NamedTuple):
    """C columns, the positives first."""

    table: Array  # [C, D], or [U, D] with `table_rows`
    log_q: Array  # [C]; +inf marks a slot that was never drawn: padding, or a queue's gap
    keys: Array | None = None  # [C]: an integer id itself, or the hash of a string id
    is_dropped: Array | None = None  # [C]: true if it was drawn, but no row may use it
    table_rows: Array | None = None  # [C]

    def embeddings(self, positions: Array | None = None) -> Array:
        """The embeddings of the columns at `positions`, or of all columns."""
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
        """Calls `function` on all keys as one vector, and returns its results as [N, L]."""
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
    # Keys that are never negatives. Query i uses list i of each, or list `list_of_row[i]` if given.
    excluded: tuple[KeyLists, ...] = ()
    list_of_row: Array | None = None  # [B]
    # Set if several rows share one entry of `queries`. Those rows must have the same negatives.
    query_of_row: Array | None = None  # [B]


class Pool(NamedTuple):
    """What the rows are scored against: all replicas' positives, then their extra candidates."""

    candidates: Candidates
    num_positives: Size
    own_columns: Array  # [B]: where this replica's positives are
    # Turns a value for each of this replica's rows into one for each of the pool's positives.
    of_all_rows: Callable[[Array], Array] = lambda per_row: per_row

    @staticmethod
    def of(batch: Batch) -> "Pool":
        """The pool of a single replica: its own candidates."""
        num_rows = xp.size(batch.weights)
        return Pool(batch.candidates, num_rows, xp.arange(num_rows))

    def at_own(self, per_column: Array) -> Array:
        """For each row, the value of the column that holds its positive."""
        return xp.take(per_column, self.own_columns)
