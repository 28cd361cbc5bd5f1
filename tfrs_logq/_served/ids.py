"""Turns the user's ids into rows and back, on mapped arrays that need no work at start-up.

An index has sorted `keys`, and the row of each. An integer is its own key, and a text's key is
its 64-bit BLAKE2 hash. An index that gives ids back also holds them: integers as they are, and
texts as UTF-8 `text` with the place where each `starts`.
"""

import numbers
import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._served.folder import Files
from tfrs_logq._spelling import other_spelling, spelled

UNKNOWN = -1
_NOTHING: Any = np.zeros(0)
# The search of a catalogue this small is so quick that hashing would show, so it gets a dict.
_FEW_IDS = 2**15
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


def index_files(
    name: str, ids: NDArray, *, rows: NDArray | None = None, gives_ids: bool = False
) -> Files:
    """For [N] distinct integers or `str` objects. By default, `ids[i]` has row i."""
    is_text = ids.dtype == object
    keys = hashes(ids) if is_text else ids.astype("<u8" if ids.dtype == np.uint64 else "<i8")
    order = np.argsort(keys)
    rows = order if rows is None else rows[order]
    parts = {"hashes" if is_text else "keys": keys[order], "rows": rows.astype("<i4")}
    if gives_ids and is_text:
        texts = [text.encode(errors="surrogatepass") for text in ids]
        parts["text"] = np.frombuffer(b"".join(texts), np.uint8)
        parts["starts"] = np.cumsum([0, *map(len, texts)], dtype="<i8")
    elif gives_ids:
        parts["ids"] = keys
    return {f"{name}_{part}.npy": array for part, array in parts.items()}


def hashes(texts: Iterable[str]) -> NDArray:
    digests = [blake2b(x.encode("utf-8", "surrogatepass"), digest_size=8).digest() for x in texts]
    return np.frombuffer(b"".join(digests), "<u8")


class Index:
    def __init__(self, name: str, files: Files) -> None:
        self._is_text = f"{name}_hashes.npy" in files
        self._keys = files[f"{name}_hashes.npy" if self._is_text else f"{name}_keys.npy"]
        self._rows = files[f"{name}_rows.npy"]
        self._ids, self._text, self._starts = (
            files.get(f"{name}_{part}.npy", _NOTHING) for part in ("ids", "text", "starts")
        )
        self._range = range(int(self._keys[0]), int(self._keys[-1]) + 1)
        self._all_ids: list[Any] = []
        if len(self._rows) <= _FEW_IDS and (self._ids.size or self._starts.size):
            self._all_ids = self.ids(np.arange(len(self._rows)))
        self._row_of = {one: row for row, one in enumerate(self._all_ids)}

    def rows(self, name: str, ids: list[Any]) -> list[int]:
        """The row of each id, or `UNKNOWN`. `name` is the argument that the ids came in."""
        if not set(map(type, ids)) <= {str if self._is_text else int}:
            ids = [_plain(name, one, self._is_text) for one in ids]
        rows = self._rows_as_spelled(ids)
        if self._is_text and UNKNOWN in rows:
            for respelled in spelled, other_spelling:
                unknown = [place for place, row in enumerate(rows) if row == UNKNOWN]
                found = self._rows_as_spelled([respelled(ids[place]) for place in unknown])
                for place, row in zip(unknown, found, strict=True):
                    rows[place] = row
        return rows

    def _rows_as_spelled(self, ids: list[Any]) -> list[int]:
        if self._row_of:
            return list(map(self._row_of.get, ids, repeat(UNKNOWN)))
        if self._is_text:
            return self.find(hashes(ids)).tolist()
        fits = [one is not None and one in self._range for one in ids]
        keys = [one if ok else self._range.start for one, ok in zip(ids, fits, strict=True)]
        return np.where(fits, self.find(np.array(keys, self._keys.dtype)), UNKNOWN).tolist()

    def find(self, keys: NDArray) -> NDArray:
        """The row of each key, or `UNKNOWN`."""
        places = self._keys.searchsorted(keys)
        rows = self._rows.take(places, mode="clip")
        rows[self._keys.take(places, mode="clip") != keys] = UNKNOWN
        return rows

    def known_rows(self, name: str, ids: Any) -> list[int]:
        """For a collection of ids in any order, of which the unknown ones are dropped."""
        rows = self.rows(name, listed(name, ids, is_ordered=False))
        return [row for row in rows if row != UNKNOWN]

    def ids(self, rows: NDArray) -> list[Any]:
        if self._all_ids:
            return [self._all_ids[row] for row in rows.tolist()]
        if not self._is_text:
            return self._ids[rows].tolist()
        text, starts = self._text.data, self._starts.data
        return [
            str(text[starts[i] : starts[i + 1]], "utf-8", "surrogatepass") for i in rows.tolist()
        ]


def _plain(name: str, value: Any, as_text: bool) -> str | int | None:
    """260, 260.0 and "260" are one id. None for a text that no integer id can equal."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        if as_text:
            return value
        return int(value) if _INTEGER.fullmatch(value := spelled(value)) else None
    if isinstance(value, float | np.floating):
        # Beyond its digits, a float may be the rounding of another id.
        is_id = float(value).is_integer() and abs(value) < 2 ** (np.finfo(type(value)).nmant + 1)
    else:
        is_id = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_id:
        raise ValueError(
            f"An id in `{name}` must be a text or an exact integer, got {shown(value)}."
        )
    return str(int(value)) if as_text else int(value)


def is_list(value: Any) -> bool:
    # A DataFrame would give the names of its columns.
    is_other = isinstance(value, str | bytes | Mapping) or hasattr(value, "columns")
    return not is_other and getattr(value, "ndim", 1) != 0 and isinstance(value, Iterable)


def listed(name: str, value: Any, *, is_ordered: bool = True) -> list[Any]:
    if type(value) is list:
        return value
    if not is_list(value) or (is_ordered and isinstance(value, set | frozenset)):
        order = ", oldest first" if is_ordered else ""
        raise ValueError(f"`{name}` must be a list of ids{order}, got {shown(value)}.")
    # `tolist` is quicker, but would hide that a narrow float is rounded.
    is_exact = isinstance(value, np.ndarray) and value.dtype.kind != "f"
    return value.tolist() if is_exact else list(value)


def shown(value: Any) -> str:
    """A request can be of any size, and its error goes into a log."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
