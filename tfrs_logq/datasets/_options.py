"""The options of `load`, which are checked once and handed to every reader."""

import codecs
import csv
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal

from tfrs_logq import _arguments
from tfrs_logq.datasets._interactions import Interactions

WHITESPACE = r"\s+"
ROLES = ("user", "item", "time", "rating")
# The role of a column that `keep` selects by is this, and then its name.
KEEP = "keep "
_COLUMN_NAMES = [f"{role}_column" for role in ROLES]
COLUMN_OPTIONS = (*_COLUMN_NAMES, "time_format", "lists", "keep")
LAYOUT_OPTIONS = ("separator", "quoting", "header", "line_per_user")
TEXT_OPTIONS = ("encoding", *LAYOUT_OPTIONS)


@dataclass(kw_only=True)
class LoadOptions:
    """The keyword arguments of `load`, whose docstring describes them."""

    user_column: str | int | None = None
    item_column: str | int | None = None
    time_column: str | int | None = None
    time_format: str | None = None
    cache_dir: str | os.PathLike[str] | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: bool | int | None = None
    header: bool | Sequence[str] | None = True
    rating_column: str | int | None = None
    min_rating: float | None = None
    min_user_rows: int = 1
    min_item_rows: int = 1
    like: Interactions | None = None
    line_per_user: bool = False
    lists: bool | str = False
    keep: Mapping[str, Sequence[object]] | None = None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "LoadOptions":
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            raise TypeError(f"`load` has no option {unknown[0]!r}; expected one of {names}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.header is None:
            self.header = False
        _arguments.instance("cache_dir", self.cache_dir, str | os.PathLike | None, "a path or None")
        _arguments.instance("like", self.like, Interactions | None, "an Interactions or None")
        for name in _COLUMN_NAMES:
            _arguments.instance(name, getattr(self, name), str | Integral | None, "a column's name")
        for name in "time_format", "encoding", "separator":
            _arguments.instance(name, getattr(self, name), str | None, "a string or None")
        _arguments.instance("lists", self.lists, bool | str, "True, False or a separator")
        _arguments.instance("quoting", self.quoting, int | None, "True, False or None")
        _arguments.instance("header", self.header, bool | list | tuple, "True, False or a list")
        _arguments.flag("line_per_user", self.line_per_user)
        _arguments.integer("min_user_rows", self.min_user_rows)
        _arguments.integer("min_item_rows", self.min_item_rows)
        _arguments.instance("keep", self.keep, Mapping | None, "a dict from columns to values")
        for column, values in (self.keep or {}).items():
            _arguments.instance(f"keep[{column!r}]", values, list | tuple | set, "a list of values")
        self.keep = self.keep and {str(x): sorted(map(str, self.keep[x])) for x in self.keep}
        if self.min_rating is not None:
            _arguments.finite_number("min_rating", self.min_rating)
            if self.rating_column == "":
                raise ValueError("min_rating is given, but rating_column='' loads no ratings.")
        for name in "separator", "lists":
            value = getattr(self, name)
            if value == "" or set(str(value)) & set('"\r\n'):
                raise ValueError(f"`{name}` must be text with no quote or line end, got {value!r}.")
            if value == r"\t":  # A shell passes on the backslash and the t.
                setattr(self, name, "\t")

    @property
    def codec(self) -> str:
        """The encoding, such that UTF-8 loses its byte-order mark."""
        try:
            name = codecs.lookup(self.encoding or "utf-8").name
        except LookupError as error:
            raise ValueError(f"`encoding` must name an encoding, got {self.encoding!r}.") from error
        return "utf-8-sig" if name == "utf-8" else name

    @property
    def csv_quoting(self) -> Literal[0, 3]:
        """`quoting` as `csv` and pandas spell it."""
        is_plain = self.quoting is False or self.quoting == csv.QUOTE_NONE
        return csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL

    @property
    def roles(self) -> list[str]:
        """Those of all the columns that may be read."""
        events = [] if self.keep == {} else ["event"]
        return [*ROLES, "quantity", *(KEEP + column for column in self.keep or ()), *events]

    def for_next_time(self) -> dict[str, Any]:
        """The given options that say how to read the log, as JSON takes them."""
        left_out = ("cache_dir", "like", "min_user_rows", "min_item_rows")
        given = {name: value for name, value in vars(self).items() if name not in left_out}
        return {
            name: value.item() if hasattr(value, "item") else value
            for name, value in given.items()
            if value != getattr(LoadOptions, name)
        }

    def column(self, role: str) -> str | None:
        """The column's name for this role. None means any usual name, and "" means no column."""
        if role.startswith(KEEP):
            return role.removeprefix(KEEP)
        name = getattr(self, f"{role}_column", None)
        if name is None:
            # Ratings are read only on request, so that an unused column of "n/a" is no error.
            return "" if role == "rating" and self.min_rating is None else None
        return str(name)

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Raises if one of these options was given, since this kind of source would ignore it."""
        for name in names:
            if (value := getattr(self, name)) != getattr(LoadOptions, name):
                raise ValueError(f"{name}={value!r} does not apply to {source}. Leave it out.")


def option(role: str) -> str:
    """Spells a column option for both callers of `load` and users of a script."""
    return "keep (--keep)" if role.startswith(KEEP) else f"{role}_column (--{role}-column)"
