"""A table's ids as int32 words, which a weight holds exactly on every back end.

This is a saved format. The first word names the kind. Integers follow as little-endian 64-bit
numbers. Texts follow as UTF-8, each ended by the byte 0xFF, which UTF-8 never uses.
"""

import collections
import numbers
from typing import Any

import numpy as np

from tfrs_logq._frameworks import xp

_TEXT, _SIGNED, _UNSIGNED = 1, 2, 3
_DTYPES = {_SIGNED: "<i8", _UNSIGNED: "<u8"}
_END = b"\xff"


def checked(given: Any) -> np.ndarray:
    """[N] distinct ids: int64, uint64 where that is too small, or `str` objects."""
    if xp.is_array(given):
        given = xp.to_numpy(given)
    # A list goes in as objects, or NumPy would turn numbers into text and cut final NULs off.
    ids = np.asarray(given, None if hasattr(given, "dtype") else object)
    if ids.ndim != 1 or not ids.size:
        found = f"shape {ids.shape}" if ids.ndim else f"a {type(given).__name__}"
        raise ValueError(f"`ids` must be a number of rows, or [N] ids with N above 0, got {found}.")
    types = set(map(type, ids)) if ids.dtype == object else {type(ids[0])}
    if all(issubclass(kind, str | bytes) for kind in types):
        ids = np.array([x.decode() if isinstance(x, bytes) else x for x in ids.tolist()], object)
        are_distinct = len(set(ids)) == len(ids)
    elif all(issubclass(kind, numbers.Integral) and kind is not bool for kind in types):
        low, high = int(ids.min()), int(ids.max())
        dtype = np.iinfo(np.int64 if high < 2**63 else np.uint64)
        if low < dtype.min or high > dtype.max:
            raise ValueError(f"`ids` must fit in 64 bits, got {low} to {high}. Pass them as text.")
        ids = ids.astype(dtype.dtype)
        are_distinct = bool(np.diff(np.sort(ids)).all())
    else:
        names = sorted(kind.__name__ for kind in types)
        raise ValueError(f"`ids` must hold only texts or only integers, got {names}.")
    if not are_distinct:
        [(repeated, count)] = collections.Counter(ids.tolist()).most_common(1)
        raise ValueError(f"`ids` must be distinct, got {repeated!r} {count} times.")
    return ids


def encoded(ids: np.ndarray) -> np.ndarray:
    if ids.dtype == object:
        kind, data = _TEXT, _END.join(text.encode(errors="surrogatepass") for text in ids)
        data += _END * (4 - len(data) % 4)
    else:
        kind = _SIGNED if ids.dtype == np.int64 else _UNSIGNED
        data = ids.astype(_DTYPES[kind]).tobytes()
    return np.concatenate([[kind], np.frombuffer(data, "<i4")], dtype=np.int32)


def decoded(words: np.ndarray, count: int) -> np.ndarray:
    data = words[1:].astype("<i4", copy=False).tobytes()
    if words[0] != _TEXT:
        return np.frombuffer(data, _DTYPES[int(words[0])]).copy()
    texts = (part.decode(errors="surrogatepass") for part in data.split(_END))
    return np.fromiter(texts, object, count)
