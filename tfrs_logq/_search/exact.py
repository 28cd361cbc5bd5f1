"""Exact top-k search by dot product, in NumPy."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.copies import first_copies

EMPTY = -1
# Up to this many queries, dot products one by one are quicker than finding the copies first.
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


@np.errstate(all="ignore")
def search(
    queries: NDArray, candidates: Catalogue, withheld: NDArray, k: int
) -> tuple[TopLists, NDArray]:
    """Finds each query's best k eligible candidates, other than the `withheld` pairs.

    `withheld` holds pairs of (query row, candidate row), sorted by query. Returns the lists and
    the score of each withheld pair. Ties go to the lower row.
    Scores that are not finite, and those of candidates that are not eligible, become -inf.
    """
    vectors, bias, eligible = candidates
    shape = len(queries), k
    lists = TopLists(np.full(shape, -np.inf, queries.dtype), np.full(shape, EMPTY))
    barred = np.flatnonzero([] if eligible is None else ~eligible)
    withheld_scores = np.empty(len(withheld), queries.dtype)
    starts = withheld[:, 0].searchsorted(np.arange(len(queries) + 1)).tolist()
    for row, scores in enumerate(_tying_products(queries, vectors)):
        if bias is not None:
            scores += bias
        # The maximum is NaN if any score is.
        if not scores.max() < np.inf:
            scores[~np.isfinite(scores)] = -np.inf
        own = slice(starts[row], starts[row + 1])
        scores[barred] = -np.inf
        withheld_scores[own] = scores[withheld[own, 1]]
        scores[withheld[own, 1]] = -np.inf
        found = best_rows(scores, k)
        lists.scores[row, : len(found)], lists.candidates[row, : len(found)] = scores[found], found
    return lists, withheld_scores


def _tying_products(queries: NDArray, vectors: NDArray) -> Iterator[NDArray]:
    """How a matrix product rounds depends on a vector's place, and yet copies must tie."""
    if len(queries) <= FEW_QUERIES:
        yield from (np.vecdot(vectors, query) for query in queries)
        return
    firsts = first_copies(vectors)
    copies = np.flatnonzero(firsts != np.arange(len(vectors)))
    for scores in products(queries, vectors):
        scores[copies] = scores[firsts[copies]]
        yield scores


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
