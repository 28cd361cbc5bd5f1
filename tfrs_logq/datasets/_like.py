"""Gives one log the numbering of another."""

from dataclasses import replace

import numpy as np

from tfrs_logq.datasets._interactions import Interactions


def number_like(log: Interactions, other: Interactions) -> Interactions:
    """Ids keep the numbers that they have in `other`, and new ones follow."""
    users, user_ids = _extend(other.user_ids, log.user_ids)
    items, item_ids = _extend(other.item_ids, log.item_ids)

    def per_item(known: np.ndarray | None, own: np.ndarray | None) -> np.ndarray | None:
        if known is None and own is None:
            return None
        merged = np.full(len(item_ids), "", dtype=object)
        if known is not None:
            merged[: len(known)] = known
        if own is not None:
            merged[items] = own
        return merged

    return replace(
        log,
        pairs=np.stack([users[log.pairs[:, 0]], items[log.pairs[:, 1]]], axis=1),
        user_ids=user_ids,
        item_ids=item_ids,
        titles=per_item(other.titles, log.titles),
        genres=per_item(other.genres, log.genres),
    )


def _extend(known: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each of `ids`, and the vocabulary that holds both."""
    # `str`, because a log that was built by hand may have integers for ids.
    number_of = {str(id_): number for number, id_ in enumerate(known)}
    if len(number_of) < len(known):
        raise ValueError("like has an id twice; expected each user and item to have one number.")
    numbers = [number_of.setdefault(id_, len(number_of)) for id_ in ids]
    return np.array(numbers, dtype=np.int64), np.array(list(number_of), dtype=object)
