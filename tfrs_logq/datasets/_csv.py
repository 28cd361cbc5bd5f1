"""Reads CSV logs and GroupLens's files with pandas, keeping every value as text."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import pandas as pd

from tfrs_logq.datasets._columns import LogTable, by_position, find_columns
from tfrs_logq.datasets._csv_header import LINES_ADVICE, Header, find_header, separator_regex
from tfrs_logq.datasets._options import WHITESPACE, LoadOptions
from tfrs_logq.datasets._stray_quotes import QUOTING_ADVICE, check_quotes

_HEADER_ADVICE = (
    " If these are values, add a header row, set header=False (--no-header) or load a pandas "
    "DataFrame. If they are split wrongly, give the separator (--separator)." + LINES_ADVICE
)
_NAMING_ADVICE = " To name the columns, use header (--header)."
_WIDTH_ADVICE = (
    "Quote values that contain the separator, give another separator (--separator), or, if the "
    "file has no header, name all its columns with header (--header)." + LINES_ADVICE
)


def read_csv(name: Path, text: TextIO, options: LoadOptions) -> LogTable:
    """Reads the values below the header, without blank rows and repeated headers."""
    header = find_header(name, text, options)
    first_rows = header.first_rows(text, options)
    positions, date = find_columns(
        header.columns,
        by_position(options) if options.header is False else options,
        lambda at: (row[at] for row in first_rows if at < len(row)),
        _HEADER_ADVICE if options.header is True else _NAMING_ADVICE,
    )
    if options.quoting is None and _fits_c_parser(header):
        check_quotes(header.skip(text), header, num_read=max(positions.values()) + 1)
    try:
        table = pd.concat(_read_chunks(header.skip(text), header, positions, options))
    except pd.errors.ParserError as error:
        raise ValueError(
            f"a row has an unclosed quote, or more values than the columns {header.columns}. "
            f"{_WIDTH_ADVICE} {QUOTING_ADVICE} "
            f"Counting from the first row of values, pandas reports: {error}"
        ) from error

    is_blank = ~table.pop("has_other_values") & (table == "").all(axis=1)
    # Joining exports with `cat` repeats the header, byte-order mark included.
    is_header = pd.Series(header.line > 0, index=table.index)
    for role in ("user", "item"):
        cell = header.columns[positions[role]].strip()
        is_header &= table[role].isin([cell, f"\ufeff{cell}", f'\ufeff"{cell}"'])
    return LogTable(table[~(is_blank | is_header)], date)


def _fits_c_parser(header: Header) -> bool:
    """pandas' C parser splits at one byte or at whitespace; its regex parser ignores quotes."""
    separator = header.separator
    return len(separator.encode()) == 1 or separator == WHITESPACE or header.is_grouplens


def _read_chunks(
    text: TextIO, header: Header, positions: dict[str, int], options: LoadOptions
) -> Iterator[pd.DataFrame]:
    separator, stride = header.separator, 1
    if header.is_grouplens:
        # For the C parser's speed, "::" is read as ":" around an empty field.
        separator, stride = separator[0], len(separator)
    last_field = (len(header.columns) - 1) * stride
    # One spare field shows rows that are too long, which pandas may otherwise cut silently.
    fields = range(last_field + 2)
    wanted = [position * stride for position in positions.values()]
    others = [field for field in fields if field not in wanted]
    must_be_empty = [field for field in fields if field % stride or field > last_field]
    is_c = _fits_c_parser(header)
    # For the other fields we only need to know whether they are empty, so one byte is enough.
    other_type, empty = ("S1", b"") if is_c else ("string", "")

    for chunk in pd.read_csv(
        text,
        sep=separator if is_c else f"(?:{separator_regex(separator)})",
        engine="c" if is_c else "python",
        quoting=options.csv_quoting,
        names=fields,
        index_col=False,
        dtype={field: "string" if field in wanted else other_type for field in fields},
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        chunksize=200_000,
    ):
        chunk.index += header.line + 1
        chunk = chunk if is_c else chunk.fillna("")
        is_filled = chunk[others] != empty
        if (is_too_long := is_filled[must_be_empty].any(axis=1)).any():
            raise ValueError(
                f"row {is_too_long.idxmax()} does not split at {header.separator!r} into the "
                f"{len(header.columns)} columns {header.columns}. {_WIDTH_ADVICE}"
            )
        values = pd.DataFrame(
            {role: chunk[at * stride].str.strip() for role, at in positions.items()}
        )
        yield values.assign(has_other_values=is_filled.any(axis=1))
