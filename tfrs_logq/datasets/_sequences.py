"""Turns a log into padded arrays of each user's items."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfrs_logq import _arguments
from tfrs_logq.datasets._interactions import Interactions, check_numbers
from tfrs_logq.datasets._order import note_item_order, require_known_order, time_order

_MAX_LENGTH = 100_000


def sequences(
    train: Interactions, length: int, *, padding_id: int | None = None
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Cuts each user's items into windows for next-item training.

    Each of a user's rows but the first is a target exactly once, in the order of their times.
    A long history is cut from its end, so that the latest window is full.

    Args:
        train: The log.
        length: The width of a window.
        padding_id: What fills the end of a short window. Defaults to `train.num_items`.

    Returns:
        `inputs` and `targets`, both `[S, length]`, where `targets[s, t]` is the item after
        `inputs[s, t]`; and `users`, `[S]`. Users and their windows come in order.
    """
    users, items = check_numbers("train", train)
    require_known_order(train, "`sequences`")
    length = _length(length)
    padding_id = _padding(padding_id, train.num_items)
    counts = np.bincount(users, minlength=train.num_users)
    if counts.max(initial=0) < 2:
        raise ValueError("`train` has no user with two rows, so there is no next item to learn.")
    num_windows = np.ceil(np.maximum(counts - 1, 0) / float(length)).astype(np.int64)
    _check_size((2, int(num_windows.sum()), length), "Give a smaller `length`.")

    owners = np.repeat(np.arange(train.num_users), num_windows)
    later_windows = np.cumsum(num_windows)[owners] - 1 - np.arange(len(owners))
    user_ends = np.cumsum(counts)
    ends = user_ends[owners] - 1 - later_windows * length
    sizes = ends - (user_ends - counts)[owners]
    items = items[time_order(note_item_order(train), per_user=True)]
    inputs = _windows(items, ends, sizes, length, padding_id)
    return inputs, _windows(items, ends + 1, sizes, length, padding_id), owners


def histories(
    train: Interactions,
    length: int | None = None,
    *,
    per: str = "user",
    padding_id: int | None = None,
) -> NDArray[np.int64]:
    """Returns each user's latest items, with the earliest of them first.

    Args:
        train: The log.
        length: How many items to keep. None keeps all, at the width of the longest history.
        per: "user" gives `[num_users, length]`, for serving and for `exclude_ids`. "row" gives a
            line for each of `train.pairs`, with the items before that row. Train on the latter,
            since a user's whole history holds the target.
        padding_id: What fills the end of a short history. Defaults to `train.num_items`.
    """
    users, items = check_numbers("train", train)
    per_row = _arguments.one_of("per", per, ("user", "row")) == "row"
    if per_row or length is not None:
        require_known_order(train, "`histories` with a `length` or per='row'")
    padding_id = _padding(padding_id, train.num_items)
    counts = np.bincount(users, minlength=train.num_users)
    if length is None:
        longest = int(counts.max(initial=0))
        length = max(longest - 1 if per_row else longest, 1)
        advice = "The longest history sets the width: give a `length`, to keep the latest items."
    else:
        length, advice = _length(length), "Give a smaller `length`."
    if per_row:
        advice += " Or train on `sequences`, which holds each row only twice."
    _check_size((len(users) if per_row else train.num_users, length), advice)

    order = time_order(note_item_order(train), per_user=True)
    ends, sizes = np.cumsum(counts), counts
    if per_row:
        starts = ends - counts
        ends = np.empty_like(order)
        ends[order] = np.arange(len(order))
        sizes = ends - starts[users]
    return _windows(items[order], ends, sizes, length, padding_id)


def _length(length: int) -> int:
    if _arguments.integer("length", length) > _MAX_LENGTH:
        raise ValueError(f"`length` is {length:,}, and the limit is {_MAX_LENGTH:,}.")
    return int(length)


def _padding(padding_id: int | None, num_items: int) -> int:
    if padding_id is None:
        return num_items
    padding_id = _arguments.integer("padding_id", padding_id, minimum=None)
    if 0 <= padding_id < num_items or abs(padding_id) >= 2**63:
        raise ValueError(
            f"`padding_id` must be an int64 that is no item's number (0 to {num_items - 1}), "
            f"got {padding_id}. Leave it out to pad with {num_items}."
        )
    return padding_id


def _check_size(shape: tuple[int, ...], advice: str) -> None:
    # Linux would not raise a MemoryError. It grants the memory, and kills the process later.
    if (size := math.prod(shape)) > _arguments.LONGEST:
        raise ValueError(
            f"The result would be {' x '.join(f'{side:,}' for side in shape)} ids, or "
            f"{8 * size / 2**30:,.1f} GiB, and the limit is 16 GiB. {advice}"
        )


def _windows(
    items: np.ndarray, ends: np.ndarray, sizes: np.ndarray, length: int, padding_id: int
) -> NDArray[np.int64]:
    """Line i is the `sizes[i]` items before `ends[i]`, or the last `length`; then padding."""
    kept = np.minimum(sizes, length)
    # Whole lines are copied from a view, with no index for each entry.
    lines = sliding_window_view(np.pad(items, (0, length)), length)[ends - kept]
    np.copyto(lines, padding_id, where=np.arange(length) >= kept[:, None])
    return lines
