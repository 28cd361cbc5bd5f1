"""Exact top-k search by dot product, for `evaluation` and `layers.TopK`."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from tfrs_logq._frameworks import Array, Size, map_arrays, xp

EMPTY = -1
# Each tile reads all the candidates again, so smaller ones are slower. Larger ones gain little.
TILE_BYTES = 28 * 2**20
# With fewer, the product waits for memory. Their scores take as much as vectors of this width.
MIN_TILE_QUERIES = 32
BLOCK_SIZE = 64
# Blocks pay for themselves only if most of them can be skipped.
BLOCKS_PER_RESULT = 3


class Catalogue(NamedTuple):
    """C columns: the candidates in order, then any padding."""

    vectors: Array  # [C, D], or the distinct ones with `vector_of`
    bias: Array | None  # [C]; -inf for a column that is never returned
    # How a product rounds depends on a vector's place in it, so copies must read one score.
    vector_of: Array | None = None  # [C]


class Found(NamedTuple):
    """Best first, and ties to the earlier column. Where a score is -inf, its column is any."""

    scores: Array  # [B, k]
    columns: Array  # [B, k]
    withheld_scores: Array | None = None


def padded_size(size: int) -> int:
    """Whole blocks, with at least one column of padding."""
    return (size // BLOCK_SIZE + 1) * BLOCK_SIZE


def block_size_for(num_columns: int, k: int) -> int:
    """A divisor of `BLOCK_SIZE`. It is 1 where k is too large for blocks to help."""
    for size in (BLOCK_SIZE, math.gcd(BLOCK_SIZE, 16)):
        if num_columns >= BLOCKS_PER_RESULT * k * size:
            return size
    return 1


def max_tile_queries(num_columns: int, itemsize: int) -> int:
    wanted = max(MIN_TILE_QUERIES, TILE_BYTES // (num_columns * itemsize))
    return min(wanted, (2**31 - 1) // num_columns)  # Positions in a tile are int32.


def search_tile(
    queries: Array,
    catalogue: Catalogue,
    withheld: Array | None,
    k: Size,
    *,
    block_size: int,
    known_finite: bool,
    allowed: Array | None = None,
    is_transposed: bool = False,
    in_place: bool = False,
    ops: ModuleType = xp,
) -> Found:
    """The best k of at most C columns for each of B queries, from one [B, C] tile of scores.

    Args:
        withheld: Positions in the flattened tile that are left out of the lists. Their scores come
            from the same product: a second one would round differently and break ties.
        known_finite: Saves the pass that turns scores of NaN and +inf into -inf.
        allowed: [B, C] booleans.
        is_transposed: The vectors are [D, C], which is faster for many queries and slower for one.
        in_place: For a graph that holds nothing but this tile.
        ops: The array functions. With a `block_size` of 1, NumPy's will do.
    """
    scores = ops.matmul(queries, catalogue.vectors, transpose_b=not is_transposed)
    if catalogue.vector_of is not None:
        # Gathering rows and transposing is faster than gathering columns.
        scores = xp.transpose(xp.take(xp.transpose(scores), catalogue.vector_of))
    if catalogue.bias is not None:
        # On a matrix, TensorFlow would fuse the sum into a product that takes twice as long.
        lifted = scores[None]
        lifted += catalogue.bias
        scores = lifted[0]
    if not known_finite:
        scores = ops.where(scores < math.inf, scores, -math.inf)
    if allowed is not None:
        scores = ops.where(allowed, scores, -math.inf)
    withheld_scores = None
    if withheld is not None:
        scores, withheld_scores = ops.erase(scores, withheld, in_place=in_place)
    best = ops.top_k(scores, k) if block_size == 1 else _top_k_by_blocks(scores, k, block_size)
    return Found(best[0], best[1], withheld_scores)


def _top_k_by_blocks(scores: Array, k: Size, block_size: int) -> tuple[Array, Array]:
    """`top_k`, reading only each row's k blocks with the best maxima.

    A score in any other block has k maxima ahead of it. That holds under ties too, because blocks
    are contiguous and `top_k` prefers the lower index.
    """
    num_blocks = xp.size(scores, 1) // block_size
    blocks = xp.reshape(scores, [-1, block_size])
    maxima = xp.reshape(xp.max(blocks, 1), [-1, num_blocks])
    best_blocks = xp.sort(xp.top_k(maxima, k)[1])
    shortlist = xp.take(blocks, flat_positions(best_blocks, num_blocks))
    best, places = xp.top_k(xp.reshape(shortlist, [-1, k * block_size]), k)
    block = xp.take_per_row(best_blocks, places // block_size)
    return best, block * block_size + places % block_size


def flat_positions(columns: Array, row_length: Size) -> Array:
    """Where each row's `columns` stand once the rows are joined."""
    starts = xp.arange(xp.size(columns)) * row_length
    return xp.reshape(xp.expand_dims(starts, 1) + columns, [-1])


def search(
    queries: Array,
    catalogue: Catalogue,
    excluded: Array | None,
    allowed: Array | None,
    k: int,
    *,
    tiled: bool,
) -> Found:
    """`search_tile` for any number of queries, whose scores are finite, in a padded catalogue.

    `excluded` is [B, L] columns, and `allowed` [B, N] booleans for the N candidates. Without
    `tiled` they are one tile, for a B that is a symbol and cannot be compared.
    """
    num_queries, num_columns = xp.size(queries), xp.size(catalogue.bias)
    dtype = xp.dtype(queries)
    limit = max_tile_queries(num_columns, 8 if dtype == "float64" else 4)

    def search_rows(pick: Callable[[Array], Array]) -> Found:
        found = search_tile(
            pick(queries),
            catalogue,
            None if excluded is None else flat_positions(pick(excluded), num_columns),
            k,
            block_size=block_size_for(num_columns, k),
            known_finite=True,
            allowed=None if allowed is None else xp.pad(pick(allowed), num_columns, False, 1),
        )
        return Found(found.scores, xp.cast(found.columns, "int32"))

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

    return xp.branch(
        tiled and num_queries > limit, in_tiles, lambda: search_rows(lambda whole: whole)
    )
