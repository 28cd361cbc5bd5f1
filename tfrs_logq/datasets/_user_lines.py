"""Reads logs with one line per user: the user, then the items."""

import csv
import re
from typing import TextIO

import pandas as pd

from tfrs_logq.datasets._columns import LogTable, count_id_columns
from tfrs_logq.datasets._csv_header import separator_regex
from tfrs_logq.datasets._options import COLUMN_OPTIONS, WHITESPACE, LoadOptions
from tfrs_logq.datasets._stray_quotes import QUOTING_ADVICE


def read_user_lines(text: TextIO, options: LoadOptions) -> LogTable:
    """Returns a row for each item, indexed by line of the file."""
    names = [] if options.header is False else ["header"]
    options.refuse([*COLUMN_OPTIONS, "min_rating", *names], "line_per_user=True")
    lines: dict[int, tuple[str, list[str]]] = {}
    for number, line in enumerate(text, start=1):
        # Joining files with `cat` leaves their byte-order marks inside.
        user, *items = _split(line.lstrip("\ufeff").rstrip(), number, options)
        # A spreadsheet fills short lines with empty cells.
        items = list(filter(str.strip, items))
        if not items:
            continue
        is_header = not lines and count_id_columns([user, items[0]], LoadOptions(lists=True)) == 2
        if not is_header:
            lines[number] = user.strip(), items
    if not lines:
        raise ValueError(
            "no line holds a user and an item. "
            "If they are split wrongly, give the separator (--separator)."
        )
    table = pd.DataFrame(list(lines.values()), index=list(lines), columns=["user", "item"])
    _refuse_titles(table["user"])
    return LogTable(table.explode("item").astype("string"))


def _split(line: str, number: int, options: LoadOptions) -> list[str]:
    separator = options.separator
    if separator is None and (found := re.match(r"\s*\S*?\s*([,;|])", line)):
        raise ValueError(
            f"line {number} starts with {found[0][:60]!r}. Give the separator (--separator): "
            f"{found[1]!r}, or '{WHITESPACE}' if that is part of the user's id."
        )
    if separator is None:
        line, separator = line.replace("\t", " "), " "
    if len(separator) > 1:
        return re.split(separator_regex(separator), line.lstrip())
    # Strict, or a stray quote would make one id of the rest of its line.
    rows = csv.reader(
        [line], delimiter=separator, quoting=options.csv_quoting, skipinitialspace=True, strict=True
    )
    try:
        return next(rows) or [""]
    except csv.Error as error:
        raise ValueError(f"line {number} does not split: {error}. {QUOTING_ADVICE}") from error


def _refuse_titles(users: pd.Series) -> None:
    """Raises if the users are numbers but for the first or last lines, which may be titles."""
    is_number = users.str.isdigit().astype(bool)
    is_outside = ~(is_number.cummax() & is_number[::-1].cummax()[::-1])
    if is_outside.any() and is_number.mean() > 0.5 and (is_number | is_outside).all():
        number = is_outside.idxmax()
        raise ValueError(
            f"line {number} starts with {users[number][:60]!r}, but the other users are numbers. "
            "If it is a title or a total, remove it. If it is a user, move it between them."
        )
