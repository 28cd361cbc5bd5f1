"""Recall, NDCG, hit rate, MRR and coverage."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from tfrs_logq.evaluation._inputs import as_cutoffs, as_embeddings
from tfrs_logq.evaluation._ranking import EMPTY, Ranking, rank


def evaluate(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    relevant: ArrayLike,
    exclude: ArrayLike | None = None,
    ks: Iterable[int] = (20,),
) -> dict[str, float]:
    """Ranks every candidate for each query by dot product, and measures the top k exactly.

    Queries without a relevant candidate are left out. A relevant candidate loses every tie, and
    a candidate whose score is NaN or infinite is never retrieved.

    >>> evaluate([[1.0]], [[3.0], [2.0], [1.0]], relevant=[[0, 2]], exclude=[[0, 0]])["mrr@20"]
    0.5

    Args:
        query_embeddings: [queries, width] array, eager tensor or variable.
        candidate_embeddings: [candidates, width], likewise.
        relevant: [N, 2] held-out pairs of (query row, candidate row). Repeats count once.
        exclude: [M, 2] pairs that are never retrieved, usually the training set. One that is also
            relevant counts as a miss.
        ks: The cutoffs. They may exceed the number of candidates.

    Returns:
        For each k, `recall@k`, `ndcg@k`, `hit_rate@k` and `mrr@k`, averaged over queries, and
        `coverage@k`, the share of the candidates that are in some query's top k.
    """
    ks = as_cutoffs(ks)
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings)
    ranking = rank(queries, candidates, relevant, exclude, max(ks))
    values = [value for k in ks for value in _metrics_at(k, ranking, len(candidates))]
    return dict(zip(metric_names(ks), values, strict=True))


def metric_names(ks: Iterable[int]) -> list[str]:
    return [f"{name}@{k}" for k in ks for name in ("recall", "ndcg", "hit_rate", "mrr", "coverage")]


def _metrics_at(k: int, ranking: Ranking, num_candidates: int) -> list[float]:
    is_hit = ranking.hits[:, :k] != EMPTY
    served = ranking.served[:, :k]
    num_relevant = np.bincount(ranking.relevant[:, 0])
    ranks = np.arange(1, is_hit.shape[1] + 1)
    discounts = 1 / np.log2(ranks + 1)
    ideal_dcg = np.cumsum(discounts)[np.minimum(num_relevant, len(ranks)) - 1]

    recall = is_hit.sum(axis=1) / num_relevant
    # Summed in the same order as the ideal, so that a perfect ranking gives exactly 1.
    ndcg = np.cumsum(is_hit * discounts, axis=1)[:, -1] / ideal_dcg
    hit_rate = is_hit.any(axis=1)
    mrr = (is_hit / ranks).max(axis=1)
    coverage = np.bincount(served[served != EMPTY], minlength=num_candidates) > 0
    return [float(np.mean(values)) for values in (recall, ndcg, hit_rate, mrr, coverage)]
