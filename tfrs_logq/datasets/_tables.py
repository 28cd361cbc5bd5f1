"""Turns a pandas table into `Interactions`."""

import numpy as np
import pandas as pd

from tfrs_logq.datasets._columns import by_position, find_columns
from tfrs_logq.datasets._filter import rated_enough, with_enough_rows
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._lists import explode
from tfrs_logq.datasets._options import ColumnNames, Reading
from tfrs_logq.datasets._ratings import parse_ratings
from tfrs_logq.datasets._times import parse_times


def pick_columns(frame: pd.DataFrame, names: ColumnNames) -> pd.DataFrame:
    """Finds each role among a frame's columns and named index levels, and numbers rows from 1."""
    if list(frame.columns) == list(range(frame.shape[1])) and not any(frame.index.names):
        names = by_position(names)
    columns = [column for _, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append(frame.index.get_level_values(level).to_series())
    positions = find_columns([str(column.name) for column in columns], names)
    rows = pd.RangeIndex(1, len(frame) + 1)
    return pd.DataFrame({role: columns[at].set_axis(rows) for role, at in positions.items()})


def from_table(table: pd.DataFrame, reading: Reading) -> Interactions:
    """Takes columns named after their roles, indexed by the row to cite in errors.

    Each column is read as late as it can be, so that a row that is dropped stops nobody.
    """
    time_format = reading.time_format
    if reading.names.has_lists and not table.empty:
        table = explode(table, reading.list_separator, time_format)
    if table.empty:
        raise ValueError("found no interactions; expected at least one row of values.")
    if time_format is not None and "time" not in table:
        raise ValueError(f"time_format is {time_format!r}, but there is no time column to read.")
    if "rating" in table:
        table = table.assign(rating=parse_ratings(table["rating"]))
        table = table[rated_enough(table["rating"].to_numpy(), reading.minimums)]
    users, user_ids = number_ids(table["user"], "user")
    items, item_ids = number_ids(table["item"], "item")
    rows = with_enough_rows(users, items, reading.minimums)
    if len(rows) < len(table):
        table = table.iloc[rows]
        kept_users, users = np.unique(users[rows], return_inverse=True)
        kept_items, items = np.unique(items[rows], return_inverse=True)
        user_ids, item_ids = user_ids[kept_users], item_ids[kept_items]
    return Interactions(
        pairs=np.stack([users, items], axis=1, dtype=np.int64),
        user_ids=user_ids,
        item_ids=item_ids,
        timestamps=parse_times(table["time"], time_format) if "time" in table else None,
        ratings=table["rating"].to_numpy(copy=True) if "rating" in table else None,
    )
