"""Each query's recommendations."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq._search.exact import EMPTY, best_rows, scores_of
from tfrs_logq.evaluation._inputs import as_embeddings, as_pairs, check_rows_exist


def top_k(
    queries: ArrayLike,
    candidates: ArrayLike,
    k: int,
    exclude: ArrayLike | None = None,
    *,
    eligible: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> tuple[NDArray, NDArray]:
    """Finds each query's k best candidates by dot product, without holding all the scores.

    Ties go to the lower row. A candidate whose score is NaN or infinite is never returned.
    `exclude`, `eligible` and `bias` are as in `evaluate`.

    >>> scores, indices = top_k([[1.0]], [[3.0], [1.0], [2.0]], k=2, exclude=[[0, 0]])
    >>> scores.tolist(), indices.tolist()
    ([[2.0, 1.0]], [[2, 1]])

    Args:
        queries: [queries, width] array, eager tensor or variable.
        candidates: [candidates, width], likewise.
        k: The length of each list. It may exceed the number of candidates, by at most 10**8 slots
            over all queries.

    Returns:
        `(scores, indices)`, both [queries, k], best first. Indices are rows of `candidates`. Where
        fewer than k candidates remain, the list ends in index -1 with score -inf, and it warns.
    """
    queries, catalogue = as_embeddings(
        queries, candidates, bias, eligible, ("queries", "candidates")
    )
    k = _arguments.list_length("k", k, len(queries), len(catalogue.vectors))
    excluded = as_pairs(exclude, "exclude")
    check_rows_exist(excluded, "exclude", len(queries), len(catalogue.vectors))
    excluded = excluded[np.argsort(excluded[:, 0], kind="stable")]
    indices = np.full((len(queries), k), EMPTY)
    best = np.full(indices.shape, -np.inf, queries.dtype)
    with np.errstate(all="ignore"):
        for query, scores in enumerate(scores_of(queries, catalogue, excluded)):
            rows = best_rows(scores, k)
            best[query, : len(rows)], indices[query, : len(rows)] = scores[rows], rows
    if num_short := np.count_nonzero(indices[:, -1] == EMPTY):
        warnings.warn(
            f"{num_short} of {len(queries)} queries have fewer than k={k} candidates to give. "
            "Their lists end in the index -1, which means no candidate, but which NumPy reads as "
            "the last row. Keep `indices >= 0` before you look up ids or titles.",
            stacklevel=2,
        )
    return best, indices
