"""Holds out each user's last item, and scores vectors on it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import datasets, evaluation
from tfrs_logq.datasets._split import select_rows
from tfrs_logq.next_item._folder import pair_hashes

NDCG = "ndcg@10"
# Fewer rows say little about when to stop, and more take long to score in every epoch.
_LEAST_ROWS, _MOST_ROWS = 50, 10_000


class Validation(NamedTuple):
    train: datasets.Interactions
    pairs: NDArray  # held out from `train`, at most one for each user

    def sampled(self, seed: int) -> "Validation":
        pairs = np.random.default_rng(seed).permutation(self.pairs)
        return self._replace(pairs=pairs[:_MOST_ROWS])

    def scores(
        self, queries: NDArray, items: NDArray, bias: NDArray | None = None
    ) -> dict[str, float]:
        """`queries` has a row for each of `pairs`. As in serving, no seen item is recommended."""
        row_of_user = np.full(self.train.num_users, -1)
        row_of_user[self.pairs[:, 0]] = rows = np.arange(len(self.pairs))
        owners = row_of_user[self.train.pairs[:, 0]]
        seen = np.c_[owners[owners >= 0], self.train.pairs[owners >= 0, 1]]
        relevant, metrics = np.c_[rows, self.pairs[:, 1]], ["ndcg", "coverage"]
        return evaluation.evaluate(queries, items, relevant, seen, [10], metrics=metrics, bias=bias)

    def most_popular(self) -> dict[str, float]:
        # Ranks, since `evaluate` would decide every tie against the held-out item.
        ranks = np.argsort(np.argsort(-item_counts(self.train), kind="stable"))
        return self.scores(np.ones((len(self.pairs), 1)), -ranks[:, None])


def item_counts(log: datasets.Interactions) -> NDArray:
    return np.bincount(log.pairs[:, 1], minlength=log.num_items)


def hold_out(log: datasets.Interactions, learnt: NDArray | None, seed: int) -> Validation | None:
    """Each user's last new item, unless it is among the `learnt` pairs. None if too few remain."""
    if learnt is None:
        return None
    train, last = datasets.split(log, by="last", seed=seed)
    is_held = ~np.isin(pair_hashes(last), learnt)
    # A user's later repeats are in no part, and the last row may itself have been repeated.
    pairs = np.unique(last.pairs[is_held], axis=0)
    if len(pairs) < _LEAST_ROWS:
        return None
    train = datasets.concat(train, select_rows(last, np.flatnonzero(~is_held)))
    has_next_items = len(train.pairs) > len(np.unique(train.pairs[:, 0]))
    return Validation(train, pairs) if has_next_items else None
