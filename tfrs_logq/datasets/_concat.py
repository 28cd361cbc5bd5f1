"""Joins parts of a log."""

from dataclasses import replace
from typing import Any

import numpy as np

from tfrs_logq.datasets._interactions import Interactions, check_numbers
from tfrs_logq.datasets._order import note_item_order


def concat(first: Interactions, *others: Interactions) -> Interactions:
    """Joins parts of one log, such as train and validation for the histories that test needs.

    The rows of each part follow those of the one before, so give the earliest part first. The
    parts must share their numbering, as they do after `split` or `load(like=...)`.
    """
    parts = (first, *others)
    for number, part in enumerate(parts):
        check_numbers(f"parts[{number}]", part)
    most_users = max(parts, key=lambda part: part.num_users)
    most_items = max(parts, key=lambda part: part.num_items)
    numberings = [(part.user_ids, most_users.user_ids) for part in parts]
    numberings += [(part.item_ids, most_items.item_ids) for part in parts]
    if not all(np.array_equal(ids, longest[: len(ids)]) for ids, longest in numberings):
        raise ValueError(
            "The parts number their users or items differently. "
            "Load each file after the first with like= the one before."
        )
    rows: dict[str, Any] = {}
    for field in "pairs", "timestamps", "ratings":
        values = [getattr(part, field) for part in parts]
        if len({value is None for value in values}) > 1:
            raise ValueError(f"Only some of the parts have {field}; expected all or none.")
        rows[field] = None if values[0] is None else np.concatenate(values)
    dates = filter(None, (part._unread_date_column for part in parts))
    return replace(
        most_items,
        **rows,
        user_ids=most_users.user_ids,
        _unread_date_column=next(dates, None),
        _is_sorted_by_item=any(note_item_order(part)._is_sorted_by_item for part in parts),
    )
