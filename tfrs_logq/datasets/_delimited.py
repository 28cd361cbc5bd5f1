"""Reads CSV logs and GroupLens's files, keeping every value as text."""

import csv
import gzip
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd

from tfrs_logq.datasets._columns import ColumnNames, count_id_columns, find_columns

_HEADER_SEARCH_LINES = 50
_GROUPLENS_HEADER = ["user", "item", "rating", "timestamp"]
# Four numbers between tabs could mean anything, so only GroupLens's own file names count.
_ML_100K_SUFFIXES = {".data", ".base", ".test"}


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    lines_before_values: int


def read_delimited(path: Path, names: ColumnNames) -> pd.DataFrame:
    """Returns the columns "user", "item" and maybe "time", indexed by row of the file."""
    with _open_text(path) as text:
        layout = _find_layout(path, list(islice(text, _HEADER_SEARCH_LINES)), names)
    positions = find_columns(layout.header, names)
    try:
        table = _read_values(path, layout, positions)
    except pd.errors.ParserError as error:
        raise ValueError(
            f"a row has an unclosed quote, or more values than the columns {layout.header}. "
            f"Counting from the first row of values, pandas reports: {error}"
        ) from error

    is_blank = (table == "").all(axis=1)
    # Joining exports with `cat` repeats the header, byte-order mark included.
    is_header = pd.Series(layout.lines_before_values > 0, index=table.index)
    for role in ("user", "item"):
        name = layout.header[positions[role]].strip()
        is_header &= table[role].isin([name, f"\ufeff{name}", f'\ufeff"{name}"'])
    return table[~(is_blank | is_header)]


def _open_text(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def _find_layout(path: Path, lines: list[str], names: ColumnNames) -> _Layout:
    first_line = next((line for line in lines if line.strip()), None)
    if first_line is None:
        raise ValueError("the file is empty; expected a header row and interactions.")
    if re.fullmatch(r"\s*\d+(::[^:]*){3}", first_line):
        return _Layout("::", _GROUPLENS_HEADER, 0)
    is_ml_100k = _ML_100K_SUFFIXES.intersection(map(str.lower, path.suffixes))
    if is_ml_100k and re.fullmatch(r'[\d" ]+(\t[\d." ]+){3}\s*', first_line):
        return _Layout("\t", _GROUPLENS_HEADER, 0)

    # The header is the row that names the id columns; exports often put a title above it.
    # It must be wider than all rows above, or the values "customer,product" could pass for it.
    candidates = []
    widest = dict.fromkeys(",;\t|", -1)
    for number, line in enumerate(lines, start=1):
        for separator in widest:
            cells = _cells(line, separator)
            width = max((count for count, cell in enumerate(cells, start=1) if cell), default=0)
            if line.strip() and width > widest[separator]:
                widest[separator] = width
                candidates.append(_Layout(separator, cells, number))
    return max(candidates, key=lambda layout: _header_likeness(layout.header, names))


def _cells(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _header_likeness(cells: list[str], names: ColumnNames) -> tuple[bool, int]:
    return sum(map(bool, cells)) > 1, count_id_columns(cells, names)


def _read_values(path: Path, layout: _Layout, positions: dict[str, int]) -> pd.DataFrame:
    # pandas' fast parser takes one character, so "::" is read as ":" around an empty field.
    stride = len(layout.separator)
    last_field = (len(layout.header) - 1) * stride
    # One spare field shows rows that are too long, which pandas may otherwise cut silently.
    fields = range(last_field + 2)
    wanted = {position * stride: role for role, position in positions.items()}
    must_be_empty = [field for field in fields if field % stride or field > last_field]

    chunks = []
    with _open_text(path) as text:
        for _ in range(layout.lines_before_values):
            text.readline()
        for chunk in pd.read_csv(
            text,
            sep=layout.separator[0],
            names=fields,
            index_col=False,
            # Of the other fields only emptiness matters, and one byte shows that.
            dtype={field: "string" if field in wanted else "S1" for field in fields},
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=200_000,
        ):
            chunk.index += layout.lines_before_values + 1
            overflows = (chunk[must_be_empty] != b"").any(axis=1)
            if overflows.any():
                raise ValueError(
                    f"row {overflows.idxmax()} does not split at {layout.separator!r} into the "
                    f"{len(layout.header)} columns {layout.header}. "
                    "Quote values that contain the separator."
                )
            chunks.append(
                pd.DataFrame({role: chunk[field].str.strip() for field, role in wanted.items()})
            )
    return pd.concat(chunks)
