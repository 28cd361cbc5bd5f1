"""Reads a table with a row for each item, and finds its ids."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfrs_logq._optional import require
from tfrs_logq.datasets._columns import matches
from tfrs_logq.datasets._csv_header import find_header
from tfrs_logq.datasets._feature_columns import as_features
from tfrs_logq.datasets._files import JSON_LINES, PARQUET, json_records, open_text
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._options import LoadOptions

_TOTALS = ("total", "totals", "grand total", "sum")
# How pandas names its index, which may hold the ids or only number the rows.
_INDEX_NAMES = ("", "Unnamed: 0", "index")
_ASK = "Name their column with id_column (--features-id-column)."


class IdColumn(NamedTuple):
    given: str | int | None
    of_log: str | int | None  # the log's own `item_column`

    def positions(self, names: list[str]) -> list[int]:
        if self.given not in names and str(self.given) in map(str, range(len(names))):
            return [int(str(self.given))]
        wanted = [None, "id", self.of_log] if self.given is None else [self.given]
        options = (LoadOptions(item_column=name) for name in wanted)
        return sorted({at for each in options for at in matches(names, "item", each)})


def read(path: Path, wanted: IdColumn, encoding: str | None) -> pd.DataFrame:
    """Reads a whole file, and leaves the ids as they were stored."""
    if path.suffix.lower() in PARQUET:
        require("pyarrow")
        return pd.read_parquet(path)
    name, text = open_text(path, LoadOptions(encoding=encoding).codec)
    with text:
        if name.suffix.lower() in JSON_LINES:
            return pd.DataFrame([record for _, record in json_records(text)], dtype=object)
        header = find_header(name, text, LoadOptions(item_column=wanted.given))
        names = [cell.strip() for cell in header.columns]
        if any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in names):
            raise ValueError(f"line {header.line} holds values; expected the columns' names.")
        frame = pd.read_csv(
            header.skip(text),
            sep=header.separator,
            names=range(len(names) + 1),  # pandas would cut a row that is too long.
            index_col=False,
            dtype=dict.fromkeys([0, 1, *wanted.positions(names)], str),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        ).dropna(how="all")
    if frame.pop(len(names)).notna().any():
        raise ValueError(f"a row has more values than the {len(names)} that the header names.")
    return frame.set_axis(names, axis=1)


def _id_position(frame: pd.DataFrame, wanted: IdColumn) -> int:
    names = list(map(str, frame))
    found = wanted.positions(names)
    if wanted.given is not None and not found:
        raise ValueError(
            f"id_column is {wanted.given!r}; expected a position, or one of {names[:40]}."
        )
    if len(found) > 1:
        raise ValueError(f"the ids could be any of {[names[at] for at in found]}. {_ASK}")
    if found or names[0] not in _INDEX_NAMES:
        return found[0] if found else 0
    index = frame.iloc[:, 0].astype(str)
    if index.tolist() == list(map(str, range(len(frame)))):
        return 1
    if index.str.isdigit().all():
        raise ValueError(f"the ids could be {names[1]!r}, or the unnamed column 0. {_ASK}")
    return 0


def ids_and_values(frame: pd.DataFrame, wanted: IdColumn) -> tuple[np.ndarray, ...]:
    """Returns the sorted ids, and a float32 row of features for each."""
    index_has_ids = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    frame = frame.reset_index(drop=not index_has_ids or frame.index.name in frame.columns)
    frame.index += 1
    position = _id_position(frame, wanted) if frame.shape[1] > 1 else 0
    if len(frame) and str(frame.iloc[-1, position]).strip().lower() in _TOTALS:
        frame = frame.iloc[:-1]
    kept = [at for at, name in enumerate(frame) if name not in _INDEX_NAMES and at != position]
    others = frame.iloc[:, kept]
    if others.empty:
        raise ValueError(f"expected rows of an item id and features, got the shape {frame.shape}.")
    numbers, ids = number_ids(frame.iloc[:, position], "item")
    if (numbers < 0).any():
        raise ValueError(f"row {frame.index[numbers.argmin()]} has no item id. Fill it in.")
    if len(ids) < len(numbers):
        twice = ids[np.bincount(numbers).argmax()]
        raise ValueError(f"the item {twice!r} has several rows; expected one for each item.")
    return ids, as_features(others)[np.argsort(numbers)]
