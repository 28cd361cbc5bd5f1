"""Recall and exposure by item popularity, and the metrics along the popularity dial."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq._search.exact import EMPTY
from tfrs_logq.evaluation._inputs import as_embeddings, as_labels
from tfrs_logq.evaluation._metrics import DEFAULT_METRICS, means
from tfrs_logq.evaluation._ranking import judge, rank


def evaluate_by_popularity(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    relevant: ArrayLike,
    popularity: ArrayLike,
    exclude: ArrayLike | None = None,
    k: int = 20,
    num_buckets: int = 5,
    *,
    eligible: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> dict[str, NDArray]:
    """Ranks as `evaluate` does, and splits the results by how popular each candidate is.

    The arguments that are not described here are those of `evaluate`.

    Args:
        popularity: [candidates] counts, usually from the training set.
        k: The cutoff.
        num_buckets: All the candidates, eligible or not, are sorted by count and then by row. They
            are cut into this many buckets, whose sizes differ by at most 1.

    Returns:
        Arrays of shape [num_buckets], least popular first:
            `recall`: the share of the bucket's relevant pairs that are retrieved; NaN without any.
            `exposure`: the bucket's share of the filled top-k slots.
            `num_items`: its number of candidates.
            `num_relevant`: its number of distinct relevant pairs.
    """
    k = _arguments.integer("k", k)
    num_buckets = _arguments.integer("num_buckets", num_buckets)
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings, bias, eligible)
    counts = _arguments.amounts("popularity", popularity, len(candidates.vectors), "candidate")
    bucket_of = _assign_buckets(counts, num_buckets)
    judgements = judge(as_labels(relevant, exclude, None), len(queries), candidates)
    ranking = rank(queries, candidates, judgements, k)

    def count_by_bucket(rows: NDArray) -> NDArray:
        return np.bincount(bucket_of[rows[rows != EMPTY]], minlength=num_buckets)

    num_relevant = count_by_bucket(ranking.relevant)
    num_slots = count_by_bucket(ranking.served)
    return {
        "recall": count_by_bucket(ranking.hits) / np.where(num_relevant, num_relevant, np.nan),
        "exposure": num_slots / max(num_slots.sum(), 1),
        "num_items": np.bincount(bucket_of),
        "num_relevant": num_relevant,
    }


def _assign_buckets(counts: NDArray, num_buckets: int) -> NDArray:
    if num_buckets > len(counts):
        raise ValueError(
            f"`num_buckets` must be at most the number of candidates, {len(counts)}, "
            f"got {num_buckets}."
        )
    position = np.argsort(np.argsort(counts, kind="stable"))
    return position * num_buckets // len(counts)


def popularity_curve(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    relevant: ArrayLike,
    counts: ArrayLike,
    exclude: ArrayLike | None = None,
    k: int = 20,
    *,
    temperature: float,
    weights: ArrayLike = (-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0),
) -> dict[str, NDArray]:
    """Evaluates at several settings of the popularity dial, without training again.

    Each weight adds `weight * temperature * log((p + 1 / N) / 2)` to the dot products, where p is a
    candidate's share of `counts`. Weights above 0 favour popular items, and those below 0 rare.

    >>> vectors = [[1.0]], [[1.0], [0.9]]
    >>> curve = popularity_curve(*vectors, [[0, 1]], [9, 1], temperature=0.2, weights=[-1, 0])
    >>> curve["mrr@20"].tolist()
    [1.0, 0.5]

    The arguments that are not described here are those of `evaluate`.

    Args:
        relevant: The held-out pairs. To choose a weight, use validation pairs and not test pairs.
        counts: [candidates] the number of training rows that each candidate has.
        k: The cutoff.
        temperature: The one that the model was trained with, or 1 if it had none. With any other,
            a weight would mean something else here than in `TwoTower.recommender`.
        weights: The settings to try.

    Returns:
        Arrays with one entry per weight: `popularity`, the weight itself, and `evaluate`'s keys.
    """
    k = _arguments.integer("k", k)
    settings = _arguments.array("weights", weights).astype(np.float64)
    if settings.ndim != 1 or not settings.size or not np.isfinite(settings).all():
        raise ValueError(f"`weights` must be a list of finite numbers, got {weights!r}.")
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings, None, None)
    counts = _arguments.amounts("counts", counts, len(candidates.vectors), "candidate")
    judgements = judge(as_labels(relevant, exclude, None), len(queries), candidates)
    points = []
    for weight in settings:
        bias = popularity_bias(counts, weight, temperature)
        biased = candidates._replace(bias=_arguments.finite("weights", bias, queries.dtype))
        points.append(means(rank(queries, biased, judgements, k), DEFAULT_METRICS, (k,)))
    curves = {key: np.array([point[key] for point in points]) for key in points[0]}
    return {"popularity": settings, **curves}
