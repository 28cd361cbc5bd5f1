"""Each query's recommendations."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq.evaluation._inputs import (
    as_eligible,
    as_embeddings,
    as_pairs,
    as_positive_integer,
    check_rows_exist,
)
from tfrs_logq.evaluation._search import TopLists, search


def top_k(
    queries: ArrayLike,
    candidates: ArrayLike,
    k: int,
    exclude: ArrayLike | None = None,
    *,
    eligible: ArrayLike | None = None,
) -> tuple[NDArray, NDArray]:
    """Finds each query's k best candidates by dot product, without holding all the scores.

    Ties go to the lower row. A candidate whose score is NaN or infinite is never returned.

    >>> scores, indices = top_k([[1.0]], [[3.0], [1.0], [2.0]], k=3, exclude=[[0, 0]])
    >>> scores.tolist(), indices.tolist()
    ([[2.0, 1.0, -inf]], [[2, 1, -1]])

    Args:
        queries: [queries, width] array, eager tensor or variable.
        candidates: [candidates, width], likewise.
        k: The length of each list. It may exceed the number of candidates.
        exclude: As in `evaluate`.
        eligible: As in `evaluate`.

    Returns:
        `(scores, indices)`, both [queries, k], best first. Indices are rows of `candidates`. Where
        fewer than k candidates remain, the list ends in index -1 with score -inf.
    """
    k = as_positive_integer(k, "k")
    queries, candidates = as_embeddings(queries, candidates, ("queries", "candidates"))
    withheld = as_pairs(exclude, "exclude")
    check_rows_exist(withheld, "exclude", len(queries), len(candidates))
    withheld = withheld.take(np.argsort(withheld[:, 0], kind="stable"), axis=0)
    lists, _ = search(queries, candidates, as_eligible(eligible, len(candidates)), withheld, k)
    missing = k - lists.scores.shape[1]
    if missing:
        lists = lists.followed_by(TopLists.empty((len(queries), missing), queries.dtype))
    return lists.scores, lists.candidates
