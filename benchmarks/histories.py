"""Reads users' histories, and packs them into rows that hold almost no padding."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PADDING = 0
# This many positions in a row share one list of seen items, which makes the lists cheap.
STRIDE = 4

Ids = NDArray[np.int32]


class Window(NamedTuple):
    """The positions from `start` up to `stop` of one user's history."""

    user: int
    start: int
    stop: int


class Rows(NamedTuple):
    """Each is [rows, length]. Padding has the user -1."""

    items: Ids
    users: Ids
    positions: Ids  # in the user's history


class Batch(NamedTuple):
    items: Ids
    users: Ids
    targets: Ids  # [rows * length / STRIDE, STRIDE]
    seen: Ids  # one list for each row of `targets`


def read_histories(path: str | Path) -> list[Ids]:
    """Reads lines of `user item`, each user's in time order. The file may be compressed."""
    users, items = np.loadtxt(path, np.int32, ndmin=2, unpack=True)
    if items.min() <= PADDING:
        raise ValueError(f"Items must count from 1, but {path} holds the item {items.min()}.")
    order = np.argsort(users, kind="stable")
    histories = np.split(items[order], np.flatnonzero(np.diff(users[order])) + 1)
    if (fewest := min(map(len, histories))) < 4:
        raise ValueError(f"Each user needs at least 4 items, but one in {path} has {fewest}.")
    return histories


def latest_rows(histories: Sequence[Ids], length: int) -> Rows:
    """Each user's last `length` items."""
    windows = [Window(user, max(len(h) - length, 0), len(h)) for user, h in enumerate(histories)]
    return _packed(histories, windows, length)


def epoch(
    histories: Sequence[Ids], length: int, rows: int, num_seen: int, random: np.random.Generator
) -> Iterator[Batch]:
    """Every item but a user's first is a target once. Long histories are cut at random places."""
    windows = []
    for user, history in enumerate(histories):
        count = len(history) - 1
        first = 0 if count <= length else -int(random.integers(length))
        for start in range(first, count, length):
            windows.append(Window(user, max(start, 0), min(start + length, count)))
    packed = _packed(histories, [windows[i] for i in random.permutation(len(windows))], length)

    # Padding before each history lets a list of seen items reach back past its start.
    stream = np.concatenate([np.pad(history, (num_seen, 0)) for history in histories])
    starts = np.cumsum([num_seen + len(h) for h in histories]) - [len(h) for h in histories]
    lists = np.lib.stride_tricks.sliding_window_view(stream, num_seen)
    order = random.permutation(len(packed.items))
    for first in range(0, len(order), rows):
        items, users, positions = (part[order[first : first + rows]] for part in packed)
        missing = [(0, rows - len(items)), (0, 0)]
        # Padding points at the end of the padding that the stream starts with.
        following = np.where(users < 0, num_seen - 1, starts[users] + positions + 1)
        following = np.pad(following, missing, constant_values=num_seen - 1).reshape(-1, STRIDE)
        yield Batch(
            np.pad(items, missing),
            np.pad(users, missing, constant_values=-1),
            targets=stream[following],
            seen=lists[np.maximum(following.max(axis=1) - num_seen, 0)],
        )


def _packed(histories: Sequence[Ids], windows: Sequence[Window], length: int) -> Rows:
    """Fills each row with the longest windows that still fit. Each starts at a whole stride."""
    by_strides: list[list[Window]] = [[] for _ in range(length // STRIDE + 1)]
    for window in windows:
        by_strides[-((window.start - window.stop) // STRIDE)].append(window)
    rows = []
    while any(by_strides):
        row = np.full((3, length), [[PADDING], [-1], [0]], np.int32)
        used = 0
        for strides in range(length // STRIDE, 0, -1):
            while by_strides[strides] and used + strides * STRIDE <= length:
                user, start, stop = by_strides[strides].pop()
                items, users, positions = row[:, used : used + stop - start]
                items[:], users[:] = histories[user][start:stop], user
                positions[:] = np.arange(start, stop)
                used += strides * STRIDE
        rows.append(row)
    return Rows(*np.stack(rows, axis=1))
