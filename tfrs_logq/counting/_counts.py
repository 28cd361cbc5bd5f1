"""Counts a log."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.datasets import Baskets

HALF_LIFE = 0.02  # as a share of the log's lines
# What a pair of items counts for if they are 0, 1, 2 and up to 10 baskets apart.
CLOSENESS = np.r_[2, np.arange(1, 11) ** -0.5]
NUM_FOLLOWERS = 64
# Pairs grow as the square of a basket's size, so a larger basket counts with only this many items.
MOST_LINES = 100
_PAIRS_AT_ONCE = 2**22


class Counts(NamedTuple):
    """The field names are those of a served folder's files.

    Attributes:
        users: [N] How many users had each item.
        recent: [N] The same, where a user counts for less the longer ago they last had it.
        followers: [N, K] The other items that most strongly come with each item, or soon after it.
        strengths: [N, K] How strongly each of those does, and 0 where there are fewer than K.
    """

    users: NDArray
    recent: NDArray
    followers: NDArray
    strengths: NDArray


def count(baskets: Baskets) -> Counts:
    """Counts the result of `datasets.baskets`. With no times, `recent` equals `users`."""
    freshness = np.ones(len(baskets.users))
    if baskets.times is not None:
        freshness = 0.5 ** (baskets.later_shares() / HALF_LIFE)
    # Each user counts once for an item, so that a bot makes no best-seller.
    pairs = baskets.per_line(baskets.users) * baskets.num_items + baskets.items
    order = np.argsort(pairs, kind="stable")
    latest = order[np.diff(pairs[order], append=-1) != 0]
    users, recent = (
        np.bincount(baskets.items[latest], weights, baskets.num_items).astype(np.float32)
        for weights in (None, baskets.per_line(freshness)[latest])
    )
    return Counts(users, recent, *_followers(baskets))


def _followers(baskets: Baskets) -> tuple[NDArray, NDArray]:
    """A follower is as strong as it is more frequent than chance, and weaker between hits."""
    lines = np.bincount(baskets.items, minlength=baskets.num_items)
    shares = lines / lines.sum()
    damping = ((lines + 1) / (lines[lines > 0].mean() + 1)) ** -0.25
    shape = baskets.num_items, min(NUM_FOLLOWERS, baskets.num_items)
    followers, strengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for item, (others, totals) in enumerate(_pairs(baskets)):
        lifts = np.log((1 + totals) / (1 + totals.sum() * shares[others]))
        values = np.where(others == item, 0, lifts.clip(0)) * damping[item] * damping[others]
        best = np.argsort(-values)[: shape[1]]
        followers[item, : len(best)], strengths[item, : len(best)] = others[best], values[best]
    return followers, strengths


def _pairs(baskets: Baskets) -> Iterator[tuple[NDArray, NDArray]]:
    """For each item, those that came with or after it, and the total of their pairs.

    A pair counts for its `CLOSENESS`, divided by the root of each basket's size.
    """
    from scipy.sparse import csr_array

    count, sizes = len(baskets.users), np.minimum(baskets.sizes, MOST_LINES)
    places = np.arange(len(baskets.items)) - baskets.per_line(baskets.starts[:-1])
    lines = np.repeat(sizes**-0.5, sizes), baskets.items[places < MOST_LINES]
    contents = csr_array((*lines, np.r_[0, sizes.cumsum()]), (count, baskets.num_items))
    holders, reach = contents.T.tocsr(), len(CLOSENESS)
    # A few items at a time, since all pairs would not fit in memory.
    num_pairs = reach * np.average(sizes, weights=sizes) * holders.indptr[:-1]
    cuts = np.flatnonzero(np.diff(num_pairs // _PAIRS_AT_ONCE, prepend=-1))
    for start, stop in itertools.pairwise([*cuts, baskets.num_items]):
        part = holders[start:stop]
        later = part.indices[:, None] + np.arange(reach)
        is_same_user = baskets.users.take(later, mode="clip") == baskets.users[part.indices, None]
        weights = part.data[:, None] * CLOSENESS * (is_same_user & (later < count))
        entries = weights.ravel(), np.minimum(later, count - 1).ravel(), reach * part.indptr
        totals = csr_array(entries, part.shape) @ contents
        for first, last in itertools.pairwise(totals.indptr.tolist()):
            yield totals.indices[first:last], totals.data[first:last]
