"""Ranks the catalogue for held-out users, and scores the lists."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import counting
from tfrs_logq._search.exact import best_rows, products
from tfrs_logq._spelling import spelled
from tfrs_logq.next_item._backtest import Case

K = 10
_SHORT = 12


def vectors(model: Any, cases: list[Case]) -> tuple[NDArray, NDArray]:
    """Those of the histories, and those of all items."""
    items, length = model.embed_items(range(len(model.item_tower.ids))), model.query_tower.length
    queries = np.empty((len(cases), items.shape[1]), items.dtype)
    x = np.full((len(cases), length), len(items))
    for row, case in zip(x, cases, strict=True):
        latest = case.history.items[-length:]
        row[: len(latest)] = latest
    # Most histories are short, and attention costs as much for padding as for items.
    is_short = (x[:, _SHORT:] == len(items)).all(1)
    for rows, width in (is_short, _SHORT), (~is_short, length):
        if rows.any():
            queries[rows] = model.embed_queries(x[rows, :width], 256)
    return queries, items


def cosines(model: Any, cases: list[Case], is_known: NDArray) -> Iterator[NDArray]:
    """[N] for each case, with -inf for the items that are not known."""
    unknown = np.flatnonzero(~is_known)
    for scores in products(*vectors(model, cases)):
        scores[unknown] = -np.inf
        yield scores


def lists(
    all_cosines: Iterator[NDArray],
    cases: list[Case],
    counts: counting.Counts,
    methods: dict[str, counting.Weights],
    exclude_seen: bool,
) -> dict[str, list[NDArray]]:
    """Each method's best K items for each case, as `serving` ranks them."""
    biases = {name: counting.bias(counts, weights) for name, weights in methods.items()}
    found: dict[str, list[NDArray]] = {name: [] for name in methods}
    for own_cosines, (history, _) in zip(all_cosines, cases, strict=True):
        barred = np.flatnonzero(own_cosines == -np.inf)
        for name, weights in methods.items():
            scores = biases[name] + (weights.tower * own_cosines if weights.tower else 0)
            np.add.at(scores, *counting.additions(counts, weights, history))
            scores[np.r_[barred, history.items] if exclude_seen else barred] = -np.inf
            found[name].append(best_rows(scores, K))
    return found


def served_lists(shop: Any, ids: NDArray, cases: list[Case], exclude_seen: bool) -> list[NDArray]:
    """Those of another folder, in today's numbers. An item that is gone gets the number N."""
    number_of = {spelled(str(item)): number for number, item in enumerate(ids)}
    histories = (case.history for case in cases)
    baskets = [np.split(ids[items], np.flatnonzero(np.diff(ages)) + 1) for items, ages in histories]
    answers = shop.recommend_batch(baskets, K, exclude_seen=exclude_seen)
    texts = (map(spelled, map(str, answer.ids)) for answer in answers)
    return [np.array([number_of.get(item, len(ids)) for item in own], int) for own in texts]


def ndcg(found: list[NDArray], cases: list[Case]) -> NDArray:
    """For each case."""
    gains = 1 / np.log2(np.arange(K) + 2)
    hits = ((x[:, None] == case.target).any(1) for x, case in zip(found, cases, strict=True))
    dcg = [gains[: len(is_hit)] @ is_hit for is_hit in hits]
    return np.divide(dcg, [gains[: len(case.target)].sum() for case in cases])
