"""A list for each user of a log."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrs_logq import datasets, serving
from tfrs_logq.datasets._interactions import check_numbers
from tfrs_logq.datasets._order import note_item_order, require_known_order, time_order

_USERS_AT_ONCE = 1024


def recommend_to_all(
    recommender: serving.Recommender, log: datasets.Interactions, k: int = 10, **options: Any
) -> Iterator[tuple[str, serving.Recommendations]]:
    """Yields the id of each user of `log`, with the list for that user's whole history.

    The log may have users and items that training never saw. `options` are those of `recommend`.
    """
    users, items = check_numbers("log", log)
    require_known_order(log, "A user's history")
    # Not `datasets.histories`, which would pad every user to the length of the most active one.
    items = items[time_order(note_item_order(log), per_user=True)]
    bounds = np.r_[0, np.bincount(users, minlength=log.num_users).cumsum()]
    for start in range(0, log.num_users, _USERS_AT_ONCE):
        numbers = range(start, min(start + _USERS_AT_ONCE, log.num_users))
        histories = [log.item_ids[items[bounds[u] : bounds[u + 1]]].tolist() for u in numbers]
        answers = recommender.recommend_batch(histories, k, **options)
        yield from zip(log.user_ids[start : numbers.stop].tolist(), answers, strict=True)
