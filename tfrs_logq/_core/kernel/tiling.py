"""How the scores are cut up: into tiles of rows, and each tile into blocks of columns."""

from typing import NamedTuple

import numpy as np

from tfrs_logq._core import scoring
from tfrs_logq._core.kernel.records import Derivative, Plan, Problem
from tfrs_logq._core.selection import ColumnAttributes, RowAttributes
from tfrs_logq._frameworks import Array, Size, xp
from tfrs_logq._frameworks.common.launch import TileSizes


class Grid(NamedTuple):
    num_tiles: Size
    height: Size
    num_blocks: Size
    width: Size


class TileRows(NamedTuple):
    queries: Array
    attributes: RowAttributes
    derivative: Derivative | None


class TileColumns(NamedTuple):
    embeddings: Array
    attributes: ColumnAttributes


class Tiles(NamedTuple):
    """A problem on a grid. Only the tiles and blocks that hold something are run."""

    rows: TileRows  # each [tiles, height, ...]; a mask is [tiles, height, blocks, width]
    columns: TileColumns  # each [blocks, width, ...]
    lists: Array | None
    num_hardest: Array | None
    num_tiles: Array
    num_blocks: Array


def is_small(problem: Problem, sizes: TileSizes) -> Array:
    rows = xp.size(problem.queries) * scoring.num_heads(problem.queries)
    return rows <= sizes.small_scores // xp.maximum(xp.size(problem.columns), 1)


def grid(problem: Problem, rows: Size, columns: Size, plan: Plan, sizes: TileSizes) -> Grid:
    """Chooses a grid that holds this many `rows` and `columns` with little padding."""
    rows, columns = xp.maximum(rows, 1), xp.maximum(columns, 1)
    heads = scoring.num_heads(problem.queries)
    row_size = columns * heads
    if plan.hardest_slots is not None:
        chosen = 2 * xp.minimum(plan.hardest_slots, columns) * (xp.size(problem.columns, 1) + heads)
        row_size = xp.maximum(row_size, chosen)
    affordable = sizes.tile_bytes // np.dtype(xp.dtype(problem.columns)).itemsize // row_size
    height = xp.minimum(xp.maximum(affordable, sizes.min_rows), sizes.max_rows)
    height = xp.minimum(height, ceil_divide(rows, sizes.min_tiles))
    num_tiles, height = _cut(rows, height, sizes.alignment)
    width = xp.maximum(sizes.block_scores // height // heads, 1) if plan.in_blocks else columns
    num_blocks, width = _cut(columns, width, sizes.alignment)
    # Long rows that lie a multiple of 4 KiB apart compete for the same cache sets. So a width of
    # 2,048, 3,072 and so on grows a little. It may be symbolic, which rules out an `if`.
    remainder = xp.maximum(width, 2047) % 1024
    extra_width = (1 - xp.minimum(remainder, 1)) * sizes.alignment
    return Grid(num_tiles, height, num_blocks, width + extra_width)


def _cut(total: Size, most: Size, alignment: int) -> tuple[Size, Size]:
    """The number and the size of equal parts."""
    count = ceil_divide(total, most)
    return count, ceil_divide(total, count * alignment) * alignment


def ceil_divide(a: Size, b: Size) -> Size:
    return (a + (b - 1)) // b
