"""Reads CSV logs and GroupLens's files, keeping every value as text."""

import csv
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from tfrs_logq.datasets._columns import by_position, find_columns
from tfrs_logq.datasets._layout import (
    HEADER_SEARCH_LINES,
    WHITESPACE,
    Layout,
    find_layout,
    separator_pattern,
)
from tfrs_logq.datasets._options import ColumnNames, TextFormat
from tfrs_logq.datasets._quotes import QUOTING_ADVICE, check_quotes
from tfrs_logq.datasets._text import open_text

_HEADER_ADVICE = (
    " If these are values, add a header row, set header=False (--no-header) or load a pandas "
    "DataFrame. If they are split wrongly, give the separator (--separator)."
)
_WIDTH_ADVICE = (
    "Quote values that contain the separator, give another separator (--separator), or, if the "
    "file has no header, name all its columns with header (--header)."
)


def read_delimited(path: Path, names: ColumnNames, form: TextFormat) -> pd.DataFrame:
    """Returns columns named after their roles, indexed by row of the file."""
    with open_text(path, form.encoding) as text:
        layout = find_layout(path, list(islice(text, HEADER_SEARCH_LINES)), names, form)
    positions = find_columns(
        layout.header,
        by_position(names) if form.header is False else names,
        _HEADER_ADVICE if form.header is True else " To name the columns, use header (--header).",
    )
    if form.quoting is None and not _needs_regex(layout):
        with _open_values(path, layout, form) as text:
            check_quotes(text, layout, positions)
    try:
        with _open_values(path, layout, form) as text:
            table = pd.concat(_read_chunks(text, layout, positions, form))
    except pd.errors.ParserError as error:
        raise ValueError(
            f"a row has an unclosed quote, or more values than the columns {layout.header}. "
            f"{_WIDTH_ADVICE} {QUOTING_ADVICE} "
            f"Counting from the first row of values, pandas reports: {error}"
        ) from error

    has_other_values = table.pop("has_other_values")
    is_blank = (table == "").all(axis=1)
    if (is_skipped := is_blank & has_other_values).any():
        warnings.warn(
            f"{path}: skipped {is_skipped.sum():,} row(s) with values but no user or item id; "
            f"the first is row {is_skipped.idxmax()}.",
            stacklevel=2,
        )
    # Joining exports with `cat` repeats the header, byte-order mark included.
    is_header = pd.Series(layout.lines_before_values > 0, index=table.index)
    for role in ("user", "item"):
        name = layout.header[positions[role]].strip()
        is_header &= table[role].isin([name, f"\ufeff{name}", f'\ufeff"{name}"'])
    return table[~(is_blank | is_header)]


@contextmanager
def _open_values(path: Path, layout: Layout, form: TextFormat) -> Iterator[TextIO]:
    with open_text(path, form.encoding) as text:
        for _ in range(layout.lines_before_values):
            text.readline()
        yield text


def _needs_regex(layout: Layout) -> bool:
    """pandas' fast parser splits at one byte or at whitespace; the other ignores quotes."""
    is_one_byte = len(layout.separator.encode()) == 1
    return not (is_one_byte or layout.separator == WHITESPACE or layout.is_grouplens)


def _read_chunks(
    text: TextIO, layout: Layout, positions: dict[str, int], form: TextFormat
) -> Iterator[pd.DataFrame]:
    separator, stride = layout.separator, 1
    if layout.is_grouplens:
        # For the fast parser, "::" is read as ":" around an empty field.
        separator, stride = separator[0], len(separator)
    last_field = (len(layout.header) - 1) * stride
    # One spare field shows rows that are too long, which pandas may otherwise cut silently.
    fields = range(last_field + 2)
    wanted = {position * stride: role for role, position in positions.items()}
    others = [field for field in fields if field not in wanted]
    must_be_empty = [field for field in fields if field % stride or field > last_field]
    is_slow = _needs_regex(layout)
    # Of the other fields only emptiness matters, and one byte shows that.
    other_type, empty = ("string", "") if is_slow else ("S1", b"")

    for chunk in pd.read_csv(
        text,
        sep=f"(?:{separator_pattern(separator)})" if is_slow else separator,
        engine="python" if is_slow else "c",
        quoting=csv.QUOTE_NONE if form.quoting is False else csv.QUOTE_MINIMAL,
        names=fields,
        index_col=False,
        dtype={field: "string" if field in wanted else other_type for field in fields},
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        chunksize=200_000,
    ):
        chunk.index += layout.lines_before_values + 1
        if is_slow:
            chunk = chunk.fillna("")
        is_filled = chunk[others] != empty
        overflows = is_filled[must_be_empty].any(axis=1)
        if overflows.any():
            raise ValueError(
                f"row {overflows.idxmax()} does not split at {layout.separator!r} into the "
                f"{len(layout.header)} columns {layout.header}. {_WIDTH_ADVICE}"
            )
        values = pd.DataFrame({role: chunk[field].str.strip() for field, role in wanted.items()})
        yield values.assign(has_other_values=is_filled.any(axis=1))
