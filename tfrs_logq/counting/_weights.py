"""Chooses the weights of the signals on held-out baskets."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.exact import best_rows
from tfrs_logq.counting._counts import Counts
from tfrs_logq.counting._scores import History, Weights, bias, signals

# With few held-out users, the weights stay near these.
SAFE_WEIGHTS = Weights(1, popular=0.03, trend=0.1, follows=0.5, seen=0.4, own=0.2, own_recent=0.1)
DEPTH, NUM_CANDIDATES = 30, 60
# A change of one weight has to gain this many standard errors.
LEAST_EVIDENCE = 1
_TYPICAL_SHARPNESS = 5  # of a softmax over scores with the safe weights
_LEAST_TOWER = 0.01
_FACTORS = (0, 1 / 4, 1 / 2, 0.7, 1.4, 2, 4)
_ROUNDS = 2


class _Shortlists(NamedTuple):
    """For U users, the C items that any signal puts near the top."""

    signals: NDArray  # [len(Weights), U, C]
    padding: NDArray  # [U, C]: -inf where a list has ended, and otherwise 0
    hits: tuple[NDArray, ...]  # the user and the place of each target that is listed
    ideals: NDArray  # [U]: the DCG of a perfect list

    def scores(self, weights: NDArray) -> NDArray:
        return np.tensordot(weights.astype(np.float32), self.signals, 1) + self.padding

    def ndcg(self, weights: NDArray) -> NDArray:
        scores, users = self.scores(weights), self.hits[0]
        ranks = (np.sort(scores)[users, -DEPTH - 1 :] >= scores[self.hits][:, None]).sum(1) - 1
        return np.bincount(users, _gains(ranks)) / self.ideals


def choose_weights(
    counts: Counts, cases: Iterable[tuple[NDArray, History, NDArray]], *, exclude_seen: bool
) -> Weights:
    """Fits a softmax over each user's likeliest items, and then mends it by NDCG@30.

    The tower's weight in the result is 1.

    Args:
        counts: Of a log that holds none of the targets.
        cases: For each held-out user: the tower's [N] cosines, the history and the target's items.
            An item that may not be recommended has the cosine -inf.
        exclude_seen: Whether the lists leave the history's items out. The targets then must too.
    """
    lists = _shortlists(counts, cases, exclude_seen)
    weights = np.array(SAFE_WEIGHTS) if lists is None else _climbed(lists, _fitted(lists))
    chosen = Weights(*(weights / weights[0]).tolist())
    return chosen._replace(seen=0, own=0, own_recent=0) if exclude_seen else chosen


def _shortlists(
    counts: Counts, cases: Iterable[tuple[NDArray, History, NDArray]], exclude_seen: bool
) -> _Shortlists | None:
    """Of the users who have a target on theirs, since the others have no say."""
    popular, trend = bias(counts, Weights(popular=1)), bias(counts, Weights(trend=1))
    safe = bias(counts, SAFE_WEIGHTS)
    sellers = [best_rows(values, NUM_CANDIDATES) for values in (popular, popular + trend)]
    found = []
    for cosines, history, target in cases:
        own = signals(counts, history, own=not exclude_seen)
        follows = np.bincount(*own.pop("follows"), minlength=len(cosines))
        if exclude_seen:
            cosines = cosines.copy()
            cosines[history.items] = -np.inf
        blended = cosines + safe + SAFE_WEIGHTS.follows * follows
        tops = [best_rows(cosines, NUM_CANDIDATES), best_rows(blended, 2 * NUM_CANDIDATES)]
        tops += [items[best_rows(1.0 * values, NUM_CANDIDATES)] for items, values in own.values()]
        listed = np.unique(np.concatenate([*sellers, *tops]))
        listed = listed[np.isfinite(cosines[listed])]
        rows = [values[listed] for values in (cosines, popular, trend, follows)]
        for items, values in own.values():
            places = items.searchsorted(listed).clip(max=len(items) - 1)
            rows.append(np.where(items[places] == listed, values[places], 0))
        if (is_hit := np.isin(listed, target)).any():
            found.append((np.array(rows, np.float32), is_hit, _gains(np.arange(len(target))).sum()))
    if not found:
        return None
    shape = len(found), max(len(is_hit) for _, is_hit, _ in found)
    table, hits = np.zeros((len(SAFE_WEIGHTS), *shape), np.float32), np.zeros(shape, bool)
    padding = np.full(shape, -np.inf, np.float32)
    for user, (values, is_hit, _) in enumerate(found):
        used = slice(len(is_hit))
        table[: len(values), user, used], hits[user, used], padding[user, used] = values, is_hit, 0
    return _Shortlists(table, padding, hits.nonzero(), np.array([ideal for *_, ideal in found]))


def _gains(ranks: NDArray) -> NDArray:
    return np.where(ranks < DEPTH, 1 / np.log2(ranks + 2), 0)


def _fitted(lists: _Shortlists) -> NDArray:
    """A smooth loss finds weights that work together, which single changes would miss."""
    from scipy import optimize, special

    users, typical = lists.hits[0], _TYPICAL_SHARPNESS * np.array(SAFE_WEIGHTS)
    # Each user has one vote, whatever the size of the basket.
    votes = 1 / np.bincount(users)[users]
    of_hits = lists.signals[:, users, lists.hits[1]] @ votes

    def loss(factors: NDArray) -> tuple[float, NDArray]:
        scores = lists.scores(factors * typical)
        log_sums = special.logsumexp(scores, 1)
        expected = np.tensordot(lists.signals, np.exp(scores - log_sums[:, None]), 2)
        prior = sum((factors - 1) ** 2) / 2
        value = log_sums.sum(dtype=float) - factors * typical @ of_hits + prior
        return value, (expected - of_hits) * typical + factors - 1

    bounds = [(_LEAST_TOWER, None)] + [(None, None)] * (len(typical) - 1)
    return optimize.minimize(loss, np.ones(len(typical)), jac=True, bounds=bounds).x * typical


def _climbed(lists: _Shortlists, weights: NDArray) -> NDArray:
    """The softmax weighs all ranks, but only the first few are shown."""
    now = lists.ndcg(weights)
    for signal in np.tile(np.flatnonzero(lists.signals.any((1, 2))), _ROUNDS):
        is_changed = np.arange(len(weights)) == signal
        trials = [np.where(is_changed, factor * weights, weights) for factor in _FACTORS]
        trials = [trial for trial in trials if trial[0] > 0]
        gains = np.array([lists.ndcg(trial) - now for trial in trials])
        certain = gains.mean(1) - LEAST_EVIDENCE * gains.std(1) / len(now) ** 0.5
        if certain.max() > 0:
            weights, now = trials[certain.argmax()], now + gains[certain.argmax()]
    return weights
