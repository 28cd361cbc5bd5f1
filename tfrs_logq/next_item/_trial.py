"""Runs a backtest: trains without the held-out baskets, weighs the counts, and reports."""

import functools
from typing import Any

import numpy as np

from tfrs_logq import counting, datasets, serving
from tfrs_logq._search.exact import best_rows
from tfrs_logq.next_item import _backtest, _ranking, _report
from tfrs_logq.next_item._backtest import Backtest, Case
from tfrs_logq.next_item._report import Report


def run(
    trainer: Any,
    baskets: datasets.Baskets,
    backtest: Backtest,
    scores_repeats: bool,
    earlier_weights: dict[str, counting.Weights],
    earlier: serving.Recommender | None,
) -> tuple[dict[str, counting.Weights], Report | None]:
    """Returns the weights for each kind of list, and the report."""
    model, choosing = trainer.model, _backtest.by_kind(backtest.choosing, scores_repeats)
    # The counts find the repeats, so the tower is judged by the new items, if most users have one.
    kind = "new_items"
    if 2 * len(choosing.get(kind, ())) < len(backtest.choosing):
        kind = "with_repeats"
    cases = choosing.get(kind, backtest.choosing)
    score = functools.partial(_tower_score, model, cases, backtest.is_known, kind == "new_items")
    trainer.train(backtest.is_trained, trainer.settings.epochs, score)
    counts, weights = counting.count(baskets.where(backtest.is_trained)), dict(earlier_weights)
    share = min((len(backtest.choosing) + len(backtest.reported)) / _backtest.ENOUGH_USERS, 1)
    for kind, cases in choosing.items():
        cosines = _ranking.cosines(model, cases, backtest.is_known)
        triples = ((own, *case) for own, case in zip(cosines, cases, strict=True))
        tonight = counting.choose_weights(counts, triples, exclude_seen=kind == "new_items")
        weights[kind] = _moved(weights[kind], tonight, share) if kind in weights else tonight
    chosen = blend(counts, weights, scores_repeats)
    parts = {
        kind: _report.compare(model, chosen, kind, cases, backtest.is_known, earlier)
        for kind, cases in _backtest.by_kind(backtest.reported, scores_repeats).items()
    }
    return weights, Report(backtest.cut, **parts) if parts else None


def _moved(old: counting.Weights, new: counting.Weights, share: float) -> counting.Weights:
    """Weights from a few users are noisy, and weights that are never renewed go stale."""
    # Each at one total size, or a set in which the tower counts for little would swamp the other.
    before, tonight = (np.divide(weights, np.abs(weights).sum()) for weights in (old, new))
    mixed = (1 - share) * before + share * tonight
    return counting.Weights(*(mixed / mixed[0]).tolist())


def _tower_score(model: Any, cases: list[Case], is_known: np.ndarray, exclude_seen: bool) -> float:
    lists = []
    for scores, case in zip(_ranking.cosines(model, cases, is_known), cases, strict=True):
        if exclude_seen:
            scores[case.history.items] = -np.inf
        lists.append(best_rows(scores, _ranking.K))
    return float(_ranking.ndcg(lists, cases).mean())


def blend(
    counts: counting.Counts, weights: dict[str, counting.Weights], has_repeats: bool
) -> counting.Blend:
    safe = counting.SAFE_WEIGHTS
    new_items = weights.get("new_items", safe._replace(seen=0, own=0, own_recent=0))
    with_repeats = weights.get("with_repeats", safe) if has_repeats else new_items
    return counting.Blend(counts, new_items, with_repeats)
