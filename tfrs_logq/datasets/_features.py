"""Matches a table of item features to a log."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments
from tfrs_logq._optional import require
from tfrs_logq.datasets._interactions import Interactions

if TYPE_CHECKING:
    import pandas as pd


def with_features(
    log: Interactions, table: "str | os.PathLike[str] | pd.DataFrame"
) -> tuple[Interactions, NDArray[np.float32]]:
    """Matches a table of item ids and numbers to the log, by id.

    Items that are only in the table are appended to the log's items. That changes `num_items`, so
    call this before anything is padded. Items that the table lacks get zeros, and if that is most
    of them it raises.

    Args:
        log: The log.
        table: A pandas DataFrame, or the path of a CSV, JSON lines or Parquet file, with one row
            for each item. The ids are in a column with a usual name for items or the name
            "id", or else in the first. Each other column holds a number or a list of numbers.

    Returns:
        The log with all of the items, and their features as float32 `[num_items, F]`.
    """
    _arguments.instance("log", log, Interactions, "an Interactions")
    require("pandas")
    import pandas as pd

    from tfrs_logq.datasets import _feature_table, _files, _ids

    if isinstance(table, str | os.PathLike):
        with _files.citing(path := Path(table).expanduser()):
            ids, values = _feature_table.ids_and_values(_feature_table.read(path))
    else:
        _arguments.instance("table", table, pd.DataFrame, "a path or a pandas DataFrame")
        ids, values = _feature_table.ids_and_values(table)
    numbers, item_ids = _ids.extend_ids(log.item_ids, ids)
    if 2 * (num_matched := np.count_nonzero(numbers < log.num_items)) < log.num_items:
        raise ValueError(
            f"`table` has only {num_matched:,} of the log's {log.num_items:,} items; expected at "
            f"least half. Its ids look like {ids[0]!r}, and the log's like {item_ids[0]!r}."
        )
    features = np.zeros((len(item_ids), values.shape[1]), dtype=np.float32)
    features[numbers] = values
    blank = np.full(len(item_ids) - log.num_items, "", dtype=object)
    titles, genres = (
        None if texts is None else np.concatenate([texts, blank])
        for texts in (log.titles, log.genres)
    )
    return replace(log, item_ids=item_ids, titles=titles, genres=genres), features
