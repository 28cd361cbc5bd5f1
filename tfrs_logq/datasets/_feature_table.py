"""Reads a table of item ids and numbers."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfrs_logq import _arguments
from tfrs_logq.datasets._columns import matches
from tfrs_logq.datasets._extra import require
from tfrs_logq.datasets._files import JSON_LINES, PARQUET, json_records, open_text
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._options import LoadOptions

_TRUTHS = {"True": 1, "False": 0, "TRUE": 1, "FALSE": 0, "true": 1, "false": 0}


def read(path: Path) -> pd.DataFrame:
    """Reads a whole file, and leaves the ids as they were stored."""
    if path.suffix.lower() in PARQUET:
        require("pyarrow")
        return pd.read_parquet(path)
    name, text = open_text(path, LoadOptions().codec)
    with text:
        if name.suffix.lower() in JSON_LINES:
            return pd.DataFrame([record for _, record in json_records(text)], dtype=object)
        separator = max(",;\t|", key=text.readline().count)
        text.seek(0)
        frame = pd.read_csv(text, sep=separator, dtype=str, na_filter=False)
    # `to_csv` writes the row numbers as a column with no name, and they are no feature.
    has_named_ids = matches(list(frame), "item", LoadOptions())
    return frame.drop(columns="Unnamed: 0", errors="ignore") if has_named_ids else frame


def ids_and_values(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted ids, and a float32 row of features for each."""
    index_has_ids = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    frame = frame.reset_index(drop=not index_has_ids or frame.index.name in frame.columns)
    if len(frame) < 1 or frame.shape[1] < 2:
        raise ValueError(f"expected rows of an item id and numbers, got the shape {frame.shape}.")
    frame.index += 1
    id_position, *others = matches(list(map(str, frame)), "item", LoadOptions()) or [0]
    if others:
        raise ValueError(f"the ids could be any of {list(frame.columns[[id_position, *others]])}.")
    columns = [column for _, column in frame.items()]
    numbers, ids = number_ids(columns.pop(id_position), "item")
    if len(ids) < len(numbers):
        twice = ids[np.bincount(numbers).argmax()]
        raise ValueError(f"the item {twice!r} has several rows; expected one for each item.")
    return ids, np.column_stack(list(map(_as_numbers, columns)))[np.argsort(numbers)]


def _as_numbers(column: pd.Series) -> np.ndarray:
    cells = [_TRUTHS.get(cell, cell) if isinstance(cell, str) else cell for cell in column.tolist()]
    try:
        values = np.array(cells, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the column {column.name!r} must hold a number, or an equally long list of numbers, "
            f"in every row ({str(error)[:100]}). Fill it in or drop it."
        ) from error
    return _arguments.finite(str(column.name), values, np.float32)
