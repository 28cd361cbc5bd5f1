"""Finds the separator and the header row of a CSV file.

pandas and `csv.Sniffer` cannot find a header below a title, and pick a separator even where
two fit. Here the header is the row that names the id columns.
"""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from tfrs_logq.datasets._columns import FIRST_ROWS, count_id_columns
from tfrs_logq.datasets._options import WHITESPACE, LoadOptions

LINES_ADVICE = " If a line is a user and then items, set line_per_user=True (--line-per-user)."
_USUAL_SEPARATORS = (",", ";", "\t", "|")
_GROUPLENS_COLUMNS = ["user", "item", "rating", "timestamp"]
# Four numbers between tabs could mean anything, so only GroupLens's own file names count.
_ML_100K_SUFFIXES = {".data", ".base", ".test"}


class Header(NamedTuple):
    """`line` counts from 1, and is 0 if the file has no header row."""

    separator: str
    columns: list[str]
    line: int = 0
    is_grouplens: bool = False

    def skip(self, text: TextIO) -> TextIO:
        """Moves to the line below the header. pandas would let a quote in a title run on."""
        text.seek(0)
        for _ in range(self.line):
            text.readline()
        return text

    def first_rows(self, text: TextIO, options: LoadOptions) -> list[list[str]]:
        lines = islice(self.skip(text), FIRST_ROWS)
        return [_split_line(line, self.separator, options) for line in lines]


def separator_regex(separator: str) -> str:
    """The regular expression that splits a line that has no quotes."""
    return {WHITESPACE: r"[ \t]+", " ": " +"}.get(separator, re.escape(separator))


def find_header(name: Path, text: TextIO, options: LoadOptions) -> Header:
    """Works out from a file's first lines whatever the options leave open."""
    lines = enumerate(islice(text, FIRST_ROWS), start=1)
    filled = {number: line for number, line in lines if line.strip()}
    if not filled:
        raise ValueError("the file is empty; expected a header row and values.")
    first_line = filled[min(filled)]
    if re.search(r"(\w\0){3}", first_line):
        raise UnicodeError("UTF-16 decodes as UTF-8, with a NUL after each letter.")
    if re.match(r'\s*\[?\{\s*"', first_line):
        raise ValueError(
            "this looks like JSON. Give JSON lines the suffix .jsonl, or load a pandas DataFrame."
        )
    grouplens = _grouplens_separator(name, first_line)
    if grouplens and options.header is True and options.separator in (None, grouplens):
        return Header(grouplens, _GROUPLENS_COLUMNS, is_grouplens=True)
    known = options.separator or grouplens
    candidates = [
        Header(separator, _split_line(line, separator, options), number)
        for number, line in filled.items()
        for separator in ([known] if known else _USUAL_SEPARATORS)
    ]
    if options.header is True:
        return _best_header(candidates, options)
    return _without_header(candidates, first_line, options)


def _grouplens_separator(name: Path, first_line: str) -> str | None:
    if re.fullmatch(r"\s*\d+(::[^:]*){3}", first_line):
        return "::"
    is_ml_100k = _ML_100K_SUFFIXES.intersection(map(str.lower, name.suffixes))
    return "\t" if is_ml_100k and re.fullmatch(r'[\d" ]+(\t[\d." ]+){3}\s*', first_line) else None


def _split_line(line: str, separator: str, options: LoadOptions) -> list[str]:
    line = line[: csv.field_size_limit()]
    if len(separator) > 1:
        return re.split(separator_regex(separator), line.strip())
    rows = csv.reader(
        [line], delimiter=separator, skipinitialspace=True, quoting=options.csv_quoting
    )
    return next(rows)


def _best_header(candidates: list[Header], options: LoadOptions) -> Header:
    # A header must be wider than every row above it. Otherwise a row of values such as
    # "customer,product" could be taken for the header.
    widest: dict[str, int] = {}
    wider = []
    for row in candidates:
        width = max((count for count, name in enumerate(row.columns, start=1) if name), default=0)
        if width > widest.get(row.separator, -1):
            widest[row.separator] = width
            wider.append(row)
    return max(
        wider,
        key=lambda row: (sum(map(bool, row.columns)) > 1, count_id_columns(row.columns, options)),
    )


def _without_header(candidates: list[Header], first_line: str, options: LoadOptions) -> Header:
    # No column names can confirm a separator here, so the caller must choose if two of them fit.
    first = {row.separator: row.columns for row in candidates if row.line == candidates[0].line}
    splitting = [separator for separator in first if len(first[separator]) > 1]
    ragged = {row.separator for row in candidates if len(row.columns) != len(first[row.separator])}
    fitting = [separator for separator in splitting if separator not in ragged] or splitting
    if len(fitting) != 1:
        raise ValueError(
            f"the first row, {first_line.strip()[:60]!r}, splits at "
            f"{f'each of {fitting}' if fitting else f'none of {list(first)}'}. "
            "Give the separator (--separator), and remove any title above the values."
            + LINES_ADVICE
        )
    (separator,) = fitting
    if count_id_columns(first[separator], LoadOptions()) == 2:
        raise ValueError(
            f"the first row, {first[separator]}, looks like a header. Leave out the header option."
        )
    names = options.header if isinstance(options.header, Sequence) else range(len(first[separator]))
    return Header(separator, list(map(str, names)))
