"""An item's score for a history: a weighted sum of the tower's cosine and of counts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.counting._counts import Counts

# Added to each count of users, so that an item with few has no trend to speak of.
PRIOR_USERS = 3
# What a basket's followers, and its own items, keep of their weight for each later basket.
FOLLOWS_FADE, OWN_FADE = 0.6, 0.8
# Older baskets and lines add next to nothing, and would slow a request down.
FOLLOWED_BASKETS, FOLLOWED_LINES = 10, 200


class History(NamedTuple):
    """A user's item numbers, oldest first, each with its age: the number of later baskets."""

    items: NDArray
    ages: NDArray


class Weights(NamedTuple):
    """The weight of each signal. The names are a saved format.

    Attributes:
        tower: The cosine of the history's vector and the item's.
        popular: The logarithm of the item's number of users.
        trend: The logarithm of how much more popular it is of late. It is 0 with no times.
        follows: How strongly the item follows those of the history's latest baskets.
        seen: 1 if the history has the item.
        own: log(1 + how many of its baskets have it).
        own_recent: The like, where older baskets count for less.
    """

    tower: float = 0
    popular: float = 0
    trend: float = 0
    follows: float = 0
    seen: float = 0
    own: float = 0
    own_recent: float = 0


class Blend(NamedTuple):
    """What an export serves beside the tower: the counts, and the weights for each kind of list."""

    counts: Counts
    new_items: Weights
    with_repeats: Weights


def bias(counts: Counts, weights: Weights) -> NDArray:
    """[N]: the part of the scores that is the same for every history."""
    popular = np.log(PRIOR_USERS + counts.users)
    lately = np.log(PRIOR_USERS + counts.recent * (counts.users.sum() / counts.recent.sum()))
    return weights.popular * popular + weights.trend * (lately - popular)


def signals(counts: Counts, history: History, own: bool) -> dict[str, tuple[NDArray, NDArray]]:
    """The signals that depend on the history, each as items and values. An item's values add up.

    With `own=False` it leaves out those that concern only the history's own items.
    """
    items, ages = history.items[-FOLLOWED_LINES:], history.ages[-FOLLOWED_LINES:]
    items, ages = items[is_followed := ages < FOLLOWED_BASKETS], ages[is_followed]
    shares = (1 - FOLLOWS_FADE) * FOLLOWS_FADE**ages / np.bincount(ages)[ages]
    strengths = counts.strengths[items] * shares.astype(np.float32)[:, None]
    found = {"follows": (counts.followers[items].ravel(), strengths.ravel())}
    if not own:
        return found
    ordered = np.sort(history.items)
    # The first place of each item in `ordered` gets its sums, and any other place gets 0.
    places = ordered.searchsorted(history.items)
    times = np.bincount(places, minlength=len(places))
    recent = np.bincount(places, OWN_FADE**history.ages, len(places))
    values = {"seen": times > 0, "own": np.log1p(times), "own_recent": np.log1p(3 * recent)}
    return found | {name: (ordered, value) for name, value in values.items()}


def additions(counts: Counts, weights: Weights, history: History) -> tuple[NDArray, NDArray]:
    """The rest of the scores, as items and amounts for `np.add.at`."""
    found = signals(counts, history, own=any((weights.seen, weights.own, weights.own_recent)))
    amounts = [getattr(weights, name) * values for name, (_, values) in found.items()]
    items = np.concatenate([items for items, _ in found.values()], dtype=np.intp)
    return items, np.concatenate(amounts, dtype=np.float32)
