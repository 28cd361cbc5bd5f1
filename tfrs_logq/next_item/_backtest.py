"""Decides which baskets are held out, and what each held-out user is asked."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._baskets import in_fixed_order
from tfrs_logq.counting import History
from tfrs_logq.datasets import Baskets

HELD_OUT_SHARE = 0.1
# Fewer users are too few for a cut by date, and fewer still for any score.
ENOUGH_USERS, LEAST_USERS = 500, 50
_MOST_USERS, _LEAST_CASES = 20_000, 10


class Case(NamedTuple):
    history: History
    target: NDArray  # the items of the user's next basket

    def of_new_items(self) -> "Case":
        return self._replace(target=self.target[~np.isin(self.target, self.history.items)])


class Backtest(NamedTuple):
    is_trained: NDArray  # for each basket
    is_known: NDArray  # for each item: whether a model of those baskets would have it
    choosing: list[Case]  # These users choose the epoch and the weights.
    reported: list[Case]
    cut: float | None  # the first time that is held out, or None if last baskets are


def hold_out(
    baskets: Baskets, is_unlearnt: NDArray, has_features: bool, seed: int
) -> Backtest | None:
    """None if too few users remain. Only lines for which `is_unlearnt` is true can be targets."""
    users, times = baskets.users, baskets.times
    follows = np.r_[False, users[1:] == users[:-1]]
    is_last = np.r_[~follows[1:], True]
    can_be_asked = follows & np.logical_or.reduceat(is_unlearnt, baskets.starts[:-1])
    asked, cut = np.zeros(0, int), None
    if times is not None and is_unlearnt.any():
        cut = times[baskets.later_shares() < HELD_OUT_SHARE - 1e-9].min()
        cut = max(cut, baskets.per_line(times)[is_unlearnt].min()).item()
        is_trained = times < cut
        is_returning = np.isin(users, users[is_trained], kind="table")
        is_next = ~is_trained & np.where(is_returning, np.roll(is_trained, 1), is_last)
        asked = np.flatnonzero(is_next & can_be_asked)
    if len(asked) < ENOUGH_USERS or not (follows & is_trained).any():
        asked, cut = np.flatnonzero(is_last & can_be_asked), None
    asked = np.random.default_rng(seed).permutation(asked)[:_MOST_USERS]
    if cut is None:
        is_trained = ~np.isin(np.arange(len(users)), asked, kind="table")
    if len(asked) < LEAST_USERS or not (follows & is_trained).any():
        return None

    num_lines = np.bincount(baskets.where(is_trained).items, minlength=baskets.num_items)
    is_known = (num_lines > 0) | has_features
    cases = [_case(baskets, basket, is_known, is_unlearnt) for basket in asked]
    # A user with no known item is a stranger, for whom the model has no list of its own.
    cases = [case for case in cases if len(case.history.items)]
    return Backtest(is_trained, is_known, cases[::2], cases[1::2], cut)


def _case(baskets: Baskets, basket: int, is_known: NDArray, is_unlearnt: NDArray) -> Case:
    """The history is as a server reads it: without unknown items, and in the fixed order."""
    starts = baskets.starts[baskets.users.searchsorted(baskets.users[basket]) : basket + 2]
    items = baskets.items[starts[0] : starts[-2]]
    numbers = np.repeat(np.arange(len(starts) - 2), np.diff(starts[:-1]))
    items, numbers = in_fixed_order(items[is_known[items]], numbers[is_known[items]])
    target = slice(*starts[-2:])
    history = History(items, numbers.max(initial=0) - numbers)
    return Case(history, baskets.items[target][is_unlearnt[target]])


def by_kind(cases: list[Case], scores_repeats: bool) -> dict[str, list[Case]]:
    """The cases for each kind of list, by its name in `Blend`. A kind with too few is left out."""
    new = [case for case in map(Case.of_new_items, cases) if len(case.target)]
    kinds = {"new_items": new, "with_repeats": cases if scores_repeats else []}
    return {kind: cases for kind, cases in kinds.items() if len(cases) >= _LEAST_CASES}
