"""Recall and exposure by item popularity."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq.evaluation._inputs import as_amounts, as_embeddings, as_labels, as_positive_integer
from tfrs_logq.evaluation._ranking import rank
from tfrs_logq.evaluation._search import EMPTY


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
) -> dict[str, NDArray]:
    """Ranks as `evaluate` does, and splits the results by how popular each candidate is.

    Args:
        query_embeddings: As in `evaluate`.
        candidate_embeddings: As in `evaluate`.
        relevant: As in `evaluate`.
        popularity: [candidates] counts, usually from the training set.
        exclude: As in `evaluate`.
        k: The cutoff.
        num_buckets: The candidates are sorted by count, then by row, and cut into this many
            buckets, whose sizes differ by at most 1.
        eligible: As in `evaluate`. The buckets still hold all the candidates.

    Returns:
        Arrays of shape [num_buckets], least popular first:
            `recall`: the share of the bucket's relevant pairs that are retrieved; NaN without any.
            `exposure`: the bucket's share of the filled top-k slots.
            `num_items`: its number of candidates.
            `num_relevant`: its number of distinct relevant pairs.
    """
    k = as_positive_integer(k, "k")
    num_buckets = as_positive_integer(num_buckets, "num_buckets")
    queries, candidates = as_embeddings(query_embeddings, candidate_embeddings)
    counts = as_amounts(popularity, "popularity", len(candidates), "one count per candidate row")
    bucket_of = _assign_buckets(counts, num_buckets)
    ranking = rank(queries, candidates, as_labels(relevant, exclude, None), eligible, k)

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
            f"`num_buckets` must be at most the number of candidates, {len(counts)}; "
            f"received {num_buckets}."
        )
    position = np.argsort(np.argsort(counts, kind="stable"))
    return position * num_buckets // len(counts)
