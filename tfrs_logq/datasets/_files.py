"""Opens a file and picks its reader. JSON lines and Parquet are read here."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

import pandas as pd

from tfrs_logq._optional import require
from tfrs_logq.datasets._columns import FIRST_ROWS, LogTable, find_columns, matches, pick_columns
from tfrs_logq.datasets._csv import read_csv
from tfrs_logq.datasets._options import LAYOUT_OPTIONS, TEXT_OPTIONS, LoadOptions
from tfrs_logq.datasets._user_lines import read_user_lines

PARQUET = (".parquet", ".parq", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
_COMPRESSIONS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_NOT_TEXT = (*PARQUET, *_COMPRESSIONS, ".zip", ".tar", ".tgz", ".zst", ".7z")
_NOT_TEXT += (".xls", ".xlsx", ".ods", ".feather", ".pkl")


@contextmanager
def citing(path: Path, encoding: str | None, flag: str = "--encoding") -> Iterator[None]:
    """Turns each complaint about a file's content into a ValueError that starts with its path."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path}: not {encoding or 'UTF-8'} text. Give its encoding ({flag}), such as "
            "'cp1252', 'latin-1' or 'utf-16', or load a pandas DataFrame."
        ) from error
    except (ValueError, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        # Damaged gzip and bz2 data raise an OSError too, but one without the system's number.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"{path}: {str(error).strip()}") from error


def read_file(path: Path, options: LoadOptions) -> LogTable:
    """Reads a log in the format that the file's name tells."""
    if path.suffix.lower() in PARQUET:
        options.refuse(TEXT_OPTIONS, "Parquet")
        return _read_parquet(path, options)
    name, text = open_text(path, options.codec)
    with text:
        if name.suffix.lower() in JSON_LINES:
            options.refuse(LAYOUT_OPTIONS, "JSON lines")
            return _read_json_lines(text, options)
        if options.line_per_user:
            return read_user_lines(text, options)
        return read_csv(name, text, options)


def open_text(path: Path, codec: str) -> tuple[Path, TextIO]:
    """Returns the name that the file has once it is unpacked, and its text."""
    expected = "expected a CSV, JSON lines or Parquet file, or GroupLens's u.data or ratings.dat"
    if path.is_dir():
        raise ValueError(f"this is a folder; {expected}.")
    if compression := _COMPRESSIONS.get(path.suffix.lower()):
        name, binary = path.with_suffix(""), compression.open(path)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:  # An open member outlives the archive.
            files = [member.filename for member in archive.infolist() if not member.is_dir()]
            # macOS adds hidden files to each archive.
            files = [name for name in files if not Path(name).name.startswith(".")]
            if len(files) != 1:
                raise ValueError(f"the archive holds {len(files)} files, {files[:10]}; expected 1.")
            try:
                name, binary = Path(files[0]), archive.open(files[0])
            except RuntimeError as error:  # It has a password, or a method that Python lacks.
                raise ValueError(f"{error}. Unpack it first.") from error
    else:
        name, binary = path, path.open("rb")
    if name.suffix.lower() in _NOT_TEXT:
        binary.close()
        raise ValueError(
            f"cannot read {name.suffix} files; {expected}. "
            "Unpack or export it first, or load a pandas DataFrame."
        )
    return name, io.TextIOWrapper(binary, codec)


def json_records(text: TextIO) -> Iterator[tuple[int, dict[str, object]]]:
    """Yields each line's number and object. pandas would round long integers beside a null."""
    for number, line in enumerate(text, start=1):
        if not line.strip():
            continue
        try:
            # Joining files with `cat` leaves their byte-order marks inside.
            record = json.loads(line.lstrip("\ufeff"))
        except json.JSONDecodeError:
            record = None
        except RecursionError as error:
            raise ValueError(
                f"line {number} is nested too deep, past about 1,000 levels."
            ) from error
        if not isinstance(record, dict):
            raise ValueError(
                f"line {number}, {line.strip()[:60]!r}, is not one JSON object. "
                "For JSON that is not one object to a line, load a pandas DataFrame."
            )
        yield number, record


def _read_json_lines(text: TextIO, options: LoadOptions) -> LogTable:
    has_role = cache(lambda key: any(matches([key], role, options) for role in options.roles))
    records: dict[int, dict[str, object]] = {}
    for number, record in json_records(text):
        # The first records show which keys there are. Later ones drop what would fill the memory.
        is_first = len(records) < FIRST_ROWS
        records[number] = {key: record[key] for key in record if is_first or has_role(key)}
    if not records:
        return LogTable(pd.DataFrame())
    rows, date = pick_columns(pd.DataFrame(list(records.values()), dtype=object), options)
    return LogTable(rows.set_axis(list(records)), date)


def _read_parquet(path: Path, options: LoadOptions) -> LogTable:
    require("pyarrow")
    import pyarrow.dataset

    stored = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    header = stored.schema.names
    positions, date = find_columns(
        header, options, lambda at: stored.head(FIRST_ROWS, [header[at]])[0].drop_null()
    )
    # Arrow's types keep integers exact beside a null.
    frame = stored.to_table(list({header[at] for at in positions.values()})).to_pandas(
        types_mapper=pd.ArrowDtype, ignore_metadata=True
    )
    rows = pd.DataFrame({role: frame[header[at]] for role, at in positions.items()})
    rows.index += 1
    return LogTable(rows, date)
