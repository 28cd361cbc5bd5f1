"""Puts the rows of a log in the order in which they happened."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfrs_logq.datasets._interactions import Interactions

# The chance that this many runs of equal times all ascend by accident is about one in a million.
_MIN_SORTED_RUNS = 20
_ROWS_EXAMINED = 100_000
# A program may have sorted the ids as integers, as text, or as text without its case.
_ID_ORDERS: tuple[Callable, ...] = (lambda id_: (len(id_), id_), str, str.casefold)


def sort_by(keys: list[np.ndarray], order: np.ndarray | None = None) -> np.ndarray:
    """Like `np.lexsort`, but several times faster for most integers. `order` breaks the ties."""
    for key in keys:
        order = _stable_order(key) if order is None else order[_stable_order(key[order])]
    assert order is not None
    return order


def _stable_order(keys: np.ndarray) -> np.ndarray:
    if keys.dtype.kind == "i" and (keys[1:] < keys[:-1]).any():
        lowest, row_bits = keys.min(), len(keys).bit_length()
        if (int(keys.max()) - int(lowest)).bit_length() + row_bits < 64:
            # With the row's number in the low bits, NumPy's quick, unstable sort will do.
            packed = np.subtract(keys, lowest, dtype=np.int64)
            packed <<= row_bits
            packed |= np.arange(len(keys))
            packed.sort()
            packed &= 2**row_bits - 1
            return packed
    return np.argsort(keys, kind="stable")


def require_known_order(log: Interactions, purpose: str) -> None:
    """Raises if `purpose` would have to guess which of two rows came first."""
    if log.timestamps is None and (column := log._unread_date_column) is not None:
        raise ValueError(
            f"{purpose} depends on the order of the rows, but the column {column!r} was not read "
            f"as their times. If it holds them, load the log with time_column={column!r} "
            '(--time-column). If the rows are already oldest first, load it with time_column="".'
        )
    if log.timestamps is not None and np.isnan(log.timestamps).any():
        raise ValueError(f"{purpose} needs a time for every row, but the timestamps hold a NaN.")


def note_item_order(log: Interactions) -> Interactions:
    """Marks a log in which each user's rows with equal times ascend by item."""
    if log.timestamps is None or log._is_sorted_by_item:
        return log
    pairs = np.asarray(log.pairs, dtype=np.int64)
    # In a large log, every second, fourth or eighth user is enough to tell.
    stride = 2 ** (len(pairs) // _ROWS_EXAMINED).bit_length()
    rows = np.flatnonzero(pairs[:, 0] % stride == 0)
    rows = rows[sort_by([log.timestamps[rows], pairs[rows, 0]])]
    (users, items), times = pairs[rows].T, log.timestamps[rows]
    is_tie = (users[1:] == users[:-1]) & (times[1:] == times[:-1])
    steps = np.flatnonzero(is_tie & (items[1:] != items[:-1]))
    if len(np.unique(np.cumsum(~is_tie)[steps])) < _MIN_SORTED_RUNS:
        return log
    ids = np.asarray(log.item_ids)[items[steps[:, None] + [0, 1]]]
    ascends = (items[steps] < items[steps + 1]).all() or any(
        all(key(str(first)) <= key(str(second)) for first, second in ids) for key in _ID_ORDERS
    )
    return replace(log, _is_sorted_by_item=bool(ascends))


def time_order(log: Interactions, *, per_user: bool) -> np.ndarray:
    """Row numbers by time, or by user and then time.

    Rows with equal times keep the order of the log, or reverse it if the newest rows come first.
    If `note_item_order` has marked the log they are shuffled instead, because their order would
    give the next item away.
    """
    users, items = np.asarray(log.pairs, dtype=np.int64).T
    keys = [] if log.timestamps is None else [log.timestamps]
    if keys and log._is_sorted_by_item:
        # The random key depends only on the row's pair, so all parts of a log are shuffled alike.
        of_user = np.random.default_rng(0).integers(2**63, size=log.num_users) | 1
        of_item = np.random.default_rng(1).integers(2**63, size=log.num_items)
        keys.insert(0, (of_user[users] * of_item[items]) >> 32)
    ties = np.arange(len(users))[::-1] if _is_newest_first(log.timestamps, users) else None
    return sort_by([*keys, users] if per_user else keys, ties)


def _is_newest_first(times: np.ndarray | None, users: np.ndarray) -> bool:
    """Whether times fall and never rise, in the whole log or within each user's run of rows."""
    if times is None:
        return False
    rises, falls, is_same_user = times[1:] > times[:-1], times[1:] < times[:-1], np.diff(users) == 0
    is_grouped = np.count_nonzero(~is_same_user) < np.count_nonzero(np.bincount(users))
    if is_grouped and (is_same_user & (rises | falls)).any():
        rises, falls = rises & is_same_user, falls & is_same_user
    return bool(falls.any() and not rises.any())
