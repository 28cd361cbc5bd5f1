"""Runs the item tower once, and reads one embedding for each distinct id."""

from collections.abc import Callable

from tfrs_logq import _backend as xp
from tfrs_logq import _checks as check
from tfrs_logq._backend import Array
from tfrs_logq._checks import Checks
from tfrs_logq._inputs import common, ids
from tfrs_logq._runtime import context
from tfrs_logq._runtime import ids as framework


def embedded(
    checks: Checks,
    tower: Callable[[Array], Array],
    item_ids: Array,
    is_usable: Array | None,
    queries: Array,
) -> tuple[Array, Array]:
    """A table, and each id's row of it. Padding never reaches the tower, and its row is zeros."""
    choose = _every_slot if context.shapes_are_fixed() else _distinct
    given, rows, is_read = choose(item_ids, is_usable)
    name = "item_tower(ids)"
    table = check.ranked(name, check.floating(name, tower(given)), (2,), "[U, D] for [U] ids")
    checks.same_size(name, xp.size(table), "ids", xp.size(given))
    common.same_width(checks, "The output of `item_tower`", table, queries)
    table = common.cleaned(checks.after(table), is_read)
    if is_usable is None:
        return table, rows
    return xp.pad(table, xp.size(given) + 1), xp.where(is_usable, rows, xp.size(given))


def _distinct(item_ids: Array, is_usable: Array | None) -> tuple[Array, Array, None]:
    if is_usable is None:
        return *framework.unique(item_ids), None
    kept = framework.positions(is_usable)
    distinct, rows = framework.unique(xp.take(item_ids, kept))
    return distinct, xp.segment_sum(rows, kept, xp.size(item_ids)), None


def _every_slot(item_ids: Array, is_usable: Array | None) -> tuple[Array, Array, Array]:
    """The number of ids cannot depend on the data, so all go in, and each id's first is read."""
    codes, positions = xp.codes(ids.keys(item_ids)), xp.arange(xp.size(item_ids))
    first = xp.take(xp.segment_min(positions, codes, xp.size(codes)), codes)
    is_read = xp.equal(first, positions)
    if is_usable is None:
        return item_ids, first, is_read
    is_read = is_read & is_usable
    is_stand_in = is_read & xp.equal(xp.cumsum(xp.cast(is_read, "int32")), 1)
    # In a batch of nothing but padding, the id after it stands in.
    stand_in = xp.where(
        xp.any(is_usable), xp.sum(xp.where(is_stand_in, item_ids, 0)), xp.max(item_ids) + 1
    )
    return xp.where(is_usable, item_ids, stand_in), first, is_read
