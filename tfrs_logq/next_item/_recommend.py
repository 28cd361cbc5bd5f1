"""A list for each user of a log."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrs_logq import datasets, serving

_USERS_AT_ONCE = 1024


def recommend_to_all(
    recommender: serving.Recommender, log: datasets.Interactions, k: int = 10, **options: Any
) -> Iterator[tuple[str, serving.Recommendations]]:
    """Yields the id of each user of `log`, with the list for all of that user's baskets.

    The log may have users and items that training never saw. `options` are those of `recommend`.
    """
    if (only := options.pop("only", None)) is not None:
        recommender = recommender.among(only)
    if isinstance(options.get("exclude"), Iterator):
        options["exclude"] = list(options["exclude"])
    baskets = datasets.baskets(log)
    firsts = baskets.users.searchsorted(np.arange(log.num_users + 1))

    def history(user: int) -> list[list[str]]:
        bounds = itertools.pairwise(baskets.starts[firsts[user] : firsts[user + 1] + 1].tolist())
        return [log.item_ids[baskets.items[start:end]].tolist() for start, end in bounds]

    for start in range(0, log.num_users, _USERS_AT_ONCE):
        users = range(start, min(start + _USERS_AT_ONCE, log.num_users))
        answers = recommender.recommend_batch(list(map(history, users)), k, **options)
        yield from zip(log.user_ids[start : users.stop].tolist(), answers, strict=True)
