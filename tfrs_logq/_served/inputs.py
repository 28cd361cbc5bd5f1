"""How an export describes the inputs of its query tower."""

import dataclasses

ITEMS = "items"


@dataclasses.dataclass
class Input:
    """One input of the query tower. The manifest holds these fields, so they are a saved format."""

    path: list[str | int]  # the keys and positions that lead to it in `x`
    name: str
    dtype: str
    shape: list[int]  # for one query
    index: str | None = None  # the name of the index of its ids, or None for plain numbers
    padding: int | None = None  # the row of its table that is no id's
    is_list: bool = False  # It is a list of ids of any length.
    is_history: bool = False  # It is a list of items.
    pads_before: bool = False
    follows: int | None = None  # It has a value for each position of the input with this number.
    fill: float = 0  # what it then holds where that input is padding
    has_seen: bool = False  # It is the user whose items the files `seen_*` list.
