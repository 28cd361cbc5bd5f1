"""Drops low ratings, and users and items with too few rows."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from tfrs_logq.datasets._interactions import Interactions, select, select_rows


@dataclass(frozen=True)
class Minimums:
    """What a row, its user and its item must reach for the row to stay."""

    rating: float | None
    user_rows: int
    item_rows: int

    def __post_init__(self) -> None:
        rating = self.rating
        if rating is not None and not (isinstance(rating, Real) and math.isfinite(rating)):
            raise ValueError(f"min_rating must be a finite number or None, got {rating!r}.")
        for name, rows in (("min_user_rows", self.user_rows), ("min_item_rows", self.item_rows)):
            if not isinstance(rows, Integral) or rows < 1:
                raise ValueError(f"{name} must be a positive integer, got {rows!r}.")


def keep_at_least(log: Interactions, minimums: Minimums) -> Interactions:
    """The largest part of the log that meets all minimums, with its ids numbered afresh."""
    rows = np.arange(len(log.pairs))
    if minimums.rating is not None and log.ratings is not None:
        rows = rows[log.ratings >= minimums.rating]
        if not len(rows):
            raise ValueError(
                f"min_rating (--min-rating) is {minimums.rating}, which leaves no row: "
                f"the highest rating is {log.ratings.max()}."
            )
    # Dropping an item can take a user below the minimum, and the other way round.
    while True:
        users, items = log.pairs[rows].T
        stays = np.bincount(users)[users] >= minimums.user_rows
        stays &= np.bincount(items)[items] >= minimums.item_rows
        if stays.all():
            break
        rows = rows[stays]
    if not len(rows):
        raise ValueError(
            f"min_user_rows={minimums.user_rows} (--min-user-rows) and min_item_rows="
            f"{minimums.item_rows} (--min-item-rows) leave no row. Lower one of them."
        )
    return log if len(rows) == len(log.pairs) else _without_unused_ids(select_rows(log, rows))


def _without_unused_ids(log: Interactions) -> Interactions:
    users, user_rows = np.unique(log.pairs[:, 0], return_inverse=True)
    items, item_rows = np.unique(log.pairs[:, 1], return_inverse=True)
    return replace(
        log,
        pairs=np.stack([user_rows, item_rows], axis=1).astype(np.int64),
        user_ids=log.user_ids[users],
        item_ids=log.item_ids[items],
        titles=select(log.titles, items),
        genres=select(log.genres, items),
    )
