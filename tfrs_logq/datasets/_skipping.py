"""Drops the rows that are no choice of an item by a user, and counts them."""

import numpy as np
import pandas as pd

from tfrs_logq._spelling import spelled
from tfrs_logq.datasets._misreading import PLACEHOLDERS
from tfrs_logq.datasets._numbers import as_text
from tfrs_logq.datasets._options import KEEP, LoadOptions


def selected(rows: pd.DataFrame, options: LoadOptions) -> pd.DataFrame:
    """The rows that `keep` asks for."""
    if "event" in rows and len(events := as_text(rows["event"]).value_counts()) > 1:
        raise ValueError(
            f"the column of events has several values, {events.index[:10].tolist()}, and not all "
            "may mean that the user likes the item. Give its name and those that do, as in "
            f"keep={{NAME: [{events.index[0]!r}]}} (--keep NAME={events.index[0]}), or keep all "
            'rows with keep={} (--keep "").'
        )
    for column, wanted in (options.keep or {}).items():
        codes, values = pd.factorize(as_text(rows[KEEP + column]))
        is_wanted = values.map(spelled).isin([spelled(str(value)) for value in wanted])
        if "*" in wanted:
            is_wanted = ~values.str.lower().isin(["", *PLACEHOLDERS])
        rows = rows[is_wanted[codes]]
        if rows.empty:
            raise ValueError(
                f"`keep` leaves no row: it asks for {wanted} in {column!r}, which holds "
                f"{values[:10].tolist()}."
            )
    return rows


def remaining(
    rows: pd.DataFrame, no_user: np.ndarray, no_item: np.ndarray
) -> tuple[np.ndarray, dict[str, int]]:
    """The positions of the rows that stay, and how many others each reason was the first for."""
    reasons = {"with no user": no_user, "with no item": no_item}
    if "quantity" in rows:
        # By its sign alone, which is clear however the digits are grouped.
        is_return = as_text(rows["quantity"]).str.match("[-\u2212(][ 0.,]*[1-9]|.*[1-9].*-$")
        reasons["with a negative quantity"] = is_return.to_numpy(bool)
    table = np.array(list(reasons.values()))
    is_skipped = table.any(0)
    counts = np.bincount(table.argmax(0)[is_skipped], minlength=len(table)).tolist()
    skipped = {reason: count for reason, count in zip(reasons, counts, strict=True) if count}
    if 2 * is_skipped.sum() > is_skipped.size:
        raise ValueError(
            f"more than half of the {is_skipped.size:,} rows would be skipped: {listed(skipped)}. "
            "Check the columns. To keep the rows that have a value in some column, give it the "
            'value "*" in keep, as in --keep "customer=*".'
        )
    return np.flatnonzero(~is_skipped), skipped


def listed(skipped: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
