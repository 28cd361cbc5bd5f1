"""Exact top-k search over tiles of the score matrix."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfrs_logq.evaluation._shards import Shard, shards

EMPTY = -1
# Each tile reads all the candidates again, so smaller ones are slower. Larger ones gain little.
TILE_BYTES = 28 * 2**20
# Leaves a tile enough queries for an efficient matrix product, however large the catalogue.
TILE_CANDIDATES = 2**16
BLOCK_SIZE = 64
# Blocks pay for themselves only if most of them can be skipped.
BLOCKS_PER_RESULT = 3
# A second tile keeps the cores busy during the first one's serial steps.
TILES_AT_ONCE = 2


class TopLists(NamedTuple):
    """Candidate rows and their scores, one list per query. An empty slot has `EMPTY` and -inf."""

    scores: NDArray
    candidates: NDArray

    @staticmethod
    def empty(shape: tuple[int, int], dtype: np.dtype) -> "TopLists":
        return TopLists(np.full(shape, -np.inf, dtype), np.full(shape, EMPTY))

    def followed_by(self, other: "TopLists") -> "TopLists":
        return TopLists(*(np.hstack(parts) for parts in zip(self, other, strict=True)))

    def best(self, k: int) -> "TopLists":
        """The first k of each list, by falling score and then by candidate row."""
        order = np.lexsort((self.candidates, -self.scores))[:, :k]
        return TopLists(*(np.take_along_axis(part, order, axis=1) for part in self))


def search(
    queries: NDArray, candidates: NDArray, eligible: NDArray, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """Finds each query's best k `eligible` candidates, other than the `withheld` pairs.

    `withheld` is sorted by query. Returns the lists, ordered as by `TopLists.best` and no longer
    than the catalogue, and the score of each withheld pair. Those come from the same matrix product
    as the lists: a second product would round differently and break ties. Scores that are not
    finite, and those of candidates that are not eligible, become -inf.
    """
    k = min(k, len(candidates))
    lists = None
    withheld_scores = np.full(len(withheld), -np.inf, queries.dtype)
    for shard in shards(candidates, eligible, TILE_CANDIDATES):
        if len(shard.rows) == len(candidates):
            return _search_shard(queries, shard, withheld, k)
        column_of = np.full(len(candidates), EMPTY)
        column_of[shard.rows] = np.arange(len(shard.rows))
        columns = column_of[withheld[:, 1]]
        in_shard = columns != EMPTY
        pairs = np.column_stack([withheld[:, 0][in_shard], columns[in_shard]])
        found, withheld_scores[in_shard] = _search_shard(queries, shard, pairs, k)
        lists = found if lists is None else lists.followed_by(found).best(k)
    assert lists is not None
    return lists, withheld_scores


def _search_shard(
    queries: NDArray, shard: Shard, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """`withheld` holds pairs of (query row, position in the shard)."""
    num_rows = len(shard.rows)
    depth = min(k, num_rows)
    num_columns = _padded_size(num_rows)
    vectors = _as_columns(shard.vectors)
    vector_of = np.empty(0, int)
    if shard.vector_of is not None:
        padding = (0, num_columns - num_rows)
        vector_of = np.pad(shard.vector_of, padding, constant_values=len(shard.vectors))
    sizes = depth, _block_size(num_columns, depth)
    constants = [vectors, *(tf.constant(value, tf.int32) for value in (vector_of, *sizes))]
    search_tile = _traced_search_tile(
        queries.dtype.name, _scores_are_finite(queries, shard.vectors)
    )
    lists = TopLists.empty((len(queries), k), queries.dtype)
    row_of = np.pad(shard.rows, (0, num_columns - num_rows))

    def search_from(start: int, pairs: NDArray) -> NDArray:
        positions = ((pairs[:, 0] - start) * num_columns + pairs[:, 1]).astype(np.int32)
        tile = slice(start, start + tile_queries)
        results = search_tile(tf.constant(queries[tile]), tf.constant(positions), *constants)
        scores, columns, withheld_scores = map(np.asarray, results)
        lists.scores[tile, :depth] = scores
        lists.candidates[tile, :depth] = np.where(scores == -np.inf, EMPTY, row_of[columns])
        return withheld_scores

    tile_queries = max(1, TILE_BYTES // (num_columns * queries.itemsize))
    tile_queries = min(tile_queries, -(-len(queries) // TILES_AT_ONCE))
    starts = np.arange(0, len(queries), tile_queries)
    withheld_by_tile = np.split(withheld, np.searchsorted(withheld[:, 0], starts[1:]))
    with ThreadPoolExecutor(TILES_AT_ONCE) as pool:
        return lists, np.concatenate(list(pool.map(search_from, starts, withheld_by_tile)))


def _padded_size(size: int) -> int:
    """Whole blocks, with at least one column of padding."""
    return (size // BLOCK_SIZE + 1) * BLOCK_SIZE


def _as_columns(vectors: NDArray) -> tf.Tensor:
    """Returns [width + 1, a multiple of BLOCK_SIZE]: the product is faster on the transpose.

    The extra dimension meets a 1 in each query, and scores the last block's padding -inf.
    """
    padded = np.pad(vectors, [(0, _padded_size(len(vectors)) - len(vectors)), (0, 1)])
    padded[len(vectors) :, -1] = -np.inf
    return tf.transpose(padded)


def _block_size(num_columns: int, k: int) -> int:
    """A divisor of `BLOCK_SIZE`. It is 1 where k is too large for blocks to help."""
    for size in (BLOCK_SIZE, math.gcd(BLOCK_SIZE, 16)):
        if num_columns >= BLOCKS_PER_RESULT * k * size:
            return size
    return 1


def _scores_are_finite(queries: NDArray, candidates: NDArray) -> bool:
    """True if a bound proves it, which saves a pass over every tile. NaN fails the comparison."""
    largest = [float(np.maximum(side.max(), -side.min())) for side in (queries, candidates)]
    bound = math.prod(largest) * queries.shape[1]
    return bound < float(np.finfo(queries.dtype).max) / 2


@functools.cache
def _traced_search_tile(dtype: str, known_finite: bool) -> Callable:
    """All sizes are dynamic, so new data never retraces."""
    function = tf.function(
        lambda *tensors: _search_tile(*tensors, known_finite=known_finite), autograph=False
    )
    return function.get_concrete_function(
        tf.TensorSpec([None, None], dtype),
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec([None, None], dtype),
        tf.TensorSpec([None], tf.int32),
        tf.TensorSpec([], tf.int32),
        tf.TensorSpec([], tf.int32),
    )


def _search_tile(
    queries: tf.Tensor,
    withheld_positions: tf.Tensor,
    vectors: tf.Tensor,
    vector_of: tf.Tensor,
    k: tf.Tensor,
    block_size: tf.Tensor,
    *,
    known_finite: bool,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """An empty `vector_of` means that each column of `vectors` is one candidate."""
    queries = tf.pad(queries, [[0, 0], [0, 1]], constant_values=1)
    scores = tf.cond(
        tf.size(vector_of) > 0,
        # Gathering rows and transposing is faster than gathering columns.
        lambda: tf.transpose(tf.gather(tf.transpose(queries @ vectors), vector_of)),
        lambda: queries @ vectors,
    )
    shape, scores = tf.shape(scores), tf.reshape(scores, [-1])
    empty = tf.constant(-np.inf, scores.dtype)
    if not known_finite:
        scores = tf.where(tf.math.is_finite(scores), scores, empty)
    withheld_scores = tf.gather(scores, withheld_positions)
    # `tensor_scatter_nd_update` would copy the tile. Deriving the new values from the old ones
    # makes the write wait for the read.
    scores = tf.raw_ops.InplaceUpdate(
        x=scores, i=withheld_positions, v=tf.minimum(withheld_scores, empty)
    )
    best = tf.cond(
        block_size > 1,
        lambda: _top_k(tf.reshape(scores, [shape[0], -1, block_size]), k),
        lambda: tuple(tf.math.top_k(tf.reshape(scores, shape), k)),
    )
    return *best, withheld_scores


def _top_k(blocks: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k` of rows split into blocks, reading only the k blocks with the best maxima.

    A score in any other block has k maxima ahead of it. That holds under ties too, because blocks
    are contiguous and `top_k` prefers the lower index.
    """
    num_rows, _, block_size = tf.unstack(tf.shape(blocks))
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices
    best_blocks = tf.sort(best_blocks)
    shortlist = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [num_rows, -1])
    scores, positions = tf.math.top_k(shortlist, k)
    block = tf.gather(best_blocks, positions // block_size, batch_dims=1)
    return scores, block * block_size + positions % block_size
