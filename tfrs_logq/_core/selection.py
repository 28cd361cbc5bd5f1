"""Which columns are a row's negatives, and how many were drawn.

Each rule for dropping a column stands here, once. `select` states the rules as a `Selection`, which
the dense path applies to the whole score matrix, and the kernel to one tile at a time.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import ids, logspace, tracing
from tfrs_logq._core.batch import Batch, IdLists, Options
from tfrs_logq._core.checks import size
from tfrs_logq._core.pool import Pool


class RowMarks(NamedTuple):
    """Each is [B, ...], or None where its rule is off."""

    own_column: tf.Tensor | None = None
    item: tf.Tensor | None = None
    group: tf.Tensor | None = None
    mask: tf.Tensor | None = None  # [B, C]
    list: tf.Tensor | None = None  # a row of `Selection.lists`


class ColumnMarks(NamedTuple):
    """Each is [C], or None where its rule is off."""

    bias: tf.Tensor  # -log q; -inf for a column that is nobody's negative
    position: tf.Tensor | None = None
    item: tf.Tensor | None = None
    group: tf.Tensor | None = None
    code: tf.Tensor | None = None  # in [0, C), and equal exactly where the items are


class Selection(NamedTuple):
    rows: RowMarks
    columns: ColumnMarks
    lists: tf.Tensor | None = None  # [N, L] excluded codes; -1 and C are no column's

    def logits(self, scores: tf.Tensor) -> tf.Tensor:
        """The [B, C] `scores` corrected by `log q`, with -inf for all but the kept negatives."""
        rows, columns = self.rows, self.columns
        logits = scores + columns.bias
        for of_row, of_column in (
            (rows.own_column, columns.position),
            (rows.item, columns.item),
            (rows.group, columns.group),
        ):
            if of_row is not None:
                logits = logspace.without(logits, tf.equal(tf.expand_dims(of_row, 1), of_column))
        if rows.mask is not None:
            logits = logspace.without(logits, ~rows.mask)
        if self.lists is not None:
            logits = logspace.without(logits, self._excluded())
        return logits

    def _excluded(self) -> tf.Tensor:
        """[B, C], by a table of codes: comparing each column with a list would take L passes."""
        lists = tf.gather(self.lists, self.rows.list)
        height, width = tf.shape(lists)[0], tf.shape(self.columns.code)[0]
        is_column = (lists >= 0) & (lists < width)
        cells = tf.where(is_column, lists + width * tf.range(height)[:, None], -1)
        table = tf.math.unsorted_segment_max(tf.ones_like(cells, tf.uint8), cells, height * width)
        return tf.gather(tf.reshape(table, [height, width]), self.columns.code, axis=1) > 0

    def excludes_own_item(self) -> tf.Tensor:
        """[B]: whether copies of the row's positive are on its list."""
        own = tf.gather(self.columns.code, self.rows.own_column)
        return tf.reduce_any(tf.equal(tf.gather(self.lists, self.rows.list), own[:, None]), 1)

    def without_hits(self, of_rows: tf.Tensor, of_columns: tf.Tensor) -> "Selection":
        rows, columns = self.rows._replace(item=of_rows), self.columns._replace(item=of_columns)
        return self._replace(rows=rows, columns=columns)

    def window(self, first: tf.Tensor, count: tf.Tensor) -> "Selection":
        """The rules for `count` columns from `first` on."""
        mask, positions = self.rows.mask, first + tf.range(count)
        if mask is not None and tracing.under_xla():
            # XLA mishandles slices and pads at offsets that depend on data, so this file gathers.
            mask = tf.gather(mask, positions, axis=1)
        elif mask is not None:
            mask = tf.slice(mask, [0, first], [size(mask), count])
        return self._replace(rows=self.rows._replace(mask=mask)).at(positions)

    def at(self, positions: tf.Tensor) -> "Selection":
        """The rules for these columns. It leaves a [B, C] mask as it is."""
        marks = (mark if mark is None else tf.gather(mark, positions) for mark in self.columns)
        columns = ColumnMarks(*marks)
        if self.lists is None:
            return self._replace(columns=columns)
        # The extra entry takes the codes that are no column's.
        none = tf.size(self.columns.code)
        codes = tf.math.unsorted_segment_max(tf.range(tf.size(positions)), columns.code, none + 1)
        lists = tf.gather(codes, tf.where(self.lists < 0, none, self.lists))
        return Selection(self.rows, columns._replace(code=tf.gather(codes, columns.code)), lists)


def of_columns(log_q: tf.Tensor) -> Selection:
    """The correction alone."""
    return Selection(RowMarks(), ColumnMarks(-log_q))


def select(
    batch: Batch, pool: Pool, options: Options, groups: tf.Tensor | None = None
) -> Selection:
    """The rules over all of the pool's columns, with a row for each of `batch.queries`.

    `groups` has a code for each of the pool's positives; those with equal codes are pooled.
    """
    candidates = pool.candidates
    rows, bias = RowMarks(), -candidates.log_q
    num_columns = size(bias)
    if candidates.is_barred is not None:
        bias = logspace.without(bias, candidates.is_barred)
    if not options.in_batch_negatives:
        bias = logspace.without(bias, tf.range(num_columns) < pool.num_positives)
    # A mask of whole rows hides their positives, which `has_positive` sees to.
    if batch.mask is not None and batch.mask.shape[1] != 1:
        if batch.mask.shape[0] == 1:
            bias = logspace.without(bias, ~batch.mask[0])
        else:
            rows = rows._replace(mask=batch.mask)
    columns = ColumnMarks(bias)

    # A query that stands once has all its positives on its list, which implies these rules.
    if batch.query_of_row is None:
        if options.drop_hits:
            # Codes compare faster, but under XLA it would take a sort to find them.
            items = candidates.keys if tracing.under_xla() else ids.codes(candidates.keys)
            rows, columns, _ = Selection(rows, columns).without_hits(pool.at_own(items), items)
        if options.in_batch_negatives and groups is not None:
            index = tf.minimum(tf.range(num_columns), pool.num_positives)
            rows = rows._replace(group=pool.at_own(groups))
            columns = columns._replace(group=tf.gather(tf.concat([groups, [-1]], 0), index))
        elif options.in_batch_negatives and not options.drop_hits:
            # A row's own column is a hit and in its group, so either rule would drop it too.
            rows = rows._replace(own_column=pool.own_columns)
            columns = columns._replace(position=tf.range(num_columns))

    if not batch.excluded:
        return Selection(rows, columns)
    assert candidates.keys is not None
    # Without in-batch negatives the positives need no codes, and there may be very many of them.
    first = 0 if options.in_batch_negatives else pool.num_positives
    codes, lists = _coded(
        tf.gather(candidates.keys, first + tf.range(num_columns - first)), batch.excluded
    )
    owners = tf.range(size(batch.queries)) if batch.list_of_row is None else batch.list_of_row
    index = tf.maximum(tf.range(num_columns) - first + 1, 0)
    columns = columns._replace(code=tf.gather(tf.concat([[0], codes], 0), index))
    return Selection(rows._replace(list=owners), columns, lists)


def _coded(keys: tf.Tensor, excluded: tuple[IdLists, ...]) -> tuple[tf.Tensor, tf.Tensor]:
    """A code for each of `keys`, and the lists in those codes, side by side."""
    # The sentinel keeps the table from being empty.
    ordered = ids.ordered(tf.concat([keys, [tf.int64.max]], 0))

    def codes(wanted: tf.Tensor) -> tf.Tensor:
        found = ids.position(ordered, tf.reshape(wanted, [-1]))
        found = tf.reshape(found, tf.shape(wanted))
        return tf.where(tf.equal(tf.gather(ordered, found), wanted), found, -1)

    lists = [_dense(tf.ragged.map_flat_values(codes, part), -1) for part in excluded]
    return codes(keys), tf.concat(lists, 1)


def _dense(lists: IdLists, filler: int) -> tf.Tensor:
    return lists.to_tensor(filler) if isinstance(lists, tf.RaggedTensor) else lists


def own_negative_bias(batch: Batch, options: Options) -> tf.Tensor:
    """[B, K]: `-log q` of each row's own negatives, and -inf for a hit or an excluded item."""
    assert batch.negatives is not None
    bias, keys = -batch.negatives.log_q, batch.negatives.keys
    if keys is None:
        return bias
    if options.drop_hits:
        assert batch.candidates.keys is not None
        bias = logspace.without(bias, tf.equal(keys, batch.candidates.keys[: size(keys), None]))
    for part in batch.excluded:
        lists = tf.pad(_dense(part, tf.int64.max), [[0, 0], [0, 1]], constant_values=tf.int64.max)
        lists = ids.ordered(lists)
        found = tf.gather(lists, tf.searchsorted(lists, keys), batch_dims=1)
        bias = logspace.without(bias, tf.equal(found, keys))
    return bias


def hardest(logits: tf.Tensor, count: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's `count` largest logits, best first, and their columns. Ties go to the first."""
    return tuple(tf.math.top_k(logits, tf.minimum(count, tf.shape(logits)[-1])))


def has_positive(batch: Batch, pool: Pool) -> tf.Tensor | None:
    """[B]: false for padding and for a row whose positive is masked. None if there is no such."""
    mask, own = batch.mask, pool.own_columns
    if mask is None:
        return batch.is_real
    if mask.shape[1] == 1:
        unmasked = mask[:, 0]
    elif mask.shape[0] == 1:
        unmasked = pool.at_own(mask[0])
    else:
        unmasked = tf.gather_nd(mask, tf.stack([tf.range(tf.size(own)), own], 1))
    return unmasked if batch.is_real is None else unmasked & batch.is_real


def num_drawn(batch: Batch, pool: Pool, options: Options, groups: tf.Tensor | None) -> tf.Tensor:
    """`n_i`, as [B] or as a scalar. A dropped column counts, and one never drawn does not."""
    is_drawn = tf.cast(tf.not_equal(pool.candidates.log_q, math.inf), tf.int32)
    if not options.in_batch_negatives:
        count = tf.reduce_sum(tf.where(tf.range(size(is_drawn)) < pool.num_positives, 0, is_drawn))
    elif groups is None:
        count = tf.reduce_sum(is_drawn) - 1
    else:
        sizes = tf.math.unsorted_segment_sum(is_drawn[: pool.num_positives], groups, size(groups))
        count = tf.reduce_sum(is_drawn) - tf.gather(sizes, pool.at_own(groups))
    return count if batch.negatives is None else count + size(batch.negatives.log_q, 1)
