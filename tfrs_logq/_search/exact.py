"""Exact top-k search by dot product, in NumPy.

How a matrix product rounds depends on a vector's place in the matrix, and yet identical candidates
must tie. For many queries, `shards` finds the copies beforehand. For a few that would take longer
than the search, so each candidate gets a dot product of its own.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search import shards

EMPTY = -1
# Up to this many queries, answering one by one is quicker than cutting the catalogue into shards.
FEW_QUERIES = 16
_SCORES_AT_ONCE = 2**24


class Catalogue(NamedTuple):
    vectors: NDArray  # [N, D], in the dtype of the queries
    bias: NDArray | None  # [N], likewise
    eligible: NDArray | None  # [N] booleans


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
        order = shards.best_first(self.scores, self.candidates)[:, :k]
        return TopLists(*(np.take_along_axis(part, order, axis=1) for part in self))


def search(
    queries: NDArray, candidates: Catalogue, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """Finds each query's best k eligible candidates, other than the `withheld` pairs.

    `withheld` holds pairs of (query row, candidate row), sorted by query. Returns the lists,
    ordered as by `TopLists.best` and filled up with empty slots, and the score of each withheld
    pair. Scores that are not finite, and those of candidates that are not eligible, become -inf.
    """
    find = _search_few if len(queries) <= FEW_QUERIES else _search_many
    return find(queries, candidates, withheld, k)


def _search_many(
    queries: NDArray, catalogue: Catalogue, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    vectors, bias, eligible = catalogue
    lists = TopLists.empty((len(queries), 0), queries.dtype)
    withheld_scores = np.full(len(withheld), -np.inf, queries.dtype)
    for rows, originals in shards.split(vectors, eligible):
        shard = shards.Shard(vectors, bias, rows, originals, k)
        is_inside = np.isin(withheld[:, 1], rows, kind="table")
        scores, found, withheld_scores[is_inside] = shard.search(
            queries, withheld.compress(is_inside, axis=0)
        )
        more = TopLists(scores, np.where(scores == -np.inf, EMPTY, found))
        lists = lists.followed_by(more).best(k) if lists.scores.size else more
    missing = TopLists.empty((len(queries), k - lists.scores.shape[1]), queries.dtype)
    return lists.followed_by(missing), withheld_scores


@np.errstate(all="ignore")
def _search_few(
    queries: NDArray, catalogue: Catalogue, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    vectors, bias, eligible = catalogue
    lists = TopLists.empty((len(queries), k), queries.dtype)
    withheld_scores = np.empty(len(withheld), queries.dtype)
    for row, query in enumerate(queries):
        scores = np.vecdot(vectors, query)
        if bias is not None:
            scores += bias
        is_usable = np.isfinite(scores) if eligible is None else np.isfinite(scores) & eligible
        scores[~is_usable] = -np.inf
        is_own = withheld[:, 0] == row
        withheld_scores[is_own] = scores[withheld[is_own, 1]]
        scores[withheld[is_own, 1]] = -np.inf
        found = best_rows(scores, k)
        lists.scores[row, : len(found)], lists.candidates[row, : len(found)] = scores[found], found
    return lists, withheld_scores


def best_rows(scores: NDArray, k: int) -> NDArray:
    """Up to k rows with a score above -inf, best first, and ties to the lower row."""
    floor = np.finfo(scores.dtype).min
    if len(scores) > 4 * k:
        # The k-th best of a sample rules out most of the rows. Its stride balances both costs.
        sample = scores[:: math.isqrt(len(scores) // (64 * k)) or 1].copy()
        sample.partition(-k)
        floor = max(floor, sample[-k])
    (contenders,) = (scores >= floor).nonzero()
    return contenders[(-scores[contenders]).argsort(kind="stable")[:k]]


def products(queries: NDArray, vectors: NDArray) -> Iterator[NDArray]:
    """Each query's [N] dot products, which the caller may change. Copies may round differently."""
    count = max(_SCORES_AT_ONCE // max(len(vectors), 1), 1)
    for start in range(0, len(queries), count):
        yield from queries[start : start + count] @ vectors.T
