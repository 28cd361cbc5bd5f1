"""The step before the kernel's loop, which removes padding and merges duplicate columns.

Columns are copies only if their embeddings, q and ids are all equal, and each copy gets its own
share of the gradient. So packing changes no result, even where dropout makes equal ids differ.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq._core import logspace, selection
from tfrs_logq._core.kernel import blocks
from tfrs_logq._core.kernel.records import Derivative, Plan, Problem, Solution, Sums
from tfrs_logq._core.kernel.tiling import Grid, TileColumns, TileRows, Tiles, ceil_divide
from tfrs_logq._frameworks import Array, Size, map_arrays, xp

# Hash buckets per column. If different columns collide in a bucket, only the copies of the first
# are merged. The others are scored separately, which costs time but changes no result.
_BUCKETS_PER_COLUMN = 16
_FEWEST_BUCKETS = 1021


class Packing(NamedTuple):
    """The slot that each row or column moves to. If `slot` is None, nothing moves."""

    count: Size
    slot: Array | None = None  # -1 for one that is left out
    is_first: Array | None = None  # true for the first of the copies that share a slot

    def mover(self, room: Size) -> Callable[[Array], Array]:
        """A function that moves entries to their slots. Unused slots get arbitrary finite ones."""
        if self.slot is None:
            return lambda x: xp.pad(x, room)
        slot = self.slot if self.is_first is None else xp.where(self.is_first, self.slot, -1)
        source = xp.segment_sum(xp.arange(xp.size(slot)), slot, room)
        return lambda x: xp.take(x, source)

    def unpacked(self, x: Array, count: Size) -> Array:
        """Undoes `mover` for `count` entries. One that was left out gets some finite value."""
        if self.slot is None:
            return xp.first(x, count)
        return xp.take(x, xp.maximum(self.slot, 0))


def _sizes(x: Array, start: int) -> list[Size]:
    return [xp.size(x, axis) for axis in range(start, xp.rank(x))]


def _in_parts(x: Array, count: Size, length: Size) -> Array:
    return xp.reshape(x, [count, length, *_sizes(x, 1)])


def _in_order(is_kept: Array) -> Packing:
    ones = xp.cast(is_kept, "int32")
    return Packing(xp.sum(ones), xp.where(is_kept, xp.cumsum(ones) - 1, -1))


def of_rows(problem: Problem) -> Packing:
    if problem.is_wanted is None:
        return Packing(xp.size(problem.queries))
    if problem.selection.rows.mask is None:
        return _in_order(problem.is_wanted)
    # Moving a mask's rows would cost more than it saves.
    return Packing(xp.size(problem.queries) * xp.cast(xp.any(problem.is_wanted), "int32"))


def of_columns(problem: Problem, plan: Plan) -> Packing:
    count = xp.size(problem.columns)
    if problem.selection.rows.mask is not None:
        return Packing(count)
    is_live = logspace.is_kept(problem.bias)
    if not plan.merges:
        return _in_order(is_live)
    attributes = problem.selection.columns._replace(position=None)
    traits = [attribute for attribute in attributes if attribute is not None]
    checksum = xp.checksum(problem.columns)
    for trait in traits:
        checksum = checksum * 1_000_003 + xp.checksum(trait)
    positions, num_buckets = xp.arange(count), _BUCKETS_PER_COLUMN * count + _FEWEST_BUCKETS
    bucket = checksum % num_buckets
    first = xp.take(xp.segment_min(positions, bucket, num_buckets), bucket)
    is_copy = xp.all(xp.equal(problem.columns, xp.take(problem.columns, first)), 1)
    for trait in traits:
        is_copy = is_copy & xp.equal(trait, xp.take(trait, first))
    first = xp.where(is_copy, first, positions)
    is_first = is_live & xp.equal(first, positions)
    distinct = _in_order(is_first)
    return Packing(distinct.count, xp.take(distinct.slot, first), is_first)


class Packed(NamedTuple):
    tiles: Tiles
    rows: Packing
    columns: Packing
    copies: Array | None  # how many columns were merged into each slot


def pack(
    problem: Problem, derivative: Derivative | None, rows: Packing, columns: Packing, grid: Grid
) -> Packed:
    num_tiles, height, num_blocks, width = grid
    row_attributes, attributes, lists = problem.selection
    room, copies = num_blocks * width, None
    move = columns.mover(room)
    attributes = map_arrays(move, attributes._replace(bias=None, position=None))
    if columns.slot is None:
        bias = xp.pad(problem.bias, room, -math.inf)
    else:
        ones = xp.full([xp.size(problem.bias)], 1, xp.dtype(problem.bias))
        copies = xp.segment_sum(ones, columns.slot, room)
        bias = move(problem.bias) + xp.log(copies)
    if row_attributes.own_column is not None:
        attributes = attributes._replace(position=xp.arange(room))
        if columns.slot is not None:
            own = xp.take(columns.slot, row_attributes.own_column)
            row_attributes = row_attributes._replace(own_column=own)
        if columns.is_first is not None:
            # When hits are kept, a row drops its own column but keeps that column's copies.
            own_bias = xp.log1p(-1 / xp.maximum(xp.take(copies, xp.maximum(own, 0)), 1))
            row_attributes = row_attributes._replace(own_bias=own_bias)
    attributes, codes = selection.renumbered(attributes._replace(bias=bias), lists)
    if row_attributes.mask is not None:
        mask = xp.pad(row_attributes.mask, room, False, 1)
        mask = xp.reshape(mask, [xp.size(mask), num_blocks, width])
        row_attributes = row_attributes._replace(mask=mask)
    move_row = rows.mover(num_tiles * height)
    per_row = map_arrays(move_row, TileRows(problem.queries, row_attributes, derivative))
    if per_row.derivative is not None and rows.slot is not None:
        weight = xp.where(xp.arange(num_tiles * height) < rows.count, per_row.derivative.weight, 0)
        per_row = per_row._replace(derivative=per_row.derivative._replace(weight=weight))
    per_column = TileColumns(move(problem.columns), attributes)
    tiles = Tiles(
        map_arrays(lambda x: _in_parts(x, num_tiles, height), per_row),
        map_arrays(lambda x: _in_parts(x, num_blocks, width), per_column),
        codes,
        problem.num_hardest,
        xp.cast(ceil_divide(rows.count, height), "int32"),
        xp.cast(ceil_divide(columns.count, width), "int32"),
    )
    return Packed(tiles, rows, columns, copies)


def unpack(
    problem: Problem, derivative: Derivative | None, packed: Packed, found: Solution
) -> Solution:
    """`found` has sums of [tiles, height, ...], and a `by_column` for each slot."""
    _, rows, columns, copies = packed

    def per_row(x: Array) -> Array:
        flat = xp.reshape(x, [xp.size(x) * xp.size(x, 1), *_sizes(x, 2)])
        return rows.unpacked(flat, xp.size(problem.queries))

    sums = map_arrays(per_row, found.sums)
    if problem.is_wanted is not None:
        sums = sums._replace(log_sum=logspace.only(problem.is_wanted, sums.log_sum))
    if derivative is None:
        return Solution(sums)
    by_slot, num_columns = found.by_column, xp.size(problem.columns)
    if columns.slot is None:
        return Solution(sums, columns.unpacked(by_slot, num_columns))
    own, surplus = problem.selection.rows.own_column, None
    if sums.own_weight is not None:
        own_slot = xp.maximum(xp.take(columns.slot, own), 0)
        surplus = _for_each_other_copy(problem, derivative, sums, xp.take(copies, own_slot))
        by_slot = xp.add_at(by_slot, own_slot, surplus)
    has_slot = xp.cast(columns.slot >= 0, xp.dtype(copies))
    share = xp.divide_or_zero(has_slot, columns.unpacked(copies, num_columns))
    by_column = columns.unpacked(by_slot, num_columns) * xp.expand_dims(share, 1)
    if surplus is not None:
        by_column = xp.add_at(by_column, own, -surplus)
    return Solution(sums._replace(own_weight=None), by_column)


def _for_each_other_copy(
    problem: Problem, derivative: Derivative, sums: Sums, copies: Array
) -> Array:
    """[B, D + 1]: a row's gradient for each copy of its own column, which itself gets none."""
    is_live = logspace.is_kept(xp.take(problem.bias, problem.selection.rows.own_column))
    scale = xp.divide_or_zero(xp.where(is_live, derivative.at(sums.log_sum), 0), copies - 1)
    parts = xp.expand_dims(sums.own_weight, -1) * blocks.with_ones(problem.queries)
    return xp.expand_dims(scale, 1) * (parts if xp.rank(parts) == 2 else xp.sum(parts, 1))
