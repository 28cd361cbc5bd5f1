"""Train/test splits."""

from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from tfrs_logq.datasets._interactions import Interactions


def split(
    interactions: Interactions, *, test_fraction: float = 0.2, by: str = "random", seed: int = 0
) -> tuple[Interactions, Interactions]:
    """Splits a log into (train, test), which share its vocabularies and keep its order.

    All repeats of a (user, item) pair go to the same side, so no test pair is trained on.

    Args:
        interactions: The log.
        test_fraction: The share of distinct pairs to hold out.
        by: "random", or "time" to hold out the pairs that first appear latest.
        seed: Fixes the random choice, and the choice among equal times.
    """
    if not isinstance(interactions, Interactions):
        raise TypeError(f"interactions must be an Interactions, got {type(interactions).__name__}.")
    if not isinstance(test_fraction, Real) or not 0 < test_fraction < 1:
        raise ValueError(f"test_fraction must be above 0 and below 1, got {test_fraction!r}.")
    if by not in ("random", "time"):
        raise ValueError(f"by must be 'random' or 'time', got {by!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, got {seed!r}.")
    times = interactions.timestamps
    if by == "time" and times is None:
        raise ValueError(
            "by='time' needs timestamps, and this log has none. "
            "Name their column with time_column (--time-column) when you load it."
        )

    users, items = np.asarray(interactions.pairs, dtype=np.int64).T
    distinct, pair_of_event = np.unique(users * interactions.num_items + items, return_inverse=True)
    num_test = round(test_fraction * len(distinct))
    if not 0 < num_test < len(distinct):
        raise ValueError(
            f"test_fraction={test_fraction} of {len(distinct)} distinct pairs leaves the "
            f"{'train' if num_test else 'test'} side empty; each side needs at least one pair."
        )

    order = np.random.default_rng(seed).permutation(len(distinct))
    if by == "time" and times is not None:
        first_seen = np.full(len(distinct), times.max())
        np.minimum.at(first_seen, pair_of_event, times)
        order = order[np.argsort(first_seen[order], kind="stable")]
    held_out = np.zeros(len(distinct), dtype=bool)
    held_out[order[-num_test:]] = True
    in_test = held_out[pair_of_event]
    return _select(interactions, ~in_test), _select(interactions, in_test)


def _select(interactions: Interactions, keep: np.ndarray) -> Interactions:
    times = interactions.timestamps
    return replace(
        interactions,
        pairs=interactions.pairs[keep],
        timestamps=None if times is None else times[keep],
    )
