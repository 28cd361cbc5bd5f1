"""Warns of a log that was probably not read as it was meant. It never changes the reading."""

import re
import warnings

import numpy as np

from tfrs_logq.datasets._interactions import Interactions

_NO_VALUE = frozenset(
    ["NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "nan", "NaN", r"\N", "(null)"]
)
# In a smaller log, items may well not recur.
_MIN_ROWS, _MIN_USERS = 20, 10
_OWN_ITEM_SHARE = 0.9
_SAMPLE_SIZE = 1000
_LISTS_ADVICE = "set lists=True (--lists), or lists to their separator"


def warn_of_misreading(log: Interactions, num_known_items: int) -> None:
    """One warning, with all that was seen. Items below `num_known_items` occur in another log."""
    user_rows = np.bincount(log.pairs[:, 0], minlength=log.num_users)
    item_rows = np.bincount(log.pairs[:, 1], minlength=log.num_items)
    findings = [
        _no_value("user", log.user_ids, user_rows),
        _no_value("item", log.item_ids, item_rows),
        _own_items(log, user_rows, item_rows[num_known_items:])
        or _lists(log.item_ids[item_rows > 0]),
    ]
    if any(findings):
        seen = " ".join(filter(None, findings))
        warnings.warn(f"This log may not be read as you meant. {seen}", stacklevel=3)


def _no_value(role: str, ids: np.ndarray, rows: np.ndarray) -> str | None:
    # Among ids with equally many rows, a real one clears the others.
    busiest = ids[rows == rows.max()]
    if not _NO_VALUE.issuperset(busiest):
        return None
    return (
        f"The {role} {busiest[0]!r} has {rows.max():,} row(s), more than any other. If that means "
        f"no {role}, drop those rows from a pandas DataFrame, and load that."
    )


def _own_items(log: Interactions, user_rows: np.ndarray, new_item_rows: np.ndarray) -> str | None:
    num_rows, num_own = len(log.pairs), np.count_nonzero(new_item_rows == 1)
    is_small = num_rows < _MIN_ROWS or np.count_nonzero(user_rows) < _MIN_USERS
    if is_small or num_own < _OWN_ITEM_SHARE * num_rows:
        return None
    return (
        f"Nearly every row has an item of its own ({num_own:,} of {num_rows:,}), such as "
        f"{log.item_ids[log.pairs[0, 1]][:60]!r}. If that is no item, choose another item_column "
        f"(--item-column). If the cells are lists, {_LISTS_ADVICE}."
    )


def _lists(ids: np.ndarray) -> str | None:
    """Lists recur where they are short, or where each of a user's rows holds the history."""
    sample = ids[:: len(ids) // _SAMPLE_SIZE + 1]
    parts = {id_: re.split(r"[\s,;|]+", id_) for id_ in sample}
    # A title has words without a digit, and an id that is made of parts has always as many.
    lengths = {
        id_: len(words)
        for id_, words in parts.items()
        if re.fullmatch(r"\[.*\]", id_) or all(re.search(r"\d", word) for word in words)
    }
    num_lists = sum(length > 1 for length in lengths.values())
    if 2 * num_lists <= len(sample) or len(set(lengths.values())) < 2:
        return None
    example = max(lengths, key=lengths.__getitem__)
    return f"Most items look like lists, such as {example[:60]!r}. If they are, {_LISTS_ADVICE}."
