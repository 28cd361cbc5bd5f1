"""Exact top-k search by dot product, in NumPy.

How a matrix product rounds depends on a vector's place in the matrix, and yet identical candidates
must tie. For many queries, `_shards` finds the copies beforehand. For a few that would take longer
than the search, so the product only picks a shortlist, which is scored again vector by vector.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.evaluation import _shards

EMPTY = -1
# Up to this many queries, answering one by one is quicker than cutting the catalogue into shards.
FEW_QUERIES = 16
# Up to this many candidates, a shortlist saves no time.
FEW_CANDIDATES = 4096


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
        order = _shards.best_first(self.scores, self.candidates)[:, :k]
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
    for rows, originals in _shards.split(vectors, eligible):
        shard = _shards.Shard(vectors, bias, rows, originals, k)
        is_inside = np.isin(withheld[:, 1], rows, kind="table")
        scores, found, withheld_scores[is_inside] = shard.search(
            queries, withheld.compress(is_inside, axis=0)
        )
        more = TopLists(scores, np.where(scores == -np.inf, EMPTY, found))
        lists = lists.followed_by(more).best(k) if lists.scores.size else more
    missing = TopLists.empty((len(queries), k - lists.scores.shape[1]), queries.dtype)
    return lists.followed_by(missing), withheld_scores


def _search_few(
    queries: NDArray, catalogue: Catalogue, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    lists = TopLists.empty((len(queries), k), queries.dtype)
    withheld_scores = np.empty(len(withheld), queries.dtype)
    products = None
    if len(queries) > 1 and _gains_by_shortlist(catalogue, k):
        with np.errstate(all="ignore"):
            products = queries @ catalogue.vectors.T  # It reads the catalogue only once for all.
    for row, query in enumerate(queries):
        pairs = withheld[:, 0] == row if len(withheld) else slice(0)
        scores, found, withheld_scores[pairs] = search_one(
            query, catalogue, withheld[pairs, 1], k, None if products is None else products[row]
        )
        lists.scores[row, : len(found)], lists.candidates[row, : len(found)] = scores, found
    return lists, withheld_scores


@np.errstate(all="ignore")
def search_one(
    query: NDArray, catalogue: Catalogue, excluded: NDArray, k: int, products: NDArray | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """`search` for one [D] query, without the `excluded` rows. It changes no shared array.

    Returns the scores and the rows of a list with no empty slots, and the scores of `excluded`.
    """
    vectors, bias, eligible = catalogue
    rows = None
    if _gains_by_shortlist(catalogue, k):
        products = vectors @ query if products is None else products
        rows = _shortlist(query, products, catalogue, excluded, k)
    if rows is not None:
        rows = np.concatenate([rows, excluded])
        excluded = np.arange(len(rows) - len(excluded), len(rows))
        vectors = vectors[rows]
        bias, eligible = (x if x is None else x[rows] for x in (bias, eligible))
    scores = _to_scores(np.vecdot(vectors, query), bias, eligible)
    excluded_scores = scores[excluded]
    scores[excluded] = -np.inf
    best = best_rows(scores, k)
    return scores[best], best if rows is None else rows[best], excluded_scores


def _gains_by_shortlist(catalogue: Catalogue, k: int) -> bool:
    return len(catalogue.vectors) > max(FEW_CANDIDATES, 4 * k)


def _shortlist(
    query: NDArray, products: NDArray, catalogue: Catalogue, excluded: NDArray, k: int
) -> NDArray | None:
    """The best 2k rows, ascending. None if rounding could lift another row into the best k."""
    vectors, bias, eligible = catalogue
    scores = _to_scores(products, bias, eligible)
    scores[excluded] = -np.inf
    rows = best_rows(scores, 2 * k)
    if len(rows) == 2 * k:
        sizes = abs(vectors[rows]) @ abs(query) + (0 if bias is None else abs(bias[rows]))
        rounding = 4 * len(query) * np.finfo(query.dtype).eps * sizes.max()
        if not scores[rows[-1]] <= scores[rows[k - 1]] - rounding:
            return None
    rows.sort()
    return rows


def _to_scores(products: NDArray, bias: NDArray | None, eligible: NDArray | None) -> NDArray:
    """Turns one query's products into its scores, in place."""
    if bias is not None:
        products += bias
    if eligible is not None:
        np.putmask(products, ~eligible, -np.inf)
    # `argmax` stops at a NaN, and costs less than `max`.
    if len(products) and not math.isfinite(products[products.argmax()]):
        products[~np.isfinite(products)] = -np.inf
    return products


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
