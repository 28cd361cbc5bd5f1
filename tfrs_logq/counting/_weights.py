"""Chooses the weights of the signals on held-out baskets."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.exact import best_rows
from tfrs_logq.counting._counts import Counts
from tfrs_logq.counting._scores import History, Weights, bias, signals

# Where the search starts, and where it stays if few users are held out.
SAFE_WEIGHTS = Weights(tower=1, trend=0.03, follows=0.2, own=0.3, own_recent=0.3)
DEPTH, NUM_CANDIDATES = 30, 60
# A step is taken only if it gains this many standard errors.
LEAST_EVIDENCE = 1.0
_FACTORS = (1 / 16, 1 / 4, 1 / 2, 0.7, 1.4, 2, 4, 16)
_UNITS = Weights(0, 0.02, 0.02, 0.1, 0.2, 0.2, 0.2)
_MOST_ROUNDS = 8


class _Shortlist(NamedTuple):
    """The items that any signal puts near the top for one user."""

    signals: NDArray  # [C, len(Weights)]
    is_hit: NDArray  # [C]
    ideal: float  # the DCG of a perfect list


def choose_weights(
    counts: Counts,
    cases: Iterable[tuple[NDArray, History, NDArray]],
    *,
    exclude_seen: bool,
    start: Weights = SAFE_WEIGHTS,
) -> Weights:
    """Changes one weight at a time while NDCG@30 clearly rises. The tower's weight stays as it is.

    Args:
        counts: Of a log that holds none of the targets.
        cases: For each held-out user: the tower's [N] cosines, the history and the target's items.
            An item that may not be recommended has the cosine -inf.
        exclude_seen: Whether the lists leave the history's items out. The targets then must too.
        start: The weights to begin with. Those of the history's own items are 0 for new items.
    """
    biases = [bias(counts, one) for one in (Weights(popular=1), Weights(trend=1))]
    tops = np.concatenate([best_rows(values, 2 * NUM_CANDIDATES) for values in biases])
    every = (_shortlist(counts, biases, tops, *case, exclude_seen) for case in cases)
    # A user whose targets are on no shortlist has no say.
    lists = [shortlist for shortlist in every if shortlist.is_hit.any()]
    if exclude_seen:
        start = start._replace(seen=0, own=0, own_recent=0)
    weights = _climbed(lists, np.array(start, np.float32)) if lists else start
    scale = start.tower / weights[0] if start.tower else 1
    return Weights(*(float(scale * weight) for weight in weights))


def _shortlist(
    counts: Counts,
    biases: list[NDArray],
    tops: NDArray,
    cosines: NDArray,
    history: History,
    target: NDArray,
    exclude_seen: bool,
) -> _Shortlist:
    sparse = signals(counts, history, own=not exclude_seen)
    follows = np.bincount(*sparse.pop("follows"), minlength=len(cosines))
    safe = cosines + SAFE_WEIGHTS.trend * biases[1] + SAFE_WEIGHTS.follows * follows
    if exclude_seen:
        cosines = cosines.copy()
        cosines[history.items] = safe[history.items] = -np.inf
    parts = [best_rows(scores, NUM_CANDIDATES) for scores in (cosines, safe)]
    parts.append(
        (followers := np.flatnonzero(follows))[best_rows(follows[followers], NUM_CANDIDATES)]
    )
    parts += [own[best_rows(1.0 * values, NUM_CANDIDATES)] for own, values in sparse.values()]
    items = np.unique(np.concatenate([tops, *parts]))
    items = items[np.isfinite(cosines[items])]
    table = np.zeros((len(items), len(SAFE_WEIGHTS)), np.float32)
    table[:, :4] = np.column_stack([values[items] for values in (cosines, *biases, follows)])
    for column, (own, values) in enumerate(sparse.values(), 4):
        places = own.searchsorted(items).clip(max=len(own) - 1)
        table[:, column] = np.where(own[places] == items, values[places], 0)
    return _Shortlist(table, np.isin(items, target), _gains(np.arange(len(target))).sum())


def _gains(ranks: NDArray) -> NDArray:
    return np.where(ranks < DEPTH, 1 / np.log2(ranks + 2), 0)


def _climbed(lists: list[_Shortlist], weights: NDArray) -> NDArray:
    shape = len(lists), max(len(one.is_hit) for one in lists)
    table, is_hit = np.zeros((len(weights), *shape), np.float32), np.zeros(shape, bool)
    padding = np.full(shape, -np.inf, np.float32)
    for row, one in enumerate(lists):
        used = slice(len(one.is_hit))
        table[:, row, used], is_hit[row, used], padding[row, used] = one.signals.T, one.is_hit, 0
    (users, columns), ideals = is_hit.nonzero(), np.array([one.ideal for one in lists])

    def ndcg(weights: NDArray) -> NDArray:
        scores = np.tensordot(weights, table, 1) + padding
        best = np.sort(scores)[users, -DEPTH - 1 :]
        ranks = (best >= scores[users, columns, None]).sum(1) - 1
        return np.bincount(users, _gains(ranks)) / ideals

    now = ndcg(weights)
    for _ in range(_MOST_ROUNDS):
        before = weights
        for signal in np.flatnonzero(table.any((1, 2))):
            unit = _UNITS[signal] * (weights[0] or 1)
            values = [factor * x for factor in _FACTORS for x in {weights[signal], unit, -unit}]
            trials = [np.where(np.arange(len(weights)) == signal, x, weights) for x in values]
            trials = [trial.astype(np.float32) for trial in trials if trial[0] or not weights[0]]
            gains = np.array([ndcg(trial) - now for trial in trials])
            certain = gains.mean(1) - LEAST_EVIDENCE * gains.std(1) / len(now) ** 0.5
            if certain.max() > 0:
                weights, now = trials[certain.argmax()], now + gains[certain.argmax()]
        if weights is before:
            break
    return weights
