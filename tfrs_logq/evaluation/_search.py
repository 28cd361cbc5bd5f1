"""Feeds NumPy arrays to the search, tile by tile, and collects its lists."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._core import search as core
from tfrs_logq._core.search import EMPTY, Catalogue, Found
from tfrs_logq._frameworks import Array, context, map_arrays, xp
from tfrs_logq._frameworks import numpy as numpy_ops
from tfrs_logq.evaluation._catalogue import largest, padded, query_limit
from tfrs_logq.evaluation._inputs import Candidates
from tfrs_logq.evaluation._shards import Shard, shards

# Up to here, NumPy has answered before the candidates could be handed to the framework.
FEW_QUERIES = 16
# Up to here, a shortlist saves nothing.
FEW_CANDIDATES = 8192
# Leaves a tile enough queries for an efficient matrix product, however large the catalogue.
TILE_CANDIDATES = 2**16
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
    queries: NDArray, candidates: Candidates, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """Finds each query's best k eligible candidates, other than the `withheld` pairs.

    Returns the lists, ordered as by `TopLists.best` and no longer than the catalogue, and the score
    of each withheld pair, which are sorted by query. Scores that are not finite, and those of
    candidates that are not eligible, become -inf.
    """
    vectors, bias, eligible = candidates
    k = min(k, len(vectors))
    if len(queries) <= FEW_QUERIES:
        return _search_few(queries, candidates, withheld, k)
    bias = np.zeros(len(vectors), vectors.dtype) if bias is None else bias
    lists = None
    withheld_scores = np.full(len(withheld), -np.inf, queries.dtype)
    for shard in shards(vectors, eligible, TILE_CANDIDATES):
        if len(shard.rows) == len(vectors):
            return _search_shard(queries, shard, bias, withheld, k)
        column_of = np.full(len(vectors), EMPTY)
        column_of[shard.rows] = np.arange(len(shard.rows))
        columns = column_of[withheld[:, 1]]
        in_shard = columns != EMPTY
        pairs = np.column_stack([withheld[:, 0][in_shard], columns[in_shard]])
        found, withheld_scores[in_shard] = _search_shard(queries, shard, bias[shard.rows], pairs, k)
        lists = found if lists is None else lists.followed_by(found).best(k)
    assert lists is not None
    return lists, withheld_scores


@np.errstate(all="ignore")
def _search_few(
    queries: NDArray, candidates: Candidates, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """BLAS is quickest, but may round a vector's copies apart. So it only makes a shortlist."""
    vectors, bias, _ = candidates
    if len(vectors) > max(FEW_CANDIDATES, 4 * k):
        (scores, rows), _ = _search_in_numpy(queries, candidates, withheld, 2 * k, is_rough=True)
        sizes = abs(vectors[rows]) @ abs(queries)[..., None]
        size = sizes.max() + (0 if bias is None else abs(bias[rows]).max())
        rounding = 4 * vectors.shape[1] * np.finfo(vectors.dtype).eps * size
        if (scores[:, -1] < scores[:, k - 1] - rounding).all():
            rows = np.union1d(rows[rows != EMPTY], withheld[:, 1])
            listed = map_arrays(lambda per_row: per_row[rows], candidates)
            pairs = np.column_stack([withheld[:, 0], rows.searchsorted(withheld[:, 1])])
            (scores, best), withheld_scores = _search_in_numpy(queries, listed, pairs, k)
            return TopLists(scores, np.where(best == EMPTY, EMPTY, rows[best])), withheld_scores
    return _search_in_numpy(queries, candidates, withheld, k)


def _search_in_numpy(
    queries: NDArray, candidates: Candidates, withheld: NDArray, k: int, is_rough: bool = False
) -> tuple[TopLists, NDArray]:
    vectors, bias, eligible = candidates
    scores, rows, withheld_scores = core.search_tile(
        queries,
        Catalogue(vectors.T if is_rough else vectors, bias),
        withheld[:, 0] * len(vectors) + withheld[:, 1] if len(withheld) else None,
        k,
        block_size=1,
        known_finite=False,
        allowed=eligible,
        is_transposed=is_rough,
        ops=numpy_ops,
    )
    rows[scores == -np.inf] = EMPTY
    return TopLists(scores, rows), scores[0, :0] if withheld_scores is None else withheld_scores


def _search_shard(
    queries: NDArray, shard: Shard, bias: NDArray, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """`withheld` holds pairs of (query row, position in the shard), sorted by query."""
    depth, num_columns = min(k, len(shard.rows)), core.padded_size(len(shard.rows))
    settings = {
        "block_size": core.block_size_for(num_columns, depth),
        "known_finite": largest(queries) < query_limit(shard.vectors, bias),
    }
    with xp.wide(), xp.beside(None):
        catalogue, slots = _as_columns(shard, bias), xp.arange(depth)
    lists = TopLists.empty((len(queries), k), queries.dtype)
    row_of = np.pad(shard.rows, (0, num_columns - len(shard.rows)))
    compiles_each_size = context.shapes_are_fixed()

    def search_from(start: int, pairs: NDArray) -> NDArray:
        positions = ((pairs[:, 0] - start) * num_columns + pairs[:, 1]).astype(np.int32)
        if compiles_each_size:
            extra = 2 ** len(pairs).bit_length() - len(pairs)
            positions = np.pad(positions, (0, extra), constant_values=num_columns - 1)
        tile = slice(start, start + tile_queries)
        with xp.wide(), xp.beside(None):
            given = xp.asarray(queries[tile]), catalogue, xp.asarray(positions), slots
            scores, columns, withheld_scores = map(xp.to_numpy, _search_tile(*given, **settings))
        lists.scores[tile, :depth] = scores
        lists.candidates[tile, :depth] = np.where(scores == -np.inf, EMPTY, row_of[columns])
        return withheld_scores[: len(pairs)]

    tile_queries = core.max_tile_queries(num_columns, queries.itemsize)
    tile_queries = min(tile_queries, -(-len(queries) // TILES_AT_ONCE))
    starts = np.arange(0, len(queries), tile_queries)
    withheld_by_tile = np.split(withheld, np.searchsorted(withheld[:, 0], starts[1:]))
    with ThreadPoolExecutor(TILES_AT_ONCE) as pool:
        return lists, np.concatenate(list(pool.map(search_from, starts, withheld_by_tile)))


def _as_columns(shard: Shard, bias: NDArray) -> Catalogue:
    """Transposed, with the bias as one more dimension: that saves a pass over each tile."""
    catalogue = padded(shard.vectors, bias, shard.vector_of, extra_width=1)
    if shard.vector_of is None:  # Copies of a vector may differ in their bias.
        catalogue.vectors[:, -1] = catalogue.bias
        catalogue = catalogue._replace(bias=None)
    catalogue = map_arrays(xp.asarray, catalogue)
    return catalogue._replace(vectors=xp.transpose(catalogue.vectors))


@xp.traced_once
def _search_tile(
    queries: Array, catalogue: Catalogue, withheld: Array, slots: Array, **settings: Any
) -> Found:
    """k is the size of `slots`: fixed where it has to be, and elsewhere no cause to trace again."""
    queries, k = xp.pad(queries, xp.size(queries, 1) + 1, 1, axis=1), xp.size(slots)
    return core.search_tile(
        queries, catalogue, withheld, k, is_transposed=True, in_place=True, **settings
    )
