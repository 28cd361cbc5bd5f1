"""Notices ids that are not what they seem: placeholders, lists, or another column's values."""

import re
import warnings

import numpy as np
import pandas as pd

from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._options import LoadOptions

PLACEHOLDERS = ["na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nan", r"\n", "nil"]
PLACEHOLDERS += ["undefined", "unknown", "(not set)", "anonymous", "guest", "#ref!", "#value!"]
# A smaller log says too little about its ids.
_MIN_ROWS, _MIN_IDS = 20, 10
_OWN_ITEM_SHARE = 0.9
_SAMPLE_SIZE = 1000
_LISTS_ADVICE = "set lists=True (--lists), or lists to their separator"


def lacks_id(role: str, numbers: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """True for an empty id, and for a placeholder such as "null" that is busier than every id."""
    counts = np.bincount(numbers[numbers >= 0])
    is_placeholder = pd.Index(ids, dtype="string").str.lower().isin(PLACEHOLDERS)
    is_placeholder &= counts > counts[~is_placeholder].max(initial=0)
    if is_placeholder.any() and len(ids) < _MIN_IDS:
        warnings.warn(
            f"The {role} {' or '.join(map(repr, ids[is_placeholder]))} has "
            f"{counts[is_placeholder].sum():,} row(s), more than any other, and may mean no "
            f"{role}. If it does, drop those rows.",
            stacklevel=2,
        )
        return numbers < 0
    return np.r_[is_placeholder, True][numbers]


def check_items(log: Interactions, options: LoadOptions) -> None:
    """Raises for lists that were read as single items, and warns of items that never recur.

    Items that occur in the log `like` count as recurring. If the caller said where the items are,
    the error becomes a warning.
    """
    num_known_items = 0 if options.like is None else options.like.num_items
    counts = np.bincount(log.pairs[:, 1], minlength=log.num_items)
    num_rows, num_own = len(log.pairs), np.count_nonzero(counts[num_known_items:] == 1)
    is_large = num_rows >= _MIN_ROWS and np.count_nonzero(np.bincount(log.pairs[:, 0])) >= _MIN_IDS
    if example := _longest_list(log.item_ids[counts > 0]):
        seen = (
            f"Most items look like lists, such as {example[:60]!r}. If they are, {_LISTS_ADVICE}."
        )
        if options.item_column is None and not options.line_per_user:
            raise ValueError(f"{seen} If they are not, name the item_column (--item-column).")
    elif is_large and num_own >= _OWN_ITEM_SHARE * num_rows:
        seen = (
            f"Nearly every row has an item of its own ({num_own:,} of {num_rows:,}), such as "
            f"{log.item_ids[log.pairs[0, 1]][:60]!r}. If that is no item, choose another "
            f"item_column (--item-column). If the cells are lists, {_LISTS_ADVICE}."
        )
    else:
        return
    warnings.warn(f"This log may not be read as you meant. {seen}", stacklevel=3)


def _longest_list(ids: np.ndarray) -> str | None:
    """An example, if most of the ids look like lists."""
    sample = ids[:: len(ids) // _SAMPLE_SIZE + 1]
    parts = {id_: re.split(r"[\s,;|]+", id_) for id_ in sample}
    # A title is no list, as some words have no digit. Nor is a compound id, as its length is fixed.
    lengths = {
        id_: len(words)
        for id_, words in parts.items()
        if re.fullmatch(r"\[.*\]", id_) or all(re.search(r"\d", word) for word in words)
    }
    num_lists = sum(length > 1 for length in lengths.values())
    if 2 * num_lists <= len(sample) or len(set(lengths.values())) < 2:
        return None
    return max(lengths, key=lengths.__getitem__)
