"""The in-memory form of an interaction log."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


# eq=False: a generated __eq__ would ask arrays for a single truth value.
@dataclass(frozen=True, eq=False)
class Interactions:
    """A log of (user, item) events, with ids numbered as rows of embedding tables.

    Attributes:
        pairs: int64 `[N, 2]` of (user row, item row), in the order of the log.
        user_ids: The id of each user row, as `str`.
        item_ids: The id of each item row, as `str`.
        timestamps: `[N]`, or None. Numbers are kept; dates become Unix seconds.
        titles: The title of each item row, for the named MovieLens sets.
        genres: The genres of each item row, joined by `|`, for the named MovieLens sets.
        ratings: float64 `[N]` of ratings or weights, or None if none were read.
    """

    pairs: NDArray[np.int64]
    user_ids: np.ndarray
    item_ids: np.ndarray
    timestamps: np.ndarray | None = None
    titles: np.ndarray | None = None
    genres: np.ndarray | None = None
    ratings: np.ndarray | None = None

    @property
    def num_users(self) -> int:
        """The size of the user vocabulary."""
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        """The size of the item vocabulary."""
        return len(self.item_ids)


def users_and_items(name: str, log: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """The two columns of an argument that may have been built by hand."""
    if not isinstance(log, Interactions):
        raise TypeError(f"{name} must be an Interactions, got {type(log).__name__}.")
    pairs = np.asarray(log.pairs, dtype=np.int64)
    if pairs.shape[1:] != (2,):
        raise ValueError(f"{name}.pairs must have the shape [N, 2], got {list(pairs.shape)}.")
    if log.timestamps is not None and len(log.timestamps) != len(pairs):
        raise ValueError(
            f"{name} has {len(pairs)} pairs and {len(log.timestamps)} timestamps; "
            "expected one for each pair, or None."
        )
    return pairs[:, 0], pairs[:, 1]


def select_rows(log: Interactions, keep: np.ndarray) -> Interactions:
    """The events that `keep` lists, with the whole vocabularies."""
    # A caller who replaced `pairs` may not know of `ratings`, which then belong to other rows.
    has_ratings = log.ratings is not None and len(log.ratings) == len(log.pairs)
    return replace(
        log,
        pairs=np.take(log.pairs, keep, axis=0),
        timestamps=_select(log.timestamps, keep),
        ratings=_select(log.ratings if has_ratings else None, keep),
    )


def _select(values: np.ndarray | None, keep: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[keep]
