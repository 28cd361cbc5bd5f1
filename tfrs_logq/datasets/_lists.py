"""Gives each item of a row's list a row of its own."""

import json
import re
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd

from tfrs_logq.datasets._options import WHITESPACE, LoadOptions, option

_WORD = re.compile(r"\S+")
# A time of day and a zone belong to the date before them.
_TIME = re.compile(r"\S+(?: +\d\d?:\S+(?: [-+]\d\d:?\d\d)?)?")
# Matches a value in a list as Python or NumPy prints it, which is how pandas writes it to CSV.
_PRINTED_VALUE = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")


def explode(table: pd.DataFrame, options: LoadOptions) -> pd.DataFrame:
    """Each new row keeps its old row's index. A time or a rating may be a list or one value."""
    separator = None if options.lists in (True, " ", WHITESPACE) else str(options.lists)
    # A time has as many words as its format.
    spaces = len((options.time_format or "").split()[1:])
    time = re.compile(rf"\S+(?:\s+\S+){{0,{spaces}}}") if options.time_format else _TIME
    items = [_as_list(cell, separator, _WORD) for cell in table["item"]]
    sizes = np.array(list(map(len, items)), dtype=np.int64)
    rows = table.drop(columns="item").iloc[np.repeat(np.arange(len(table)), sizes)]
    columns = {"item": _joined(items)}
    for role, value in ("time", time), ("rating", _WORD):
        if role not in table:
            continue
        lists = [_as_list(cell, separator, value) for cell in table[role]]
        lengths = np.array(list(map(len, lists)), dtype=np.int64)
        if (lengths <= 1).all() and not any(map(is_written_as_list, table[role])):
            continue
        if (differs := lengths != sizes).any():
            at = differs.argmax()
            advice = " A date with spaces needs a time_format (--time-format)."
            raise ValueError(
                f"row {table.index[at]} has {sizes[at]} item(s) and {lengths[at]} {role}(s); "
                f"expected as many of each. To load no {role}s, set {option(role)} to ''."
                + (advice if role == "time" else "")
            )
        columns[role] = _joined(lists)
    return rows.assign(**columns)


def is_written_as_list(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.lstrip().startswith("[") and cell.rstrip().endswith("]")
    return isinstance(cell, list | tuple | np.ndarray)


def _as_list(cell: object, separator: str | None, value: re.Pattern[str]) -> list[object]:
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    if not isinstance(cell, str):
        return [] if pd.isna(cell) else [cell]
    if separator in (None, ",") and is_written_as_list(cell):
        return parse_brackets(cell.strip())
    if separator is None:
        return value.findall(cell)
    return [part for part in cell.split(separator) if part.strip()]


def parse_brackets(text: str) -> list[object]:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    values = _PRINTED_VALUE.findall(text[1:-1])
    if ("", "", "...") in values:
        raise ValueError(f"the list {text[:60]!r} was cut short with '...' when it was written.")
    # A missing value is skipped later, and counted.
    return [None if parts[2] in ("None", "nan") else "".join(parts) for parts in values]


def _joined(lists: list[list[object]]) -> np.ndarray:
    # Objects keep long integers exact beside a float or a null.
    return np.fromiter(chain.from_iterable(lists), dtype=object)
