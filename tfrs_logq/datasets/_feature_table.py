"""Reads a table of item ids and numbers."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tfrs_logq import _arguments
from tfrs_logq._optional import require
from tfrs_logq.datasets._columns import matches
from tfrs_logq.datasets._csv_header import find_header
from tfrs_logq.datasets._files import JSON_LINES, PARQUET, json_records, open_text
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._options import LoadOptions

_TOTALS = ("total", "totals", "grand total", "sum")


def read(path: Path) -> pd.DataFrame:
    """Reads a whole file, and leaves the ids as they were stored."""
    if path.suffix.lower() in PARQUET:
        require("pyarrow")
        return pd.read_parquet(path)
    name, text = open_text(path, LoadOptions().codec)
    with text:
        if name.suffix.lower() in JSON_LINES:
            return pd.DataFrame([record for _, record in json_records(text)], dtype=object)
        header = find_header(name, text, LoadOptions())
        names = [cell.strip() for cell in header.columns]
        if any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in names):
            raise ValueError(f"line {header.line} holds values; expected the columns' names.")
        id_position = _id_position(names)
        frame = pd.read_csv(
            header.skip(text),
            sep=header.separator,
            names=range(len(names) + 1),  # pandas would cut a row that is too long.
            index_col=False,
            dtype={id_position: str},
            keep_default_na=False,
            na_values=[""],
        ).dropna(how="all")
    if frame[len(names)].notna().any():
        raise ValueError(f"a row has more values than the {len(names)} that the header names.")
    if len(frame) and str(frame.iloc[-1, id_position]).strip().lower() in _TOTALS:
        frame = frame.iloc[:-1]
    # A column with no name is empty, or holds the row numbers that `to_csv` writes.
    kept = [at for at, cell in enumerate(names) if cell or at == id_position]
    return frame[kept].set_axis([names[at] for at in kept], axis=1)


def _id_position(names: list[str]) -> int:
    found = matches(names, "item", LoadOptions()) or matches(
        names, "item", LoadOptions(item_column="id")
    )
    if len(found) > 1:
        raise ValueError(
            f"the ids could be any of {[names[at] for at in found]}. Drop all but one."
        )
    return found[0] if found else 0


def ids_and_values(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted ids, and a float32 row of features for each."""
    index_has_ids = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    frame = frame.reset_index(drop=not index_has_ids or frame.index.name in frame.columns)
    if len(frame) < 1 or frame.shape[1] < 2:
        raise ValueError(f"expected rows of an item id and numbers, got the shape {frame.shape}.")
    frame.index += 1
    columns = [column for _, column in frame.items()]
    numbers, ids = number_ids(columns.pop(_id_position(list(map(str, frame)))), "item")
    if len(ids) < len(numbers):
        twice = ids[np.bincount(numbers).argmax()]
        raise ValueError(f"the item {twice!r} has several rows; expected one for each item.")
    return ids, np.column_stack(list(map(_as_numbers, columns)))[np.argsort(numbers)]


def _as_numbers(column: pd.Series) -> np.ndarray:
    try:
        values = np.array(column.tolist(), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the column {column.name!r} must hold a number, or an equally long list of numbers, "
            f"in every row ({str(error)[:100]}). Fill it in or drop it."
        ) from error
    return _arguments.finite(str(column.name), values, np.float32)
