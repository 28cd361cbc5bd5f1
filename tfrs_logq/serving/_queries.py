"""Turns one query in the user's own ids into the arrays that the tower was trained on."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments
from tfrs_logq._baskets import in_fixed_order
from tfrs_logq._served.folder import Files
from tfrs_logq._served.ids import UNKNOWN, Index, is_list, listed, shown
from tfrs_logq._served.inputs import ITEMS, Input


class Query(NamedTuple):
    arrays: list[NDArray] | None  # each input as a batch of one, or None for a stranger
    seen: list[int]  # rows of the catalogue
    ages: NDArray | None  # how many baskets came after each known id of a list that had baskets


class Reader:
    def __init__(self, inputs: list[Input], files: Files) -> None:
        self._inputs = inputs
        self.items = Index(ITEMS, files)
        self._indexes: dict[str | None, Index] = {
            one.index: Index(one.index, files) for one in inputs if one.index not in (None, ITEMS)
        }
        self._indexes[ITEMS] = self.items
        self._seen_starts: Any = files.get("seen_starts.npy")
        self._seen_items: Any = files.get("seen_items.npy")
        self.knows_seen = any(one.is_history or one.has_seen for one in inputs)
        # Without a known id in one of these lists, a query says nothing about its user.
        self._identifying = [i for i, one in enumerate(inputs) if one.is_history]
        if not self._identifying and all(x.is_list or x.follows is not None for x in inputs):
            self._identifying = [i for i, one in enumerate(inputs) if one.is_list]
        self._keys: dict[tuple[str | int, ...], set[str | int]] = {}
        for one in inputs:
            for depth, key in enumerate(one.path):
                self._keys.setdefault(tuple(one.path[:depth]), set()).add(key)

    def read(self, x: Any) -> Query:
        arrays: list[Any] = [None] * len(self._inputs)
        # For each list: how many ids came, and the positions of those that the tower reads.
        kept: dict[int, tuple[int, list[int]]] = {}
        seen: list[int] = []
        is_known, ages = True, None
        for number, one in enumerate(self._inputs):
            if one.follows is not None:
                continue
            value = self._part(x, one)
            if one.is_list:
                ids = listed(one.name, value)
                if not set(map(type, ids)) <= {str, int} and any(map(is_list, ids)):
                    ids, ages = self._unpacked(number, ids)
                rows = self._indexes[one.index].rows(one.name, ids)
                positions = [position for position, row in enumerate(rows) if row != UNKNOWN]
                known = rows if len(positions) == len(rows) else [rows[i] for i in positions]
                if one.is_history:
                    seen += known if one.index == ITEMS else self.items.known_rows(one.name, ids)
                latest = slice(-one.shape[0], None)
                kept[number] = len(ids), positions[latest]
                arrays[number] = _padded(one, known[latest], one.padding, one.pads_before)
            elif one.index is not None:
                row = self._row(one, value)
                is_known = is_known and row != UNKNOWN
                if one.has_seen and row != UNKNOWN:
                    start, end = self._seen_starts[row : row + 2]
                    seen += self._seen_items[start:end].tolist()
                arrays[number] = np.full([1, *one.shape], max(row, 0), one.dtype)
            else:
                arrays[number] = _numbers(one, value, one.shape)[None]
        for number, one in enumerate(self._inputs):
            if one.follows is not None:
                leader, value = self._inputs[one.follows], self._part(x, one)
                arrays[number] = self._alongside(one, leader, value, *kept[one.follows])
        if self._identifying and not any(kept[number][1] for number in self._identifying):
            is_known = False
        return Query(arrays if is_known else None, seen, ages)

    def _unpacked(self, number: int, entries: list[Any]) -> tuple[list[Any], NDArray]:
        """The ids of a list of baskets. The unknown ones come first, and have no age."""
        one = self._inputs[number]
        if any(other.follows == number for other in self._inputs):
            raise ValueError(f"`{one.name}` must be flat, as another input goes by its positions.")
        baskets = [listed(one.name, x, is_ordered=False) if is_list(x) else [x] for x in entries]
        ids = list(itertools.chain(*baskets))
        rows = np.array(self._indexes[one.index].rows(one.name, ids), np.int64)
        numbers = np.repeat(np.arange(len(baskets)), list(map(len, baskets)))
        known, numbers = in_fixed_order(rows[rows != UNKNOWN], numbers[rows != UNKNOWN])
        id_of = dict(zip(rows.tolist(), ids, strict=True))
        unknown = list(itertools.compress(ids, rows == UNKNOWN))
        return unknown + [id_of[row] for row in known.tolist()], numbers.max(initial=0) - numbers

    def _part(self, x: Any, one: Input) -> Any:
        for depth, key in enumerate(one.path):
            keys = self._keys[tuple(one.path[:depth])]
            given = range(len(x)) if isinstance(x, list | tuple) else x
            if not isinstance(given, Mapping | range) or set(given) != keys:
                names = ", ".join(each.name for each in self._inputs)
                raise ValueError(f"`x` must hold {names} and nothing else, got {shown(x)}.")
            x = x[key]
        return x

    def _row(self, one: Input, value: Any) -> int:
        ids = listed(one.name, value) if one.shape and is_list(value) else [value]
        if len(ids) != 1 or is_list(ids[0]):
            raise ValueError(
                f"`{one.name}` must be one id, got {shown(value)}. For several queries, call "
                "`recommend_batch`."
            )
        return self._indexes[one.index].rows(one.name, ids)[0]

    def _alongside(
        self, one: Input, leader: Input, value: Any, count: int, positions: list[int]
    ) -> NDArray:
        if not is_list(value) or len(value := list(value)) != count:
            raise ValueError(
                f"`{one.name}` must have an entry for each of the {count} ids of `{leader.name}`, "
                f"got {shown(value)}."
            )
        read = [value[position] for position in positions]
        if one.index is None:
            values = _numbers(one, read, [len(read), *one.shape[1:]])
            return _padded(one, list(values), np.full(one.shape[1:], one.fill), leader.pads_before)
        rows = self._indexes[one.index].rows(one.name, read)
        if UNKNOWN in rows and one.padding is None:
            raise ValueError(f"`{one.name}` has the unknown id {shown(read[rows.index(UNKNOWN)])}.")
        known = [one.padding if row == UNKNOWN else row for row in rows]
        return _padded(one, known, one.fill, leader.pads_before)


def _padded(one: Input, values: list[Any], fill: Any, pads_before: bool) -> NDArray:
    padding = [fill] * (one.shape[0] - len(values))
    return np.array([padding + values if pads_before else values + padding], one.dtype)


def _numbers(one: Input, value: Any, shape: list[int]) -> NDArray:
    given = _arguments.array(one.name, value, "biuf")
    # A last axis of size 1 may be left out, and an empty list has no further axes.
    if shape not in ([*given.shape], [*given.shape, 1]) and (given.size or 0 not in shape):
        raise ValueError(f"`{one.name}` must have shape {shape}, got {list(given.shape)}.")
    with np.errstate(all="ignore"):
        cast = given.astype(one.dtype).reshape(shape)
    if not (np.isfinite(cast) if cast.dtype.kind == "f" else cast == given.reshape(shape)).all():
        raise ValueError(f"`{one.name}` must hold finite {one.dtype} values, got {shown(value)}.")
    return cast
