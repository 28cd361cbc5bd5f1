"""The in-memory form of an interaction log."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments


# eq=False: a generated __eq__ would ask arrays for a single truth value.
@dataclass(frozen=True, eq=False)
class Interactions:
    """A log of (user, item) events, in which users and items are numbered from 0.

    Attributes:
        pairs: int64 `[N, 2]` of (user number, item number), in the order of the log.
        user_ids: The id of each user number, as `str`.
        item_ids: The id of each item number, as `str`.
        timestamps: `[N]`, or None. Numbers are kept, and dates become Unix seconds.
        titles: The title of each item, for the named MovieLens sets.
        genres: The genres of each item, joined by `|`, for the named MovieLens sets.
        ratings: float64 `[N]` of ratings or weights, or None if none were read.
        skipped: For each reason, how many rows `load` left out.
        joined: How many items `with_features` found in both, in the log alone and in its table
            alone.
        read_with: The options that told `load` how to read it, which `next_item.fit` remembers.
    """

    pairs: NDArray[np.int64]
    user_ids: np.ndarray
    item_ids: np.ndarray
    timestamps: np.ndarray | None = None
    titles: np.ndarray | None = None
    genres: np.ndarray | None = None
    ratings: np.ndarray | None = None
    skipped: dict[str, int] = field(default_factory=dict, kw_only=True)
    joined: dict[str, int] = field(default_factory=dict, kw_only=True)
    read_with: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # What is known about the order of the rows. The parts of a log inherit it.
    _unread_date_column: str | None = field(default=None, repr=False, kw_only=True)
    _is_sorted_by_item: bool = field(default=False, repr=False, kw_only=True)

    @property
    def num_users(self) -> int:
        """The size of the user vocabulary."""
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        """The size of the item vocabulary."""
        return len(self.item_ids)


def check_numbers(name: str, log: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """Checks a log, which may have been built by hand, and returns its users and its items."""
    _arguments.instance(name, log, Interactions, "an Interactions")
    pairs = np.asarray(log.pairs, dtype=np.int64)
    if pairs.shape[1:] != (2,):
        raise ValueError(f"{name}.pairs must have the shape [N, 2], got {list(pairs.shape)}.")
    for noun, values in ("timestamps", log.timestamps), ("ratings", log.ratings):
        if values is not None and len(values) != len(pairs):
            raise ValueError(
                f"{name} has {len(pairs)} pairs and {len(values)} {noun}; "
                "expected one for each pair, or None."
            )
    users, items = pairs.T
    for role, numbers, size in ("user", users, log.num_users), ("item", items, log.num_items):
        if len(outside := numbers[(numbers < 0) | (numbers >= size)]):
            raise ValueError(
                f"{name}.pairs has the {role} number {outside[0]}; expected 0 to {size - 1}."
            )
    return users, items
