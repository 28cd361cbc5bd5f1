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


def scores_of(queries: NDArray, candidates: Catalogue, excluded: NDArray) -> Iterator[NDArray]:
    """Each query's [N] scores. One that is not finite, not eligible or excluded is -inf.

    `excluded` holds pairs of (query row, candidate row), sorted by query.
    """
    vectors, bias, eligible = candidates
    barred = np.flatnonzero([] if eligible is None else ~eligible)
    starts = excluded[:, 0].searchsorted(np.arange(len(queries) + 1)).tolist()
    for row, scores in enumerate(_tying_products(queries, vectors)):
        if bias is not None:
            scores += bias
        # The maximum is NaN if any score is.
        if not scores.max() < np.inf:
            scores[~np.isfinite(scores)] = -np.inf
        scores[barred] = scores[excluded[starts[row] : starts[row + 1], 1]] = -np.inf
        yield scores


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


def contenders(scores: NDArray, k: int) -> NDArray:
    """Ascending rows with a score above -inf. Among them are the best k, and any tie."""
    floor = np.finfo(scores.dtype).min
    if len(scores) > 4 * k:
        # The k-th best of a sample rules out most of the rows. Its stride balances both costs.
        sample = scores[:: math.isqrt(len(scores) // (64 * k)) or 1].copy()
        sample.partition(-k)
        floor = max(floor, sample[-k])
    return (scores >= floor).nonzero()[0]


def best_rows(scores: NDArray, k: int) -> NDArray:
    """Up to k rows with a score above -inf, best first, and ties to the lower row."""
    rows = contenders(scores, k)
    return rows[(-scores[rows]).argsort(kind="stable")[:k]]


def products(queries: NDArray, vectors: NDArray) -> Iterator[NDArray]:
    """Each query's [N] dot products, which the caller may change. Copies may round differently."""
    count = max(_SCORES_AT_ONCE // max(len(vectors), 1), 1)
    for start in range(0, len(queries), count):
        yield from queries[start : start + count] @ vectors.T
