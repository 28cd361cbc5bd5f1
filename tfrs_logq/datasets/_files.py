"""Picks the reader for a file, and reads Parquet."""

from pathlib import Path

import pandas as pd

from tfrs_logq.datasets._columns import find_columns
from tfrs_logq.datasets._csv import read_csv
from tfrs_logq.datasets._extra import require
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._json_lines import read_json_lines
from tfrs_logq.datasets._options import ColumnNames, Reading
from tfrs_logq.datasets._tables import from_table
from tfrs_logq.datasets._text import ENCODING_ADVICE, UNPACKING_ERRORS, unpacked_name
from tfrs_logq.datasets._user_lines import read_user_lines

_EXPECTED = "expected a CSV, JSON lines or Parquet file, or GroupLens's u.data or ratings.dat"
_PARQUET = (".parquet", ".parq", ".pq")
# These include what can be read, but not from inside a packed file.
_OTHER_FORMATS = (
    *(".zip", ".gz", ".bz2", ".xz", ".tar", ".tgz", ".zst", ".7z", *_PARQUET),
    *(".xls", ".xlsx", ".ods", ".feather", ".pkl"),
)


def load_file(path: Path, reading: Reading) -> Interactions:
    """Reads a log; every complaint about its content starts with the path."""
    try:
        return from_table(_read_table(path, reading), reading)
    except UnicodeError as error:
        given = reading.form.encoding
        encoding = "UTF-8" if given in (None, "utf-8-sig") else given
        raise ValueError(f"{path}: not {encoding} text. {ENCODING_ADVICE}") from error
    except (ValueError, OSError, *UNPACKING_ERRORS) as error:
        # Damaged gzip and bz2 data raise an OSError too, but not the system's.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"{path}: {str(error).strip()}") from error


def _read_table(path: Path, reading: Reading) -> pd.DataFrame:
    names, form = reading.names, reading.form
    if path.suffix.lower() in _PARQUET:
        form.refuse_all_but([], "Parquet")
        return _read_parquet(path, names)
    if path.is_dir():
        raise ValueError(f"this is a folder; {_EXPECTED}.")
    suffix = unpacked_name(path).suffix.lower()
    if suffix in (".jsonl", ".ndjson", ".json"):
        form.refuse_all_but(["encoding"], "JSON lines")
        return read_json_lines(path, names, form.encoding)
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"cannot read {suffix} files; {_EXPECTED}. "
            "Unpack or export it first, or load a pandas DataFrame."
        )
    if form.line_per_user:
        return read_user_lines(path, form)
    return read_csv(path, names, form)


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
