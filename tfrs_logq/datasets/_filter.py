"""Drops low ratings, and users and items with too few rows."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np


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


def rated_enough(ratings: np.ndarray, minimums: Minimums) -> np.ndarray:
    """Marks the rows that reach the lowest rating."""
    stays = ratings >= (-math.inf if minimums.rating is None else minimums.rating)
    if not stays.any():
        raise ValueError(
            f"min_rating (--min-rating) is {minimums.rating}, which leaves no row: "
            f"the highest rating is {ratings.max()}."
        )
    return stays


def with_enough_rows(users: np.ndarray, items: np.ndarray, minimums: Minimums) -> np.ndarray:
    """Lists the largest set of rows in which every user and item has enough."""
    rows = np.arange(len(users))
    # Dropping an item can take a user below the minimum, and the other way round.
    while True:
        stays = np.bincount(users)[users] >= minimums.user_rows
        stays &= np.bincount(items)[items] >= minimums.item_rows
        if stays.all():
            break
        rows, users, items = rows[stays], users[stays], items[stays]
    if not len(rows):
        raise ValueError(
            f"min_user_rows={minimums.user_rows} (--min-user-rows) and min_item_rows="
            f"{minimums.item_rows} (--min-item-rows) leave no row. Lower one of them."
        )
    return rows
