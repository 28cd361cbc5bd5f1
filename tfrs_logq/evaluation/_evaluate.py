"""Ranking metrics, as means and query by query."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq.evaluation._inputs import as_cutoffs, as_embeddings, as_labels
from tfrs_logq.evaluation._metrics import as_metrics, by_key, means
from tfrs_logq.evaluation._ranking import judge, rank


def evaluate(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    relevant: ArrayLike,
    exclude: ArrayLike | None = None,
    ks: Iterable[int] = (20,),
    *,
    metrics: Iterable[str] | None = None,
    grades: ArrayLike | None = None,
    eligible: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> dict[str, float]:
    """Ranks every candidate for each query by dot product, and measures the top k exactly.

    Queries without a relevant candidate are left out. A relevant candidate loses every tie, and
    a candidate whose score is NaN or infinite is never retrieved.

    >>> evaluate([[1.0]], [[3.0], [2.0], [1.0]], relevant=[[0, 2]], exclude=[[0, 0]])["mrr@20"]
    0.5

    Args:
        query_embeddings: [queries, width] array, eager tensor or variable.
        candidate_embeddings: [candidates, width], likewise.
        relevant: [N, 2] held-out pairs of (query row, candidate row). Repeats count once. Or a
            SciPy sparse matrix that is nonzero at the pairs, or a ragged tensor that lists each
            query's candidate rows.
        exclude: [M, 2] pairs that are never retrieved, usually the training set, in any of those
            forms. One that is also relevant counts as a miss, with a warning.
        ks: The cutoffs. They may exceed the number of candidates.
        metrics: Names out of "recall", "ndcg", "hit_rate", "mrr", "coverage", "precision" and
            "map". By default the first five.
        grades: [N] numbers of at least 0, each pair's gain in NDCG. A pair of grade 0 is not
            relevant, and a repeated one has its highest grade. By default all are 1.
        eligible: The only candidates that may be retrieved: [candidates] booleans, or a list of
            rows. A relevant candidate outside them counts as a miss.
        bias: [candidates] finite numbers that are added to the dot products.

    Returns:
        For each k and metric, a key such as `recall@20`, with the mean over queries. `coverage@k`
        is the share of the eligible candidates that are in some query's top k.
    """
    ks, metrics = as_cutoffs(ks), as_metrics(metrics)
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings, bias, eligible)
    judgements = judge(as_labels(relevant, exclude, grades), len(queries), candidates)
    ranking = rank(queries, candidates, judgements, max(ks))
    return means(ranking, metrics, ks)


def per_query(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    relevant: ArrayLike,
    exclude: ArrayLike | None = None,
    ks: Iterable[int] = (20,),
    *,
    metrics: Iterable[str] | None = None,
    grades: ArrayLike | None = None,
    eligible: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> dict[str, NDArray]:
    """Takes the arguments of `evaluate`, and returns its keys with one value per query row.

    A query without a relevant candidate has NaN, so `np.nanmean` gives the result of `evaluate`.
    Coverage belongs to all the queries together, so every query has the same value for it.

    >>> per_query([[1.0], [1.0]], [[3.0], [2.0]], relevant=[[1, 1]])["mrr@20"].tolist()
    [nan, 0.5]
    """
    ks, metrics = as_cutoffs(ks), as_metrics(metrics)
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings, bias, eligible)
    judgements = judge(as_labels(relevant, exclude, grades), len(queries), candidates)
    ranking = rank(queries, candidates, judgements, max(ks))
    results = {}
    for key, (formula, k) in by_key(metrics, ks).items():
        results[key] = np.full(len(queries), np.nan)
        results[key][ranking.is_evaluated] = formula(ranking, k)
    return results
