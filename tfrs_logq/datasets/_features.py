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
    log: Interactions,
    table: "str | os.PathLike[str] | pd.DataFrame",
    *,
    id_column: str | int | None = None,
    encoding: str | None = None,
) -> tuple[Interactions, NDArray[np.float32]]:
    """Matches a product table to the log, by id.

    Items that are only in the table are appended to the log's items. That changes `num_items`, so
    call this before anything is padded. Items that the table lacks get zeros, and if that is most
    of them it raises.

    Args:
        log: The log.
        table: A pandas DataFrame, or the path of a CSV, JSON lines or Parquet file, with one row
            for each item. A column holds numbers, lists of numbers, or text, which becomes hashed
            words. An empty number becomes the mean of its column.
        id_column: The name or position of the ids. By default they are in the column with a usual
            name for items or the name "id", or else in the first.
        encoding: That of a text file that is not UTF-8.

    Returns:
        The log with all of the items, and their features as float32 `[num_items, F]`.
    """
    _arguments.instance("log", log, Interactions, "an Interactions")
    _arguments.instance("id_column", id_column, str | int | None, "a name or a position")
    require("pandas")
    import pandas as pd

    from tfrs_logq.datasets import _feature_table, _files, _ids

    wanted = _feature_table.IdColumn(id_column, log.read_with.get("item_column"))
    if isinstance(table, str | os.PathLike):
        with _files.citing(path := Path(table).expanduser(), encoding, "--features-encoding"):
            frame = _feature_table.read(path, wanted, encoding)
            ids, values = _feature_table.ids_and_values(frame, wanted)
    else:
        _arguments.instance("table", table, pd.DataFrame, "a path or a pandas DataFrame")
        ids, values = _feature_table.ids_and_values(table, wanted)
    numbers, item_ids = _ids.extend_ids(log.item_ids, ids)
    lacking = np.delete(item_ids[: log.num_items], numbers[numbers < log.num_items])
    _require_unlike(lacking, item_ids[log.num_items :])
    if 2 * (num_matched := np.count_nonzero(numbers < log.num_items)) < log.num_items:
        raise ValueError(
            f"`table` has only {num_matched:,} of the log's {log.num_items:,} items; expected at "
            f"least half. Its ids look like {ids[0]!r}, and the log's like {item_ids[0]!r}. "
            "If they are in another column, name it with id_column (--features-id-column)."
        )
    features = np.zeros((len(item_ids), values.shape[1]), dtype=np.float32)
    features[numbers] = values
    num_new, texts = len(item_ids) - log.num_items, _ids.item_texts(log, len(item_ids))
    joined = {"matched": int(num_matched), "missing": len(lacking), "only in the table": num_new}
    return replace(log, item_ids=item_ids, joined=joined, **texts), features


def _require_unlike(of_log: NDArray, of_table: NDArray) -> None:
    """Unmatched ids that are all but equal are one item, which would be recommended as two."""
    known = {item.lstrip("0").casefold(): item for item in of_log}
    if alike := [(x, known[key]) for x in of_table if (key := x.lstrip("0").casefold()) in known]:
        raise ValueError(
            f"{len(alike):,} ids of `table` differ from the log's only in leading zeros or in "
            f"case, such as {alike[0][0]!r} and {alike[0][1]!r}. Export both columns as text."
        )
