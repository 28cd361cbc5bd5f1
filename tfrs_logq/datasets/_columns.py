"""Decides which columns of a log hold the users, the items, the times and the ratings."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from tfrs_logq.datasets._options import ROLES, LoadOptions, option

FIRST_ROWS = 50
_USER_NOUNS = ("user", "customer", "visitor", "member", "reviewer")
_ITEM_NOUNS = ("item", "movie", "product", "article", "book", "song", "track", "video", "business")
_USUAL_NAMES = {
    "user": {"uid", *_USER_NOUNS, *(noun + "id" for noun in _USER_NOUNS)},
    "item": {"iid", "sku", "asin", *_ITEM_NOUNS, *(noun + "id" for noun in _ITEM_NOUNS)},
    "time": {"timestamp", "time", "ts", "date", "datetime", "eventtime", "createdat"},
    "rating": {"rating", "stars", "overall", "score", "weight"}
    | {noun + "rating" for noun in _ITEM_NOUNS},
    "quantity": {"quantity", "qty"},
    "event": {"event", "eventtype", "eventname"},
}
# These columns often appear beside the item's own id, so they are used only if there is none.
_SECOND_CHOICES = {"item": {"parentasin", "isbn"}}
_RECBOLE_TYPE = re.compile(r":(token|float)\s*$", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORDS = {"datetime", "timestamp", "timestamps", "at", "ts"}
_DATE_WORDS = {"date", "dates", *_TIME_WORDS}
_COUNTERS = {"ordernumber", "ordernum", "orderno", "sequencenumber", "seq"}
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?![\d-])|\d\d?([-/.])\d\d?\2\d{4}\b|\d\d?/\d\d?/\d\d\b"
    r"|\d\d?[- ][A-Z][a-z]{2,8}[- ]\d{4}\b|[A-Z][a-z]{2,8} \d\d?, \d{4}\b"
)
_UNIX_TIME = re.compile(r"(?:[6-9]|1\d)\d{8}(?:\d{3})*(?:\.\d+)?")
# Gives the first few values of the column at a position.
FirstValues = Callable[[int], Iterable[object]]


class LogTable(NamedTuple):
    """What a reader returns. `rows` has a column for each role, and row numbers as its index."""

    rows: pd.DataFrame
    unread_date_column: str | None = None


def matches(header: Sequence[str], role: str, options: LoadOptions) -> list[int]:
    """The positions of the columns that could have this role."""
    name = options.column(role)
    if name in header:
        return [position for position, cell in enumerate(header) if cell == name]
    wanted = _USUAL_NAMES[role] if name is None else {_plain(name)} - {""}
    if name is None and options.lists and role in ROLES[1:]:
        wanted = wanted | {usual + ending for usual in wanted for ending in ("s", "list")}
    second_choices = _SECOND_CHOICES.get(role, set()) if name is None else set()
    untyped = [_RECBOLE_TYPE.sub("", cell) for cell in header]
    return _among(header, wanted) or _among(untyped, wanted) or _among(untyped, second_choices)


def count_id_columns(header: Sequence[str], options: LoadOptions) -> int:
    """How many of the user and the item this row would name if it were the header."""
    return sum(1 for role in ("user", "item") if matches(header, role, options))


def by_position(options: LoadOptions) -> LoadOptions:
    """For columns without names: the user is column 0 and the item 1, unless the options differ."""
    user, item = options.column("user") or "0", options.column("item") or "1"
    return replace(options, user_column=user, item_column=item)


def find_columns(
    header: Sequence[str], options: LoadOptions, first_values: FirstValues, advice: str = ""
) -> tuple[dict[str, int], str | None]:
    """Each role's position, and any unread date. `advice` ends the error if no id is found."""
    positions: dict[str, int] = {}
    missing = []
    for role in options.roles:
        name, found = options.column(role), matches(header, role, options)
        is_optional = role not in ("user", "item")
        if is_optional and name is None:
            found = [position for position in found if position not in positions.values()]
        may_lack = is_optional and (name == "" or (name is None and role != "rating"))
        if not found and not may_lack:
            missing.append(role)
        if not found or (is_optional and name == ""):
            continue
        if len(found) > 1:
            candidates = [header[position] for position in found]
            can_choose = role in ROLES and len(set(candidates)) > 1
            fix = f"Choose with {option(role)}" if can_choose else "Rename one"
            raise ValueError(f"the {role} column could be any of {candidates}. {fix}.")
        for other_role, position in positions.items():
            if position == found[0] and role in ROLES:
                raise ValueError(
                    f"{option(other_role)} and {option(role)} both point to "
                    f"{header[position]!r}; expected different columns."
                )
        positions[role] = found[0]
    if missing:
        lacks_ids = not {"user", "item"} & positions.keys()
        raise ValueError(_not_found(missing, header, positions, options) + advice * lacks_ids)
    return positions, _unread_date(header, positions, options, first_values)


def _not_found(
    roles: list[str], header: Sequence[str], positions: dict[str, int], options: LoadOptions
) -> str:
    """Names every option that the next try needs."""
    shown = [cell[:60] for cell in header[:40]]
    listed = f"{shown} and more" if len(header) > len(shown) else str(shown)
    problems = [
        f"found no {role} column among {listed}. Name it with {option(role)}."
        if (name := options.column(role)) is None
        else f"{option(role)} is {name!r}; expected one of {listed}."
        for role in roles
    ]
    if "item" in roles and matches(header, "item", replace(options, lists=True)):
        problems.append("If its cells are lists, set lists=True (--lists).")
    if "time" not in roles and (date := _unread_date(header, positions, options, lambda _: ())):
        problems.append(f"If {date!r} holds the times, name it with {option('time')}.")
    return " ".join(problems).replace(". found no", ". Found no")


def _unread_date(
    header: Sequence[str], positions: dict[str, int], options: LoadOptions, values: FirstValues
) -> str | None:
    """In a log that has no time column, the other column that is likeliest to hold the order."""
    if "time" in positions or options.time_column == "":
        return None
    found = []
    for position, name in enumerate(header):
        if position in positions.values():
            continue
        words = {word.lower() for word in _WORD.findall(name)}
        value = next(filter(None, (str(value).strip() for value in values(position))), "")
        # A long number could be an id, unless its column has no name or a name about time.
        may_be_unix = not words or "time" in name.lower() or words & {"when", "created", "epoch"}
        is_date = words & _DATE_WORDS or _DATE.match(value)
        if is_date or (may_be_unix and _UNIX_TIME.fullmatch(value)) or _plain(name) in _COUNTERS:
            # A time of day tells more than a date alone.
            found.append((not (words & _TIME_WORDS or ":" in value), position, name))
    return min(found)[2] if found else None


def pick_columns(frame: pd.DataFrame, options: LoadOptions) -> LogTable:
    """Finds each role among a frame's columns and named index levels, and numbers rows from 1."""
    if list(frame.columns) == list(range(frame.shape[1])) and not any(frame.index.names):
        options = by_position(options)
    columns = [column for _, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append(frame.index.get_level_values(level).to_series())
    header, numbers = [str(column.name) for column in columns], pd.RangeIndex(1, len(frame) + 1)
    heads = [column.head(FIRST_ROWS).dropna() for column in columns]
    positions, date = find_columns(header, options, heads.__getitem__)
    rows = pd.DataFrame({role: columns[at].set_axis(numbers) for role, at in positions.items()})
    return LogTable(rows, date)


def _among(header: Sequence[str], wanted: set[str]) -> list[int]:
    return [position for position, cell in enumerate(header) if _plain(cell) in wanted]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
