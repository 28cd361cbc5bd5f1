"""Runs the item tower once, and reads one embedding for each distinct id."""

from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import common, ids


class Tower(NamedTuple):
    # It is also told whether any id is real, if that is in doubt.
    embed: Callable[[Array, Array | None], Array]
    needs_rows: bool
    padding_id: int | str | None

    def stand_in(self, item_ids: Array) -> Array:
        """[1]: an id for a batch of nothing but padding. Its embedding is never read."""
        padding_id = self.padding_id
        if padding_id is None or isinstance(padding_id, str):
            return item_ids[:1]
        return xp.full([1], padding_id + (1 if padding_id <= 0 else -1), xp.dtype(item_ids))


def embedded(
    checks: Checks, tower: Tower, item_ids: Array, is_usable: Array | None, queries: Array
) -> tuple[Array, Array]:
    """A table, and each id's row of it. Padding never reaches the tower, and its row is zeros."""
    choose = _every_slot if context.shapes_are_fixed() else _distinct
    given, rows, is_read = choose(tower, item_ids, is_usable)
    name = "item_tower(ids)"
    table = tower.embed(given, None if is_usable is None else xp.any(is_usable))
    table = check.ranked(name, check.floating(name, table), (2,), "[U, D] for [U] ids")
    checks.same_size(name, xp.size(table), "ids", xp.size(given))
    common.same_width(checks, "The output of `item_tower`", table, queries)
    table = common.cleaned(checks.after(table), is_read)
    if is_usable is None:
        return table, rows
    return xp.pad(table, xp.size(given) + 1), xp.where(is_usable, rows, xp.size(given))


def _distinct(tower: Tower, item_ids: Array, is_usable: Array | None) -> tuple[Array, Array, None]:
    if is_usable is None:
        return *framework.unique(item_ids), None
    kept = framework.positions(is_usable)
    distinct, rows = framework.unique(xp.take(item_ids, kept))
    if tower.needs_rows:
        count = xp.maximum(xp.size(distinct), 1)
        distinct = xp.concat([distinct, tower.stand_in(item_ids)], 0)[:count]
    return distinct, xp.segment_sum(rows, kept, xp.size(item_ids)), None


def _every_slot(
    tower: Tower, item_ids: Array, is_usable: Array | None
) -> tuple[Array, Array, Array]:
    """The number of ids cannot depend on the data, so all go in, and each id's first is read."""
    codes, positions = xp.codes(ids.keys(item_ids)), xp.arange(xp.size(item_ids))
    usable_codes = codes if is_usable is None else xp.where(is_usable, codes, -1)
    first = xp.take(xp.segment_min(positions, usable_codes, xp.size(codes)), codes)
    is_read = xp.equal(first, positions)
    if is_usable is None:
        return item_ids, first, is_read
    is_first = is_read & xp.equal(xp.cumsum(xp.cast(is_read, "int32")), 1)
    real = xp.sum(xp.where(is_first, item_ids, 0))
    stand_in = xp.where(xp.any(is_usable), real, tower.stand_in(item_ids))
    return xp.where(is_usable, item_ids, stand_in), first, is_read
