"""Decides which columns of a log hold the users, the items and the times."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_USER_NOUNS = ("user", "customer", "visitor", "member", "reviewer")
_ITEM_NOUNS = ("item", "movie", "product", "article", "book", "song", "track", "video", "business")
_USUAL_NAMES = {
    "user": {"uid", *_USER_NOUNS, *(noun + "id" for noun in _USER_NOUNS)},
    "item": {"iid", "sku", "asin", *_ITEM_NOUNS, *(noun + "id" for noun in _ITEM_NOUNS)},
    "time": {"timestamp", "time", "ts", "date", "datetime", "eventtime", "createdat"},
}


class ColumnNames(NamedTuple):
    """The names the caller asked for; None stands for any usual name."""

    user: str | None = None
    item: str | None = None
    time: str | None = None


def option(role: str) -> str:
    """Spells a column option for both callers of `load` and users of a script."""
    return f"{role}_column (--{role}-column)"


def count_id_columns(header: Sequence[str], names: ColumnNames) -> int:
    """How many of the user and the item this row would name if it were the header."""
    return bool(_matches(header, "user", names.user)) + bool(_matches(header, "item", names.item))


def find_columns(header: Sequence[str], names: ColumnNames) -> dict[str, int]:
    """Maps "user", "item" and, if there is one, "time" to positions in the header."""
    positions: dict[str, int] = {}
    for role, name in names._asdict().items():
        matches = _matches(header, role, name)
        if role == "time" and name is None:
            matches = [position for position in matches if position not in positions.values()]
        if role == "time" and (name == "" or (name is None and not matches)):
            continue
        if not matches and name is not None:
            raise ValueError(f"{option(role)} is {name!r}; expected one of {_listed(header)}.")
        if not matches:
            raise ValueError(
                f"found no {role} column among {_listed(header)}. Name it with {option(role)}, "
                "or add a header row if these are values."
            )
        if len(matches) > 1:
            candidates = [header[position] for position in matches]
            fix = f"Choose with {option(role)}" if len(set(candidates)) > 1 else "Rename one"
            raise ValueError(f"the {role} column could be any of {candidates}. {fix}.")
        for other_role, position in positions.items():
            if position == matches[0]:
                raise ValueError(
                    f"{option(other_role)} and {option(role)} both point to "
                    f"{header[position]!r}; expected different columns."
                )
        positions[role] = matches[0]
    return positions


def _matches(header: Sequence[str], role: str, name: str | None) -> list[int]:
    if name in header:
        return [position for position, cell in enumerate(header) if cell == name]
    wanted = _USUAL_NAMES[role] if name is None else {_plain(name)} - {""}
    return [position for position, cell in enumerate(header) if _plain(cell) in wanted]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _listed(header: Sequence[str]) -> str:
    return str([cell[:60] for cell in header[:40]]) + (" and more" if len(header) > 40 else "")
