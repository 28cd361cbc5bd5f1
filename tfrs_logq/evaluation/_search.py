"""Exact top-k search by dot product, in NumPy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.evaluation._inputs import Candidates

EMPTY = -1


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


@np.errstate(all="ignore")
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
    lists = TopLists.empty((len(queries), k), queries.dtype)
    withheld_scores = np.empty(len(withheld), queries.dtype)
    ends = np.searchsorted(withheld[:, 0], np.arange(len(queries) + 1))
    for row, query in enumerate(queries):
        scores = np.vecdot(vectors, query) + (0 if bias is None else bias)
        scores[~np.isfinite(scores)] = -np.inf
        if eligible is not None:
            scores[~eligible] = -np.inf
        pairs = slice(ends[row], ends[row + 1])
        withheld_scores[pairs] = scores[withheld[pairs, 1]]
        scores[withheld[pairs, 1]] = -np.inf
        sample = np.partition(scores[:: math.isqrt(len(scores) // (64 * k)) or 1], -k)
        (contenders,) = (scores >= sample[-k]).nonzero()
        best = contenders[(-scores[contenders]).argsort(kind="stable")[:k]]
        lists.scores[row], lists.candidates[row] = scores[best], best
    lists.candidates[lists.scores == -np.inf] = EMPTY
    return lists, withheld_scores
