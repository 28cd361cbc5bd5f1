"""What the caller says about a log, checked once."""

import codecs
import csv
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfrs_logq import _arguments
from tfrs_logq.datasets._filter import Minimums


class ColumnNames(NamedTuple):
    """The names the caller asked for; None stands for any usual name, and "" for no column."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    rating: str | None = ""
    has_lists: bool = False

    @property
    def by_role(self) -> dict[str, str | None]:
        """The name that was asked for in each role."""
        return {"user": self.user, "item": self.item, "time": self.time, "rating": self.rating}


class TextFormat(NamedTuple):
    """How a text file is written; None stands for what the caller left open."""

    encoding: str | None = None
    separator: str | None = None
    quoting: bool | None = None
    header: bool | tuple[str, ...] = True
    line_per_user: bool = False

    @property
    def csv_quoting(self) -> Literal[0, 3]:
        """`quoting` as `csv` and pandas spell it."""
        return csv.QUOTE_NONE if self.quoting is False else csv.QUOTE_MINIMAL

    def refuse_all_but(self, allowed: Sequence[str], source: str) -> None:
        """Raises if an option was given that this kind of source would ignore."""
        for name, value in self._asdict().items():
            if name not in allowed and value != self._field_defaults[name]:
                raise ValueError(f"{name}={value!r} does not apply to {source}. Leave it out.")


class Reading(NamedTuple):
    """All that turns a source into a log. Without a separator, lists are split at spaces."""

    names: ColumnNames
    form: TextFormat
    minimums: Minimums
    time_format: str | None = None
    list_separator: str | None = None


def option(role: str) -> str:
    """Spells a column option for both callers of `load` and users of a script."""
    return f"{role}_column (--{role}-column)"


def check_text_format(
    encoding: str | None,
    separator: str | None,
    quoting: bool | int | None,
    header: bool | Sequence[str] | None,
    line_per_user: bool,
) -> TextFormat:
    """Takes our spellings of these options and pandas' too."""
    return TextFormat(
        _encoding(encoding),
        _separator(separator),
        _quoting(quoting),
        _header(header),
        _arguments.flag("line_per_user", line_per_user),
    )


def check_list_separator(lists: bool | str) -> str | None:
    """What stands between the items of a list, or None for spaces."""
    if not isinstance(lists, bool | str) or lists == "":
        raise ValueError(f"lists must be True, False or a separator such as '|', got {lists!r}.")
    return None if isinstance(lists, bool) or lists in (" ", r"\s+") else _unescaped(lists)


def _encoding(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        "a".encode(encoding)
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"encoding must name a text encoding, such as 'latin-1', got {encoding!r}."
        ) from error
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n'):
        raise ValueError(
            f"separator must be text without quotes or line ends, such as ';', got {separator!r}."
        )
    return _unescaped(separator)


def _unescaped(separator: str) -> str:
    # A shell passes on the backslash and the t.
    return "\t" if separator == r"\t" else separator


def _quoting(quoting: bool | int | None) -> bool | None:
    if isinstance(quoting, bool | None):
        return quoting
    if quoting not in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE):
        raise ValueError(f"quoting must be True, False or a csv.QUOTE_ constant, got {quoting!r}.")
    return quoting != csv.QUOTE_NONE


def _header(header: bool | Sequence[str] | None) -> bool | tuple[str, ...]:
    if isinstance(header, bool | None):
        return bool(header)
    if not isinstance(header, list | tuple) or not all(isinstance(name, str) for name in header):
        raise TypeError(f"header must be True, False or a list of column names, got {header!r}.")
    return tuple(header)
