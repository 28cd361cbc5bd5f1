"""Which input is the history, and which are cut with it: as the caller says, or where certain."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._keras.feeds import Feed, own_ids
from tfrs_logq._served.inputs import Input
from tfrs_logq.models._export.training_record import TrainingRecord


def _name(one: Input) -> Any:
    """As a caller names it: by its key or position in `x`, or else as errors show it."""
    return one.path[0] if len(one.path) == 1 else one.name


def _number_of(argument: str, name: Any, inputs: list[Input]) -> int:
    names = [_name(one) for one in inputs]
    if name not in names:
        raise ValueError(f"`{argument}` must name inputs among {names}, got {name!r}.")
    return names.index(name)


def histories(
    given: Any, inputs: list[Input], fed: dict[int, Feed], record: TrainingRecord, item_ids: Any
) -> list[int]:
    """The numbers of the inputs that list the user's items. `given` is `...` if it was left out."""
    lists = [number for number in fed if inputs[number].shape]
    if given is not ...:
        names = [] if given is None else given if isinstance(given, list) else [given]
        named = [_number_of("history", name, inputs) for name in names]
        if wrong := [inputs[number].name for number in named if number not in lists]:
            raise ValueError(
                "`history` must name a list of ids that goes straight into a table, got "
                f"{wrong[0]}."
            )
        return named
    certain = [number for number in lists if record.is_item_table(fed[number].table)]
    # An input of [B, 1] is one id.
    others = [number for number in lists if number not in certain and inputs[number].shape != [1]]
    if not others:
        return certain
    if not certain and len(others) == 1:
        ids = own_ids(fed[others[0]].table)
        is_alone_with_no_ids = len(inputs) == 1 and ids is None and item_ids is None
        if is_alone_with_no_ids or _are_the_same_things(ids, item_ids):
            return others
    raise ValueError(
        f"The export cannot tell whether `{inputs[others[0]].name}` lists the user's items. Name "
        f"the input that does, as in `history={_name(inputs[[*certain, *others][0]])!r}`, or pass "
        "`history=None`."
    )


def _are_the_same_things(ids: NDArray | None, item_ids: NDArray | None) -> bool:
    """Ids that only count, such as 1 to N, may as well be those of N users."""
    if ids is None or item_ids is None:
        return False
    texts, item_texts = (set(map(str, each.tolist())) for each in (ids, item_ids))
    counting = (set(map(str, range(start, start + len(texts)))) for start in (0, 1))
    return texts == item_texts and texts not in counting


def link_positions(given: Mapping[Any, Any] | None, inputs: list[Input]) -> None:
    """Ties each input in `given` to the history of its length, with the value that pads it."""
    leaders = [
        [i for i, other in enumerate(inputs) if other.is_history and other.shape == one.shape[:1]]
        for one in inputs
    ]
    if given is None:
        for one, of_its_length in zip(inputs, leaders, strict=True):
            if of_its_length and not one.is_history:
                raise ValueError(
                    f"`{one.name}` is as long as the history. If it has a value for each position, "
                    f"give the value that pads it, as in `per_position={{{_name(one)!r}: 0}}`. If "
                    "no input has, pass `per_position={}`."
                )
        return
    if not isinstance(given, Mapping):
        raise ValueError(
            f"`per_position` must map inputs to the values that pad them, got {given!r}."
        )
    for name, fill in given.items():
        one = inputs[number := _number_of("per_position", name, inputs)]
        if one.is_history or len(leaders[number]) != 1:
            raise ValueError(
                f"`per_position` must name inputs that are as long as exactly one history, and are "
                f"none themselves, got {name!r} of shape {(None, *one.shape)}."
            )
        if not isinstance(fill, numbers.Real) or not math.isfinite(fill):
            raise ValueError(f"`per_position[{name!r}]` must be a finite number, got {fill!r}.")
        one.follows, one.is_list, one.fill = leaders[number][0], False, np.asarray(fill).item()
