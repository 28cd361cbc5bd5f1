"""Which columns are a row's negatives, and how many were drawn.

Every rule for dropping a column is in this file. `select` states the rules as a `Selection`, which
the dense path applies to the whole score matrix, and the kernel to one block at a time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrs_logq._core import logspace
from tfrs_logq._core.batch import Batch, KeyLists, Options, Pool
from tfrs_logq._frameworks import Array, Size, xp

# Subtracts `log q` from scores, and sets all but the kept negatives to -inf, maybe in place.
Logits = Callable[..., Array]


class RowAttributes(NamedTuple):
    """A column is dropped where it agrees with the row in one of these. Each is [B], or None."""

    own_column: Array | None = None
    # If the row's own column was merged with duplicates, this bias removes only its own share.
    own_bias: Array | None = None
    item: Array | None = None
    group: Array | None = None
    list: Array | None = None  # which of `Selection.lists` applies
    mask: Array | None = None  # [B, C]


class ColumnAttributes(NamedTuple):
    """Each is [C], or None where its rule is off."""

    bias: Array  # -log q; -inf for a column that no row uses as a negative
    position: Array | None = None
    item: Array | None = None
    group: Array | None = None
    code: Array | None = None  # the value that `Selection.lists` uses for this column


class Selection(NamedTuple):
    rows: RowAttributes
    columns: ColumnAttributes
    lists: tuple[KeyLists, ...] = ()  # of excluded codes

    def to_logits(self) -> Logits:
        """`to_logits` for all of the [B, C] scores at once."""
        columns, lists = renumbered(self.columns, self.lists)
        return to_logits(self.rows, columns, listed(self.rows, lists, xp.size(columns.bias)))


def to_logits(rows: RowAttributes, columns: ColumnAttributes, is_listed: Array | None) -> Logits:
    rules = (
        (rows.own_column, columns.position, -math.inf if rows.own_bias is None else rows.own_bias),
        (rows.item, columns.item, -math.inf),
        (rows.group, columns.group, -math.inf),
    )
    adders = [xp.adder_where_equal(*rule) for rule in rules if rule[0] is not None]
    masks = [] if rows.mask is None else [rows.mask]
    if is_listed is not None:
        is_unlisted = xp.take(is_listed, columns.code, 1) < 1  # The flags may be numbers.
        masks.append(is_unlisted)

    def logits(scores: Array, earlier: Array | None = None) -> Array:
        """`earlier` is a result for other scores, whose gaps are quicker to copy than the masks."""
        scores += columns.bias
        for add in adders:
            scores = add(scores)
        if masks and earlier is not None:
            return logspace.only(logspace.is_kept(earlier), scores)
        for mask in masks:
            scores = logspace.only(mask, scores)
        return scores

    return logits


def biased(bias: Array) -> Logits:
    return to_logits(RowAttributes(), ColumnAttributes(bias), None)


def renumbered(
    columns: ColumnAttributes, lists: tuple[KeyLists, ...]
) -> tuple[ColumnAttributes, Array | None]:
    """Renumbers the codes into [0, C] and joins the lists. A key that no column has becomes -1."""
    if not lists:
        return columns, None
    ordered = _sorted(columns.code)

    def codes(keys: Array) -> Array:
        found = xp.find(ordered, keys)
        return xp.where(xp.equal(xp.take(ordered, found), keys), found, -1)

    joined = xp.concat([part.mapped(codes, -1) for part in lists], 1)
    return columns._replace(code=codes(columns.code)), joined


def listed(rows: RowAttributes, lists: Array | None, num_columns: Size) -> Array | None:
    """A table of each row's excluded codes. Comparing with a list would take a pass per entry."""
    if lists is None:
        return None
    codes = xp.take(lists, rows.list)
    height, width = xp.size(rows.list), num_columns + 1
    cells = xp.where(codes >= 0, codes + xp.expand_dims(width * xp.arange(height), 1), -1)
    return xp.reshape(xp.flags(cells, height * width), [height, width])


def _sorted(keys: Array) -> Array:
    """Sorts along the last axis, after appending a sentinel so that no list is empty."""
    axis = xp.rank(keys) - 1
    return xp.sort(xp.pad(keys, xp.size(keys, axis) + 1, _no_key(keys), axis))


def _no_key(keys: Array) -> int:
    return int(np.iinfo(xp.dtype(keys)).max)


def select(batch: Batch, pool: Pool, options: Options, groups: Array | None = None) -> Selection:
    """The rules over all of the pool's columns, with a row for each of `batch.queries`.

    `groups` has a code for each of the pool's positives; those with equal codes are pooled.
    """
    candidates = pool.candidates
    rows, bias = RowAttributes(), -candidates.log_q
    if candidates.is_dropped is not None:
        bias = logspace.only(~candidates.is_dropped, bias)
    if not options.in_batch_negatives:
        bias = logspace.only(xp.arange(xp.size(bias)) >= pool.num_positives, bias)
    # A mask of whole rows hides their positives too, so `has_positive` handles it.
    if batch.mask is not None and not masks_whole_rows(batch.mask):
        if _masks_whole_columns(batch.mask):
            bias = logspace.only(xp.take(batch.mask, 0), bias)
        else:
            rows = rows._replace(mask=batch.mask)
    columns = ColumnAttributes(bias)

    # A query that several rows share already excludes all its positives, so it needs none of these.
    if batch.query_of_row is None:
        if options.drop_hits:
            rows = rows._replace(item=pool.at_own(candidates.keys))
            columns = columns._replace(item=candidates.keys)
        if options.in_batch_negatives and groups is not None:
            rows = rows._replace(group=pool.at_own(groups))
            columns = columns._replace(group=xp.pad(groups, xp.size(bias), -1))
        elif options.in_batch_negatives and not options.drop_hits:
            # The rules for hits and groups drop a row's own column, but both are off here.
            rows = rows._replace(own_column=pool.own_columns)
            columns = columns._replace(position=xp.arange(xp.size(bias)))

    if batch.excluded:
        lists = batch.list_of_row
        rows = rows._replace(list=xp.arange(xp.size(batch.queries)) if lists is None else lists)
        columns = columns._replace(code=candidates.keys)
    return Selection(rows, columns, batch.excluded)


def masks_whole_rows(mask: Array) -> bool:
    return (xp.shape(mask) or ())[1] == 1


def _masks_whole_columns(mask: Array) -> bool:
    return (xp.shape(mask) or ())[0] == 1


def own_negative_bias(batch: Batch, options: Options) -> Array:
    """[B, K]: `-log q` of each row's own negatives, and -inf for a hit or an excluded item."""
    assert batch.negatives is not None
    bias, keys = -batch.negatives.log_q, batch.negatives.keys
    if keys is None:
        return bias
    if options.drop_hits and batch.query_of_row is None:
        own = xp.first(batch.candidates.keys, xp.size(keys))
        bias = logspace.only(xp.not_equal(keys, xp.expand_dims(own, 1)), bias)
    for part in batch.excluded:
        lists = _sorted(part.mapped(lambda keys: keys, _no_key(keys)))
        if batch.list_of_row is not None:
            lists = xp.take(lists, batch.list_of_row)
        found = xp.take_per_row(lists, xp.find(lists, keys))
        bias = logspace.only(xp.not_equal(found, keys), bias)
    return bias


def has_positive(batch: Batch, pool: Pool) -> Array | None:
    """[B]: false for padding and for a row whose positive is masked. None means all are true."""
    mask = batch.mask
    if mask is None:
        return batch.is_real
    if masks_whole_rows(mask):
        unmasked = xp.take(mask, 0, 1)
    elif _masks_whole_columns(mask):
        unmasked = pool.at_own(xp.take(mask, 0))
    else:
        unmasked = xp.reshape(xp.take_per_row(mask, xp.expand_dims(pool.own_columns, 1)), [-1])
    return unmasked if batch.is_real is None else unmasked & batch.is_real


def num_drawn(batch: Batch, pool: Pool, options: Options, groups: Array | None) -> Array:
    """`n_i`, as [B] or as a scalar. A dropped column counts, and one never drawn does not."""
    is_drawn = xp.cast(xp.not_equal(pool.candidates.log_q, math.inf), "int32")
    count = xp.sum(is_drawn)
    if not options.in_batch_negatives:
        count = count - xp.sum(xp.first(is_drawn, pool.num_positives))
    elif groups is None:
        count = count - 1
    else:
        sizes = xp.segment_sum(xp.first(is_drawn, pool.num_positives), groups, xp.size(groups))
        count = count - xp.take(sizes, pool.at_own(groups))
    if batch.negatives is None:
        return count
    own = xp.sum(xp.cast(xp.not_equal(batch.negatives.log_q, math.inf), "int32"), 1)
    return count + (own if batch.query_of_row is None else xp.take(own, batch.query_of_row))
