"""Filters and numbers the rows that a reader found, and turns them into `Interactions`."""

import warnings

import numpy as np

from tfrs_logq.datasets import _skipping
from tfrs_logq.datasets._columns import LogTable
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._lists import explode
from tfrs_logq.datasets._misreading import lacks_id
from tfrs_logq.datasets._numbers import parse_ratings, parse_times
from tfrs_logq.datasets._options import LoadOptions
from tfrs_logq.datasets._order import note_item_order


def from_table(table: LogTable, options: LoadOptions) -> Interactions:
    """Parses each column as late as it can, so that a dropped row causes no error."""
    rows, time_format = table.rows, options.time_format
    if len(rows):
        rows = _skipping.selected(rows, options)
    not_kept = len(table.rows) - len(rows)
    if options.lists and len(rows):
        rows = explode(rows, options)
    if rows.empty:
        raise ValueError("found no interactions; expected at least one row of values.")
    if time_format is not None and "time" not in rows:
        raise ValueError(f"time_format is {time_format!r}, but there is no time column to read.")
    users, user_ids = number_ids(rows["user"], "user")
    items, item_ids = number_ids(rows["item"], "item")
    no_user, no_item = lacks_id("user", users, user_ids), lacks_id("item", items, item_ids)
    kept, skipped = _skipping.remaining(rows, no_user, no_item)
    if skipped:
        warnings.warn(f"Rows were skipped: {_skipping.listed(skipped)}.", stacklevel=3)
    ratings = np.zeros(len(rows))
    if "rating" in rows:
        ratings[kept] = parse_ratings(rows["rating"].iloc[kept])
    if options.min_rating is not None:
        if (highest := ratings[kept].max()) < options.min_rating:
            raise ValueError(
                f"min_rating (--min-rating) is {options.min_rating}, which leaves no row: "
                f"the highest rating is {highest}."
            )
        kept = kept[ratings[kept] >= options.min_rating]
    kept = _with_enough_rows(kept, users, items, options)
    if len(kept) < len(rows):
        rows = rows.iloc[kept]
        kept_users, users = np.unique(users[kept], return_inverse=True)
        kept_items, items = np.unique(items[kept], return_inverse=True)
        user_ids, item_ids = user_ids[kept_users], item_ids[kept_items]
    log = Interactions(
        pairs=np.stack([users, items], axis=1, dtype=np.int64),
        user_ids=user_ids,
        item_ids=item_ids,
        timestamps=parse_times(rows["time"], time_format) if "time" in rows else None,
        ratings=ratings[kept] if "rating" in rows else None,
        skipped=({"that `keep` leaves out": not_kept} if not_kept else {}) | skipped,
        _unread_date_column=table.unread_date_column,
    )
    return note_item_order(log)


def _with_enough_rows(
    rows: np.ndarray, users: np.ndarray, items: np.ndarray, options: LoadOptions
) -> np.ndarray:
    """The largest subset of `rows` in which every user and item has enough."""
    users, items = users[rows], items[rows]
    # Dropping an item can take a user below the minimum, and the other way round.
    while len(rows):
        stays = np.bincount(users)[users] >= options.min_user_rows
        stays &= np.bincount(items)[items] >= options.min_item_rows
        if stays.all():
            return rows
        rows, users, items = rows[stays], users[stays], items[stays]
    raise ValueError(
        f"min_user_rows={options.min_user_rows} (--min-user-rows) and min_item_rows="
        f"{options.min_item_rows} (--min-item-rows) leave no row. Lower one of them."
    )
