"""The call of `layers.SampledSoftmax`: item ids in one of three layouts, as flat rows."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids, replicas, scoring, tracing
from tfrs_logq._core.batch import Batch, Candidates, IdLists
from tfrs_logq._core.checks import Checks, Size, TensorLike, size
from tfrs_logq._core.inputs import common

_LAYOUTS = (
    "[B] with queries [B, D] or [B, H, D], [B, T] with queries [B, T, D], or [B, P] with queries "
    "[B, D]"
)


class ItemRows(NamedTuple):
    """One row for each entry of `item_ids`. Padding is cut out or, under XLA, flagged."""

    queries: tf.Tensor  # one for each row, or for each query if `has_several`
    item_ids: tf.Tensor  # [R]
    weights: tf.Tensor  # [R]
    is_real: tf.Tensor | None  # [R]
    owners: tf.Tensor  # [R]: the row of `item_ids` that each comes from
    has_several: bool
    excluded: tuple[IdLists, ...]
    shaped_like_ids: Callable[[tf.Tensor], IdLists]


def rows(
    checks: Checks,
    query_embeddings: TensorLike,
    item_ids: TensorLike,
    *,
    sample_weight: TensorLike | None,
    exclude_ids: TensorLike | None,
    padding_id: int | str | None,
) -> ItemRows:
    given = common.maybe_ragged("item_ids", item_ids)
    if isinstance(given, tf.RaggedTensor):
        given = given.with_flat_values(ids.as_ids("item_ids", given.flat_values, checks))
    else:
        given = check.ranked("item_ids", ids.as_ids("item_ids", item_ids, checks), (1, 2), _LAYOUTS)
    flat, owners, num_owners = _flattened(given)
    queries, has_several = _queries(checks, query_embeddings, given, num_owners)
    weights = _weights(checks, sample_weight, given, owners, num_owners)
    excluded: tuple[IdLists, ...] = ()
    if exclude_ids is not None:
        excluded = (common.exclusions(checks, exclude_ids, num_owners, ("item_ids", flat)),)
    queries, flat, weights = checks.after((queries, flat, weights))

    is_real, kept, count = is_item(flat, padding_id), None, tf.size(flat)
    if is_real is not None and not tracing.under_xla():
        kept, is_real = tf.cast(tf.where(is_real)[:, 0], tf.int32), None
        flat, weights, owners = (tf.gather(values, kept) for values in (flat, weights, owners))
        queries = queries if has_several else scoring.dense_gather(queries, kept)
    if has_several:
        # Under XLA the lists keep their padding, which is no candidate.
        keys = ids.keys(flat)
        if tracing.under_xla():
            positives = tf.reshape(keys, tf.shape(given))
        else:
            positives = tf.RaggedTensor.from_value_rowids(keys, owners, num_owners, validate=False)
        excluded = (*excluded, positives)
    if has_several and padding_id is not None:
        is_entry = tf.ones_like(owners) if is_real is None else tf.cast(is_real, tf.int32)
        queries = common.cleaned(
            queries, tf.math.unsorted_segment_sum(is_entry, owners, num_owners) > 0
        )
    else:
        queries = common.cleaned(queries, is_real)

    def shaped_like_ids(losses: tf.Tensor) -> IdLists:
        if kept is not None:
            losses = tf.math.unsorted_segment_sum(losses, kept, count)
        if isinstance(given, tf.RaggedTensor):
            return given.with_values(losses)
        return tf.ensure_shape(tf.reshape(losses, tf.shape(given)), given.shape)

    weights = common.cleaned(weights, is_real)
    return ItemRows(queries, flat, weights, is_real, owners, has_several, excluded, shaped_like_ids)


def is_item(item_ids: tf.Tensor, padding_id: int | str | None) -> tf.Tensor | None:
    if padding_id is None:
        return None
    if (item_ids.dtype == tf.string) != isinstance(padding_id, str):
        raise ValueError(
            f"`padding_id` is {padding_id!r}, but `item_ids` holds {item_ids.dtype.name}. Both "
            "must be integers, or both strings."
        )
    return tf.not_equal(item_ids if item_ids.dtype == tf.string else ids.keys(item_ids), padding_id)


def _flattened(given: IdLists) -> tuple[tf.Tensor, tf.Tensor, Size]:
    """The ids as [R], the row that each comes from, and the number of rows."""
    if isinstance(given, tf.RaggedTensor):
        if given.shape.rank != 2:
            raise ValueError(f"`item_ids` must have shape {_LAYOUTS}, got {given.shape}.")
        return given.values, tf.cast(given.value_rowids(), tf.int32), given.nrows(tf.int32)
    owners = tf.range(size(given))
    if given.shape.rank == 2:
        owners = tf.reshape(tf.broadcast_to(owners[:, None], tf.shape(given)), [-1])
    return tf.reshape(given, [-1]), owners, size(given)


def _queries(
    checks: Checks, value: TensorLike, given: IdLists, num_owners: Size
) -> tuple[tf.Tensor, bool]:
    """The queries, with a sequence's flattened, and whether each has several positives."""
    if isinstance(value, tf.RaggedTensor):
        return common.queries(_entries(checks, "query_embeddings", value, given)), False
    queries = common.queries(value)
    checks.same_size("item_ids", num_owners, "queries", size(queries))
    if given.shape.rank == 2 and queries.shape.rank == 3:
        return _entries(checks, "query_embeddings", queries, given), False
    return queries, given.shape.rank == 2


def _entries(checks: Checks, name: str, value: IdLists, given: IdLists) -> tf.Tensor:
    """`value`, which has an entry for each of the [B, T] ids, flattened as they are."""
    is_ragged = isinstance(value, tf.RaggedTensor)
    if is_ragged != isinstance(given, tf.RaggedTensor):
        raise ValueError(
            f"`{name}` of shape {value.shape} has an entry for each of `item_ids`, of shape "
            f"{given.shape}, so both must be dense or both ragged."
        )
    if is_ragged:
        lengths = [tf.cast(part.row_lengths(), tf.int32) for part in (value, given)]
        checks.same_size(name, size(lengths[0]), "rows in `item_ids`", size(lengths[1]))
        is_alike = tf.reduce_all(tf.equal(*checks.after(lengths)))
        checks.require(is_alike, f"`{name}` must have the row lengths of `item_ids`.")
        return value.values
    sizes = [size(part, axis) for part in (value, given) for axis in (0, 1)]
    checks.require(
        check.same(sizes[0], sizes[2]) & check.same(sizes[1], sizes[3]),
        f"`{name}` starts with the sizes [{{}}, {{}}], but `item_ids` has shape [{{}}, {{}}].",
        *sizes,
    )
    rest = [size(value, axis) for axis in range(2, value.shape.rank)]
    return tf.reshape(value, [sizes[0] * sizes[1], *rest])


def _weights(
    checks: Checks, value: TensorLike | None, given: IdLists, owners: tf.Tensor, num_owners: Size
) -> tf.Tensor:
    name = "sample_weight"
    if value is None:
        return tf.ones_like(owners, tf.float32)
    value = common.maybe_ragged(name, value)
    if not isinstance(value, tf.RaggedTensor):
        value = tf.convert_to_tensor(value, dtype_hint=tf.float64)
    if given.shape.rank == 2 and value.shape.rank == 2 and value.shape[1] != 1:
        return tf.cast(_entries(checks, name, value, given), check.working_dtype(value))
    weights = common.row_weights(checks, value, num_owners, check.working_dtype(value))
    return scoring.dense_gather(checks.after(weights), owners)


def embedded(
    checks: Checks,
    rows: ItemRows,
    drawn: tuple[tf.Tensor, tf.Tensor],
    *,
    tower: Callable[[tf.Tensor], tf.Tensor],
    padding_id: int | str | None,
    temperature: TensorLike | None,
) -> Batch:
    """The batch for `rows`. `drawn` are the ids and q of their items and of the extra ones."""
    item_ids, q = drawn
    is_column = rows.is_real
    if is_column is not None:
        is_column = tf.pad(is_column, [[0, size(item_ids) - size(is_column)]], constant_values=True)
    # A catalogue that lists the padding id yields draws of it. They count, like any dropped draw.
    usable = is_item(item_ids, padding_id)
    distinct, table_rows, is_used = _distinct(item_ids, usable, padding_id)
    table = _tower_output(checks, tower(distinct), distinct, rows.queries)
    dtype = check.working_dtype(rows.queries, table)
    table = common.cleaned(tf.cast(checks.after(table), dtype), is_used)
    if usable is not None:
        table = tf.pad(table, [[1, 0], [0, 0]])
    batch = Batch(
        queries=common.tempered(checks, tf.cast(rows.queries, dtype), temperature),
        candidates=Candidates(
            table,
            common.log_q(q, is_column, dtype),
            ids.keys(item_ids),
            is_barred=None if usable is None else ~usable,
            table_rows=table_rows,
        ),
        weights=tf.cast(rows.weights, dtype),
        is_real=rows.is_real,
        excluded=rows.excluded,
    )
    if rows.has_several:
        query_keys = tf.cast(rows.owners, tf.int64) + 2**32 * tf.cast(replicas.index(), tf.int64)
        batch = batch._replace(query_keys=query_keys, query_of_row=rows.owners)
    else:
        batch = batch._replace(list_of_row=rows.owners)
    batch = checks.after(batch)
    return batch._replace(weights=checks.or_nan(batch.weights))


def _distinct(
    item_ids: tf.Tensor, usable: tf.Tensor | None, padding_id: int | str | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
    """The ids for the tower, each column's row of its output, and which of those rows are read.

    With `usable`, the rows count from 1, and padding gets row 0.
    """
    if not tracing.under_xla():
        if usable is None:
            distinct, rows = tf.unique(item_ids)
            return distinct, rows, None
        kept = tf.where(usable)[:, 0]
        distinct, rows = tf.unique(tf.gather(item_ids, kept))
        return distinct, tf.math.unsorted_segment_sum(rows + 1, kept, tf.size(item_ids)), None
    # Shapes are fixed here, so the tower gets every slot, and only each id's first is read.
    first = ids.first_equal(ids.keys(item_ids))
    is_used = tf.equal(first, tf.range(tf.size(first)))
    if usable is None:
        return item_ids, first, is_used
    assert isinstance(padding_id, int)
    stand_in = tf.gather(item_ids, tf.argmax(tf.cast(usable, tf.int32)))
    stand_in = tf.where(tf.reduce_any(usable), stand_in, tf.cast(padding_id + 1, item_ids.dtype))
    return tf.where(usable, item_ids, stand_in), tf.where(usable, first + 1, 0), is_used & usable


def _tower_output(
    checks: Checks, output: tf.Tensor, distinct: tf.Tensor, queries: tf.Tensor
) -> tf.Tensor:
    name = "item_tower(ids)"
    table = check.ranked(name, check.floating(name, output), (2,), "[U, D] for [U] ids")
    checks.same_size(name, size(table), "ids", size(distinct))
    common.same_width(checks, "The output of `item_tower`", table, queries)
    return table
