"""The third step for ids: the item tower runs once, and each distinct id gets one embedding."""

from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import scoring
from tfrs_logq._core.batch import Batch, Candidates, OwnNegatives
from tfrs_logq._frameworks import Array, context, replicas, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids, numbers
from tfrs_logq._inputs.check_items import CheckedItems
from tfrs_logq._inputs.draw import Draws


class Embedder(NamedTuple):
    """The item tower, as this step needs it."""

    # It takes [U] ids, and a mask that is false for repeats and placeholders, or None.
    run: Callable[[Array, Array | None], Array]
    needs_rows: bool = False  # whether it must never get an empty batch
    num_rows: int | None = None  # of a table that takes the ids as row numbers


def embed(checks: Checks, given: CheckedItems, draws: Draws, embedder: Embedder) -> Batch:
    """The batch, with a row for each entry of `item_ids`, and not yet corrected."""
    wanted, is_usable, own_ids = draws.item_ids, draws.is_usable, given.negative_ids
    if own_ids is not None:
        wanted = _joined(wanted, own_ids)
        is_usable = None if is_usable is None else _joined(is_usable, draws.is_own_usable)
    table, rows = _table(checks, embedder, wanted, is_usable, given.padding_id)
    numbers.same_width(checks, "The output of `item_tower`", table, given.queries)
    dtype = check.working_dtype(given.queries, table)
    table, negatives, count = xp.cast(table, dtype), None, xp.size(draws.item_ids)
    if own_ids is not None:
        negatives = _own_negatives(given, draws, table, xp.reshape_like(rows[count:], own_ids))
        rows = rows[:count]
    is_asked = given.has_real_row if given.has_several else given.is_real
    queries = numbers.cleaned(given.queries, is_asked)
    log_q = numbers.log_q(xp.full([count], 1, dtype), draws.is_drawn, dtype)
    is_dropped = None if draws.is_usable is None else ~draws.is_usable
    batch = Batch(
        queries=scoring.tempered(xp.cast(queries, dtype), given.temperature),
        candidates=Candidates(table, log_q, ids.keys(draws.item_ids), is_dropped, rows),
        weights=xp.cast(numbers.cleaned(given.weights, given.is_real), dtype),
        is_real=given.is_real,
        negatives=negatives,
        excluded=given.excluded,
    )
    if not given.has_several:
        return batch._replace(list_of_row=given.owners)
    query_keys = given.owners * replicas.count() + replicas.index()
    return batch._replace(query_keys=query_keys, query_of_row=given.owners)


def _own_negatives(given: CheckedItems, draws: Draws, table: Array, rows: Array) -> OwnNegatives:
    """`rows` is [B, K]: where each of `negative_ids` is in `table`."""
    is_usable, keys = draws.is_own_usable, ids.keys(given.negative_ids)
    if not given.has_several:
        # Each position of a sequence is a query of its own.
        rows, is_usable, keys = (xp.take(x, given.owners) for x in (rows, is_usable, keys))
    dtype = xp.dtype(table)
    log_q = numbers.log_q(xp.full([], 1, dtype), is_usable, dtype)
    return OwnNegatives(xp.lookup(table, rows), log_q, keys)


def _joined(shared: Array, own: Array) -> Array:
    return xp.concat([shared, xp.reshape(own, [xp.size(own) * xp.size(own, 1)])], 0)


def _table(
    checks: Checks, embedder: Embedder, item_ids: Array, is_usable: Array, padding_id: object
) -> tuple[Array, Array]:
    """A table, and each id's row of it. Padding never reaches the tower, and its row is zeros."""
    if embedder.num_rows is not None and not ids.is_text(item_ids):
        _require_row_numbers(checks, item_ids, is_usable, embedder.num_rows)
    item_ids = checks.after(item_ids)
    placeholder = None if is_usable is None else _placeholder(item_ids, padding_id)
    if context.shapes_are_fixed():
        chosen, rows, is_counted = _every_slot(item_ids, is_usable, placeholder)
    else:
        chosen, rows, is_counted = _distinct(item_ids, is_usable, placeholder, embedder.needs_rows)
    name = "item_tower(ids)"
    table = check.floating(name, embedder.run(chosen, is_counted))
    table = check.ranked(name, table, (2,), "[U, D] for [U] ids")
    checks.same_size(name, xp.size(table), "ids", xp.size(chosen))
    table = numbers.cleaned(checks.after(table), is_counted)
    if is_usable is None:
        return table, rows
    return xp.pad(table, xp.size(chosen) + 1), xp.where(is_usable, rows, xp.size(chosen))


def _require_row_numbers(checks: Checks, item_ids: Array, is_usable: Array, count: int) -> None:
    """An `Embedding` wraps a negative number round, and may clip one that is too large."""
    rows = ids.keys(item_ids) if is_usable is None else xp.where(is_usable, ids.keys(item_ids), 0)
    checks.require(
        xp.all((rows >= 0) & (rows < count)),
        f"`item_tower` starts with a table of {count} rows, so the item ids must be from 0 to "
        f"{count - 1}, got ids from {{}} to {{}}. If one of these is padding, give it as "
        "`padding_id`.",
        lambda: -xp.max(-rows),  # TensorFlow has no GPU kernel for the minimum of int64.
        lambda: xp.max(rows),
    )


def _placeholder(item_ids: Array, padding_id: object) -> Array:
    """[1]: an id to give the tower if the whole batch is padding. Its embedding is never read."""
    if not isinstance(padding_id, int):
        return item_ids[:1]
    neighbour = padding_id + 1 if padding_id <= 0 else padding_id - 1
    return xp.full([1], neighbour, xp.dtype(item_ids))


def _distinct(
    item_ids: Array, is_usable: Array | None, placeholder: Array, needs_rows: bool
) -> tuple[Array, Array, Array | None]:
    if is_usable is None:
        return *framework.unique(item_ids), None
    kept = framework.positions(is_usable)
    distinct, rows = framework.unique(xp.take(item_ids, kept))
    rows = xp.segment_sum(rows, kept, xp.size(item_ids))
    if not needs_rows:
        return distinct, rows, None
    chosen = xp.concat([distinct, placeholder], 0)[: xp.maximum(xp.size(distinct), 1)]
    return chosen, rows, xp.arange(xp.size(chosen)) < xp.size(distinct)


def _every_slot(
    item_ids: Array, is_usable: Array | None, placeholder: Array
) -> tuple[Array, Array, Array]:
    """For fixed shapes: the tower gets every id, and only the first copy of each is counted."""
    codes, positions = xp.codes(ids.keys(item_ids)), xp.arange(xp.size(item_ids))
    usable_codes = codes if is_usable is None else xp.where(is_usable, codes, -1)
    first = xp.take(xp.segment_min(positions, usable_codes, xp.size(codes)), codes)
    is_counted = xp.equal(first, positions)
    if is_usable is None:
        return item_ids, first, is_counted
    is_first = is_counted & xp.equal(xp.cumsum(xp.cast(is_counted, "int32")), 1)
    first_real_id = xp.sum(xp.where(is_first, item_ids, 0))
    filler = xp.where(xp.any(is_usable), first_real_id, placeholder)
    return xp.where(is_usable, item_ids, filler), first, is_counted
