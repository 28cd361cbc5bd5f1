"""Exact top-k search over tiles of the score matrix."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

# Each tile reads all the candidates again, so smaller ones are slower. Larger ones gain little.
TILE_BYTES = 28 * 2**20
# Leaves a tile enough queries for an efficient matrix product, however large the catalogue.
TILE_CANDIDATES = 2**16
BLOCK_SIZE = 64
# A second tile keeps the cores busy during the first one's serial steps.
TILES_AT_ONCE = 2


class TopLists(NamedTuple):
    """Candidate rows and their scores, one list per query. A score of -inf is an empty slot."""

    scores: NDArray
    candidates: NDArray

    def followed_by(self, other: "TopLists") -> "TopLists":
        return TopLists(*(np.hstack(parts) for parts in zip(self, other, strict=True)))

    def best(self, k: int) -> "TopLists":
        """The first k of each list, by falling score and then by candidate row."""
        order = np.lexsort((self.candidates, -self.scores))[:, :k]
        return TopLists(*(np.take_along_axis(part, order, axis=1) for part in self))


def search(
    queries: NDArray, candidates: NDArray, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """Finds each query's best k candidates, other than the `withheld` pairs.

    `withheld` is sorted by query. Returns the lists, ordered as by `TopLists.best`, and the score
    of each withheld pair. Those come from the same matrix product as the lists: a second product
    would round differently and break ties. Scores that are not finite become -inf.
    """
    lists = None
    withheld_scores = np.empty(len(withheld), queries.dtype)
    for start in range(0, len(candidates), TILE_CANDIDATES):
        shard = candidates[start : start + TILE_CANDIDATES]
        in_shard = (withheld[:, 1] >= start) & (withheld[:, 1] < start + len(shard))
        pairs = withheld.compress(in_shard, axis=0)
        pairs[:, 1] -= start
        found, withheld_scores[in_shard] = _search_shard(queries, shard, pairs, k)
        found = TopLists(found.scores, found.candidates + start)
        lists = found if lists is None else lists.followed_by(found).best(k)
    assert lists is not None
    return lists, withheld_scores


def _search_shard(
    queries: NDArray, candidates: NDArray, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    blocks, depth = tf.constant(_as_blocks(candidates)), tf.constant(min(k, len(candidates)))
    num_columns = blocks.shape[1] * BLOCK_SIZE
    tile_queries = max(1, TILE_BYTES // (num_columns * candidates.itemsize))
    search_tile = _traced_search_tile(queries.dtype.name, _scores_are_finite(queries, candidates))

    def search_from(start: int, pairs: NDArray) -> tuple[tf.Tensor, ...]:
        positions = ((pairs[:, 0] - start) * num_columns + pairs[:, 1]).astype(np.int32)
        tile = queries[start : start + tile_queries]
        return search_tile(tf.constant(tile), tf.constant(positions), blocks, depth)

    starts = np.arange(0, len(queries), tile_queries)
    withheld_by_tile = np.split(withheld, np.searchsorted(withheld[:, 0], starts[1:]))
    with ThreadPoolExecutor(TILES_AT_ONCE) as pool:
        results = list(pool.map(search_from, starts, withheld_by_tile))
    scores, columns, withheld_scores = map(np.concatenate, zip(*results, strict=True))
    return TopLists(scores, columns.astype(np.int64)), withheld_scores


def _as_blocks(candidates: NDArray) -> NDArray:
    """Returns [width + 1, blocks, BLOCK_SIZE]: the matrix product is faster on the transpose.

    The extra dimension meets a 1 in each query, and scores the last block's padding -inf.
    """
    padded = np.pad(candidates, [(0, -len(candidates) % BLOCK_SIZE), (0, 1)])
    padded[len(candidates) :, -1] = -np.inf
    return padded.T.reshape(padded.shape[1], -1, BLOCK_SIZE)


def _scores_are_finite(queries: NDArray, candidates: NDArray) -> bool:
    """True if a bound proves it, which saves a pass over every tile. NaN fails the comparison."""
    bound = float(np.abs(queries).max()) * float(np.abs(candidates).max()) * queries.shape[1]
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
        tf.TensorSpec([None, None, None], dtype),
        tf.TensorSpec([], tf.int32),
    )


def _search_tile(
    queries: tf.Tensor,
    withheld_positions: tf.Tensor,
    candidate_blocks: tf.Tensor,
    k: tf.Tensor,
    *,
    known_finite: bool,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    width, num_blocks, block_size = tf.unstack(tf.shape(candidate_blocks))
    queries = tf.pad(queries, [[0, 0], [0, 1]], constant_values=1)
    scores = tf.reshape(queries @ tf.reshape(candidate_blocks, [width, -1]), [-1])
    empty = tf.constant(-np.inf, scores.dtype)
    if not known_finite:
        scores = tf.where(tf.math.is_finite(scores), scores, empty)
    withheld_scores = tf.gather(scores, withheld_positions)
    # `tensor_scatter_nd_update` would copy the tile. Deriving the new values from the old ones
    # makes the write wait for the read.
    scores = tf.raw_ops.InplaceUpdate(
        x=scores, i=withheld_positions, v=tf.minimum(withheld_scores, empty)
    )
    return *_top_k(tf.reshape(scores, [-1, num_blocks, block_size]), k), withheld_scores


def _top_k(blocks: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k` of rows split into blocks, reading only the k blocks with the best maxima.

    A score in any other block has k maxima ahead of it. That holds under ties too, because blocks
    are contiguous and `top_k` prefers the lower index.
    """
    num_rows, num_blocks, block_size = tf.unstack(tf.shape(blocks))
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), tf.minimum(k, num_blocks)).indices
    best_blocks = tf.sort(best_blocks)
    shortlist = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [num_rows, -1])
    scores, positions = tf.math.top_k(shortlist, k)
    block = tf.gather(best_blocks, positions // block_size, batch_dims=1)
    return scores, block * block_size + positions % block_size
