"""Exact top-k search by dot product in the framework, for `layers.TopK`."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq._frameworks import Array, Size, map_arrays, xp

EMPTY = -1
# Each tile reads all the candidates again, so smaller ones are slower. Larger ones gain little.
TILE_BYTES = 28 * 2**20
# With fewer queries, memory bandwidth limits the product. Such a tile takes as much memory as
# candidate vectors of this width.
MIN_TILE_QUERIES = 32
BLOCK_SIZE = 64
# Blocks pay for themselves only if most of them can be skipped.
BLOCKS_PER_RESULT = 3


class CandidateMatrix(NamedTuple):
    """C columns: the candidates in order, then any padding."""

    vectors: Array  # [C, D], or the distinct ones with `vector_of`
    bias: Array  # [C]; -inf for a column that is never returned
    # How a product rounds depends on a vector's position, so equal vectors share one score to tie.
    vector_of: Array | None  # [C]


class Found(NamedTuple):
    """Best first; the earlier column wins a tie. Where a score is -inf, the column is arbitrary."""

    scores: Array  # [B, k]
    columns: Array  # [B, k]


def padded_size(size: int) -> int:
    """Rounds `size` up to whole blocks, which leave at least one column of padding."""
    return (size // BLOCK_SIZE + 1) * BLOCK_SIZE


def _block_size(num_columns: int, k: int) -> int:
    """A divisor of `BLOCK_SIZE`. It is 1 where k is too large for blocks to help."""
    for size in (BLOCK_SIZE, BLOCK_SIZE // 4):
        if num_columns >= BLOCKS_PER_RESULT * k * size:
            return size
    return 1


def max_tile_queries(num_columns: int, itemsize: int) -> int:
    wanted = max(MIN_TILE_QUERIES, TILE_BYTES // (num_columns * itemsize))
    return min(wanted, (2**31 - 1) // num_columns)  # Positions in a tile are int32.


def _search_tile(
    queries: Array, index: CandidateMatrix, excluded: Array | None, allowed: Array | None, k: int
) -> Found:
    """`search` for as many queries as one [B, C] tile of scores holds."""
    num_columns = xp.size(index.bias)
    scores = xp.matmul(queries, index.vectors, transpose_b=True, exact=True)
    if index.vector_of is not None:
        # Gathering rows and transposing is faster than gathering columns.
        scores = xp.transpose(xp.take(xp.transpose(scores), index.vector_of))
    # On a matrix, TensorFlow would fuse the sum into a product that takes twice as long.
    of_rank_3 = scores[None]
    of_rank_3 += index.bias
    scores = of_rank_3[0]
    if allowed is not None:
        scores = xp.where(xp.pad(allowed, num_columns, False, 1), scores, -math.inf)
    if excluded is not None:
        positions = _flat_positions(excluded, num_columns)
        penalties = xp.full([xp.size(positions)], -math.inf, xp.dtype(scores))
        scores = xp.reshape_like(xp.add_at(xp.reshape(scores, [-1]), positions, penalties), scores)
    size = _block_size(num_columns, k)
    best, columns = xp.top_k(scores, k) if size == 1 else _top_k_by_blocks(scores, k, size)
    return Found(best, xp.cast(columns, "int32"))


def _top_k_by_blocks(scores: Array, k: int, block_size: int) -> tuple[Array, Array]:
    """`top_k`, reading only each row's k blocks with the best maxima.

    A score in any other block has k maxima ahead of it. That holds under ties too, because blocks
    are contiguous and `top_k` prefers the lower index.
    """
    num_blocks = xp.size(scores, 1) // block_size
    blocks = xp.reshape(scores, [-1, block_size])
    maxima = xp.reshape(xp.max(blocks, 1), [-1, num_blocks])
    best_blocks = xp.sort(xp.top_k(maxima, k)[1])
    shortlist = xp.take(blocks, _flat_positions(best_blocks, num_blocks))
    best, places = xp.top_k(xp.reshape(shortlist, [-1, k * block_size]), k)
    block = xp.take_per_row(best_blocks, places // block_size)
    return best, block * block_size + places % block_size


def _flat_positions(columns: Array, row_length: Size) -> Array:
    """The positions of each row's `columns` in the flattened matrix."""
    starts = xp.arange(xp.size(columns)) * row_length
    return xp.reshape(xp.expand_dims(starts, 1) + columns, [-1])


def search(
    queries: Array, index: CandidateMatrix, excluded: Array, allowed: Array, k: int, tiled: bool
) -> Found:
    """The best k columns for each of B queries, whose scores must be finite.

    `excluded` is [B, L] columns, and `allowed` is [B, N] booleans for the N candidates. The queries
    are searched a tile at a time, unless `tiled` is false because B is only a symbol.
    """
    num_queries, num_columns = xp.size(queries), xp.size(index.bias)
    dtype = xp.dtype(queries)
    limit = max_tile_queries(num_columns, 8 if dtype == "float64" else 4)

    def search_rows(pick: Callable[[Array], Array]) -> Found:
        picked, excluded_now, allowed_now = map_arrays(pick, (queries, excluded, allowed))
        return _search_tile(picked, index, excluded_now, allowed_now, k)

    def in_tiles() -> Found:
        num_tiles = xp.maximum((num_queries + limit - 1) // limit, 1)
        tile_size = (num_queries + num_tiles - 1) // num_tiles

        def step(number: Array, lists: Found) -> Found:
            rows = xp.minimum(number * tile_size + xp.arange(tile_size), num_queries - 1)
            found = search_rows(lambda per_query: xp.take(per_query, rows))
            return map_arrays(lambda whole, part: xp.put(whole, number, part), lists, found)

        def joined(tiles: Array) -> Array:
            return xp.first(xp.reshape(tiles, [num_tiles * tile_size, k]), num_queries)

        shape = [num_tiles, tile_size, k]
        start = Found(xp.full(shape, 0, dtype), xp.full(shape, 0, "int32"))
        return map_arrays(joined, xp.loop(step, start, num_tiles))

    return xp.branch(tiled and num_queries > limit, in_tiles, lambda: search_rows(lambda x: x))
