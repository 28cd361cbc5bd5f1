"""Decides which columns of a log hold the users, the items, the times and the ratings."""

import re
import warnings
from collections.abc import Sequence

from tfrs_logq.datasets._options import ColumnNames, option

_USER_NOUNS = ("user", "customer", "visitor", "member", "reviewer")
_ITEM_NOUNS = ("item", "movie", "product", "article", "book", "song", "track", "video", "business")
_USUAL_NAMES = {
    "user": {"uid", *_USER_NOUNS, *(noun + "id" for noun in _USER_NOUNS)},
    "item": {"iid", "sku", "asin", *_ITEM_NOUNS, *(noun + "id" for noun in _ITEM_NOUNS)},
    "time": {"timestamp", "time", "ts", "date", "datetime", "eventtime", "createdat"},
    "rating": {"rating", "stars", "overall", "score", "weight"}
    | {noun + "rating" for noun in _ITEM_NOUNS},
}
# These often stand beside the item's own id, which then wins.
_SECOND_CHOICES = {"item": {"parentasin", "isbn"}}
_RECBOLE_TYPE = re.compile(r":(token|float)\s*$", re.IGNORECASE)
# "Order Date", `order_date` and `OrderDate`, but not `updated` or `candidate`.
_DATE_WORD = re.compile(r"(?:(?<![A-Za-z])[dt]|(?<![A-Z])[DT])(?i:ate|atetime|imestamp)(?![a-z])")


def count_id_columns(header: Sequence[str], names: ColumnNames) -> int:
    """How many of the user and the item this row would name if it were the header."""
    return bool(_matches(header, "user", names)) + bool(_matches(header, "item", names))


def may_be_read(column: str, names: ColumnNames) -> bool:
    """Whether `find_columns` could choose or name this column, whatever stands beside it."""
    is_chosen = any(_matches([column], role, names) for role in names.by_role)
    return is_chosen or bool(_DATE_WORD.search(column))


def by_position(names: ColumnNames) -> ColumnNames:
    """Where columns have only numbers, the user and the item come first unless named."""
    return names._replace(user=names.user or "0", item=names.item or "1")


def find_columns(header: Sequence[str], names: ColumnNames, advice: str = "") -> dict[str, int]:
    """Maps "user", "item" and maybe "time" and "rating" to positions in the header.

    `advice` ends the message about an id column that is not there.
    """
    positions: dict[str, int] = {}
    for role, name in names.by_role.items():
        is_id = role in ("user", "item")
        matches = _matches(header, role, names)
        if not is_id and name is None:
            matches = [position for position in matches if position not in positions.values()]
        if (not is_id and name == "") or (role == "time" and name is None and not matches):
            continue
        if not matches:
            problem = (
                f"found no {role} column among {_listed(header)}. Name it with {option(role)}."
                if name is None
                else f"{option(role)} is {name!r}; expected one of {_listed(header)}."
            )
            if role == "item" and _matches(header, role, names._replace(has_lists=True)):
                problem += " If its cells are lists, set lists=True (--lists)."
            raise ValueError(problem + (advice if is_id else ""))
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
    unread = [cell for at, cell in enumerate(header) if at not in positions.values()]
    dates = list(filter(_DATE_WORD.search, unread))
    if dates and "time" not in positions and names.time is None:
        warnings.warn(
            f"The column {dates[0]!r} is not read, so the log's order stands for time. If it has "
            f"the rows' times, name it with {option('time')}. If not, set that to ''.",
            stacklevel=2,
        )
    return positions


def _matches(header: Sequence[str], role: str, names: ColumnNames) -> list[int]:
    name = names.by_role[role]
    if name in header:
        return [position for position, cell in enumerate(header) if cell == name]
    wanted = _USUAL_NAMES[role] if name is None else {_plain(name)} - {""}
    if name is None and names.has_lists and role != "user":
        wanted = wanted | {usual + ending for usual in wanted for ending in ("s", "list")}
    second_choices = _SECOND_CHOICES.get(role, set()) if name is None else set()
    untyped = [_RECBOLE_TYPE.sub("", cell) for cell in header]
    return _among(header, wanted) or _among(untyped, wanted) or _among(untyped, second_choices)


def _among(header: Sequence[str], wanted: set[str]) -> list[int]:
    return [position for position, cell in enumerate(header) if _plain(cell) in wanted]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _listed(header: Sequence[str]) -> str:
    return str([cell[:60] for cell in header[:40]]) + (" and more" if len(header) > 40 else "")
