"""The metrics' names and formulas. Each gives one value per query of a `Ranking`."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.exact import EMPTY
from tfrs_logq.evaluation._ranking import Ranking

MetricFormula = Callable[[Ranking, int], NDArray]


def _recall(ranking: Ranking, k: int) -> NDArray:
    return ranking.is_hit(k).sum(axis=1) / ranking.num_relevant


def _precision(ranking: Ranking, k: int) -> NDArray:
    return ranking.is_hit(k).sum(axis=1) / k


def _ndcg(ranking: Ranking, k: int) -> NDArray:
    def dcg(gains: NDArray) -> NDArray:
        # Summed in order, so that a perfect ranking gives exactly 1.
        return np.cumsum(gains * (1 / np.log2(_ranks(gains) + 1)), axis=1)[:, -1]

    return dcg(ranking.gains[:, :k]) / dcg(ranking.ideal_gains[:, :k])


def _average_precision(ranking: Ranking, k: int) -> NDArray:
    is_hit = ranking.is_hit(k)
    precisions = np.cumsum(is_hit, axis=1) / _ranks(is_hit)
    return (precisions * is_hit).sum(axis=1) / np.minimum(ranking.num_relevant, is_hit.shape[1])


def _hit_rate(ranking: Ranking, k: int) -> NDArray:
    return ranking.is_hit(k).max(axis=1).astype(np.float64)


def _reciprocal_rank(ranking: Ranking, k: int) -> NDArray:
    is_hit = ranking.is_hit(k)
    return (is_hit / _ranks(is_hit)).max(axis=1)


def _coverage(ranking: Ranking, k: int) -> NDArray:
    """A scalar, since it belongs to all the queries together."""
    served = ranking.served[:, :k]
    return np.asarray(np.count_nonzero(np.bincount(served[served != EMPTY])) / ranking.num_eligible)


def _ranks(lists: NDArray) -> NDArray:
    return np.arange(1, lists.shape[1] + 1)


FORMULAS: dict[str, MetricFormula] = {
    "recall": _recall,
    "ndcg": _ndcg,
    "hit_rate": _hit_rate,
    "mrr": _reciprocal_rank,
    "coverage": _coverage,
    "precision": _precision,
    "map": _average_precision,
}
DEFAULT_METRICS = ("recall", "ndcg", "hit_rate", "mrr", "coverage")


def as_metrics(metrics: Iterable[str] | None) -> tuple[str, ...]:
    if metrics is None:
        return DEFAULT_METRICS
    names = tuple(metrics) if np.iterable(metrics) else ()
    if not names or not all(isinstance(name, str) and name in FORMULAS for name in names):
        raise ValueError(
            f"`metrics` must be a list of names out of {list(FORMULAS)}, whose cutoffs go in `ks`, "
            f"got {metrics!r}."
        )
    return names


def by_key(metrics: tuple[str, ...], ks: tuple[int, ...]) -> dict[str, tuple[MetricFormula, int]]:
    """The formula and the cutoff behind each key of a result."""
    return {f"{name}@{k}": (FORMULAS[name], k) for k in ks for name in metrics}


def means(ranking: Ranking, metrics: tuple[str, ...], ks: tuple[int, ...]) -> dict[str, float]:
    formulas = by_key(metrics, ks)
    return {key: float(formula(ranking, k).mean()) for key, (formula, k) in formulas.items()}
