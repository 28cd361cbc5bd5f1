"""Finds the separator, the column names and the first row of values of a delimited file."""

import csv
import re
import warnings
from pathlib import Path
from typing import Literal, NamedTuple

from tfrs_logq.datasets._columns import count_id_columns
from tfrs_logq.datasets._options import ColumnNames, TextFormat
from tfrs_logq.datasets._text import ENCODING_ADVICE

HEADER_SEARCH_LINES = 50
WHITESPACE = r"\s+"
_USUAL_SEPARATORS = (",", ";", "\t", "|")
_GROUPLENS_HEADER = ["user", "item", "rating", "timestamp"]
# Four numbers between tabs could mean anything, so only GroupLens's own file names count.
_ML_100K_SUFFIXES = {".data", ".base", ".test"}


class Layout(NamedTuple):
    """`is_grouplens` promises that no value holds a character of the separator."""

    separator: str
    header: list[str]
    lines_before_values: int
    is_grouplens: bool = False


def find_layout(path: Path, lines: list[str], names: ColumnNames, form: TextFormat) -> Layout:
    """Works out from a file's first lines whatever `form` leaves open."""
    first_line = next((line for line in lines if line.strip()), None)
    if first_line is None:
        raise ValueError("the file is empty; expected a header row and interactions.")
    if re.search(r"(\w\0){3}", first_line):
        raise ValueError(f"every other character is a NUL, as in UTF-16. {ENCODING_ADVICE}")
    if re.match(r'\s*\[?\{\s*"', first_line):
        raise ValueError(
            "this looks like JSON. Give JSON lines the suffix .jsonl, or load a pandas DataFrame."
        )
    grouplens = _grouplens_separator(path, first_line)
    if form.header is not True:
        return _without_header(lines, form._replace(separator=form.separator or grouplens))
    if grouplens and form.separator in (None, grouplens):
        return Layout(grouplens, _GROUPLENS_HEADER, 0, is_grouplens=True)

    # The header is the row that names the id columns; exports often put a title above it.
    # It must be wider than all rows above, or the values "customer,product" could pass for it.
    candidates = []
    widest = dict.fromkeys(_separators(form), -1)
    for number, line in enumerate(lines, start=1):
        for separator in widest:
            cells = _cells(line, separator, form)
            if line.strip() and _width(cells) > widest[separator]:
                widest[separator] = _width(cells)
                candidates.append(Layout(separator, cells, number))
    return max(candidates, key=lambda layout: _header_likeness(layout.header, names))


def separator_pattern(separator: str) -> str:
    """The regular expression that splits a line, were there no quotes."""
    return {WHITESPACE: r"[ \t]+", " ": " +"}.get(separator, re.escape(separator))


def _grouplens_separator(path: Path, first_line: str) -> str | None:
    if re.fullmatch(r"\s*\d+(::[^:]*){3}", first_line):
        return "::"
    is_ml_100k = _ML_100K_SUFFIXES.intersection(map(str.lower, path.suffixes))
    return "\t" if is_ml_100k and re.fullmatch(r'[\d" ]+(\t[\d." ]+){3}\s*', first_line) else None


def _without_header(lines: list[str], form: TextFormat) -> Layout:
    lines = [line for line in lines if line.strip()]
    rows = {
        separator: [_cells(line, separator, form) for line in lines]
        for separator in _separators(form)
    }
    # No names vouch for a separator here, so two that both fit are the caller's to choose from.
    splitting = [separator for separator in rows if len(rows[separator][0]) > 1]
    even = [separator for separator in splitting if len(set(map(len, rows[separator]))) == 1]
    fitting = even or splitting
    if len(fitting) != 1:
        raise ValueError(
            f"the first row, {lines[0].strip()[:60]!r}, splits at "
            f"{f'each of {fitting}' if fitting else f'none of {list(rows)}'}. "
            "Give the separator (--separator), and remove any title above the values."
        )
    (separator,) = fitting
    first_row = rows[separator][0]
    if count_id_columns(first_row, ColumnNames()) == 2:
        warnings.warn(
            f"The first row, {first_row}, looks like a header, but counts as an interaction. "
            "If it is one, leave out the header option.",
            stacklevel=2,
        )
    numbers = map(str, range(len(first_row)))
    return Layout(separator, list(form.header if isinstance(form.header, tuple) else numbers), 0)


def _separators(form: TextFormat) -> tuple[str, ...]:
    return (form.separator,) if form.separator else _USUAL_SEPARATORS


def _cells(line: str, separator: str, form: TextFormat) -> list[str]:
    line = line[: csv.field_size_limit()]
    if len(separator) > 1:
        return re.split(separator_pattern(separator), line.strip())
    quoting: Literal[0, 3] = csv.QUOTE_NONE if form.quoting is False else csv.QUOTE_MINIMAL
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, quoting=quoting))


def _width(cells: list[str]) -> int:
    return max((count for count, cell in enumerate(cells, start=1) if cell), default=0)


def _header_likeness(cells: list[str], names: ColumnNames) -> tuple[bool, int]:
    return sum(map(bool, cells)) > 1, count_id_columns(cells, names)
