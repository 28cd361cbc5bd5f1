"""Logs in which each item is followed by the next one, round a circle."""

import pandas as pd

from tfrs_logq import datasets

NUM_ITEMS = 30


def sku(number):
    return f"{number % NUM_ITEMS:03}"


def walks(users, steps=6):
    """The newest rows come first, so that only the times give the order."""
    rows = [(f"u{user}", sku(user + step), step) for user in users for step in range(steps)]
    return pd.DataFrame(rows[::-1], columns=["user", "item", "time"])


def log_of(*frames):
    return datasets.load(pd.concat(frames, ignore_index=True))


def named(log, pairs):
    return {(log.user_ids[user], log.item_ids[item]) for user, item in pairs}
