"""Reads logs with one line per user: the user, then the items."""

import csv
import re
import warnings
from pathlib import Path

import pandas as pd

from tfrs_logq.datasets._columns import count_id_columns
from tfrs_logq.datasets._csv_header import WHITESPACE, separator_regex
from tfrs_logq.datasets._options import ColumnNames, TextFormat
from tfrs_logq.datasets._stray_quotes import QUOTING_ADVICE
from tfrs_logq.datasets._text import open_text


def read_user_lines(path: Path, form: TextFormat) -> pd.DataFrame:
    """Returns a row for each item, indexed by line of the file."""
    lines = {}
    with open_text(path, form.encoding) as text:
        for number, line in enumerate(text, start=1):
            # Joining files with `cat` leaves their byte-order marks inside.
            user, *items = _split(line.lstrip("\ufeff").rstrip(), number, form)
            # A spreadsheet fills short lines with empty cells.
            if items := list(filter(str.strip, items)):
                lines[number] = user.strip(), items
    if not lines:
        raise ValueError(
            "no line holds a user and an item. "
            "If they are split wrongly, give the separator (--separator)."
        )
    table = pd.DataFrame(list(lines.values()), index=list(lines), columns=["user", "item"])
    _warn_of_titles(path, table)
    return table.explode("item").astype("string")


def _split(line: str, number: int, form: TextFormat) -> list[str]:
    separator = form.separator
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
        [line], delimiter=separator, quoting=form.csv_quoting, skipinitialspace=True, strict=True
    )
    try:
        return next(rows) or [""]
    except csv.Error as error:
        raise ValueError(f"line {number} does not split: {error}. {QUOTING_ADVICE}") from error


def _warn_of_titles(path: Path, table: pd.DataFrame) -> None:
    """This format has no header, so a title or a line of totals would pass for a user."""
    is_number = table["user"].str.isdigit()
    for number in table.index[[0, -1]]:
        user, items = table.loc[number]
        is_header = count_id_columns([user, *items[:1]], ColumnNames(has_lists=True)) == 2
        if is_header or (not is_number[number] and is_number.mean() > 0.5):
            warnings.warn(
                f"{path}: line {number} counts as the user {user!r}, but looks like a header or "
                "a note. If it is one, remove it.",
                stacklevel=2,
            )
            return
