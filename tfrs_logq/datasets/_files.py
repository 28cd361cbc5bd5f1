"""Turns a file of any supported kind into `Interactions`."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

from tfrs_logq.datasets._columns import ColumnNames, find_columns
from tfrs_logq.datasets._delimited import read_delimited
from tfrs_logq.datasets._extra import require
from tfrs_logq.datasets._ids import number_ids
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._times import parse_times

_EXPECTED = "expected a CSV or Parquet file, or GroupLens's u.data or ratings.dat"
_OTHER_FORMATS = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".xls", ".xlsx", ".ods", ".json", ".jsonl")


def load_file(path: Path, names: ColumnNames, time_format: str | None = None) -> Interactions:
    """Reads a log; every complaint about its content starts with the path."""
    try:
        return from_table(_read_table(path, names), time_format)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from error


def from_table(table: pd.DataFrame, time_format: str | None = None) -> Interactions:
    """Takes the columns "user", "item" and maybe "time", indexed by the row to cite in errors."""
    if table.empty:
        raise ValueError("found no interactions; expected at least one row of values.")
    if time_format is not None and "time" not in table:
        raise ValueError(f"time_format is {time_format!r}, but there is no time column to read.")
    user_rows, user_ids = number_ids(table["user"], "user")
    item_rows, item_ids = number_ids(table["item"], "item")
    return Interactions(
        pairs=np.stack([user_rows, item_rows], axis=1),
        user_ids=user_ids,
        item_ids=item_ids,
        timestamps=parse_times(table["time"], time_format) if "time" in table else None,
    )


def _read_table(path: Path, names: ColumnNames) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".parq", ".pq"):
        return _read_parquet(path, names)
    if path.is_dir():
        raise ValueError(f"this is a folder; {_EXPECTED}.")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"cannot read {suffix} files; {_EXPECTED}. Unpack or export it first.")
    return read_delimited(path, names)


def _read_parquet(path: Path, names: ColumnNames) -> pd.DataFrame:
    require("pyarrow")
    import pyarrow.dataset

    header = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive").schema.names
    columns = {role: header[position] for role, position in find_columns(header, names).items()}
    # Arrow types keep integers exact next to a null.
    stored = pd.read_parquet(path, columns=list(columns.values()), dtype_backend="pyarrow")
    # pandas restores a saved index as the index, even when it is asked for as a column.
    stored = stored.reset_index(drop=set(columns.values()) <= set(stored.columns))
    table = pd.DataFrame({role: stored[column] for role, column in columns.items()})
    table.index += 1
    return table
