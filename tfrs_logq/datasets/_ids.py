"""Numbers the ids of a log."""

import re
import reprlib
import uuid
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfrs_logq._spelling import spelled
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._options import option
from tfrs_logq.datasets._stray_quotes import QUOTING_ADVICE

_DAMAGED_IDS = {
    r"\n": f"which spans lines. Look for an unclosed quote. {QUOTING_ADVICE}",
    r"^-?\d(?:[.,]\d+)?[eE]\+\d{2,3}$": (
        "which was rounded by a spreadsheet, so different ids may have become one. "
        "Export the column again, as text."
    ),
}


def number_ids(values: pd.Series, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each value's number, or -1 for an empty one, and each number's id as `str`.

    Ids are sorted by length, then text. That puts plain integers in numeric order, and depends
    neither on the order of the log nor on the type a file stores them as.
    """
    text = _as_text(values, role)
    codes, distinct = pd.factorize(text.mask(text == ""))
    for pattern, problem in _DAMAGED_IDS.items():
        if len(damaged := distinct[distinct.str.contains(pattern)]):
            row = (text == damaged[0]).fillna(False).idxmax()
            raise ValueError(f"row {row} has the {role} id {damaged[0][:60]!r}, {problem}")
    spellings = list(map(spelled, distinct))
    # A fixed-width array would pad every id to the longest.
    ids = np.array(sorted(sorted(set(spellings)), key=len), object)
    return np.r_[pd.Index(ids).get_indexer(spellings), -1][codes], ids


def extend_ids(known: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Appends the new ones among `ids` to `known`. Returns the number of each, and the result."""
    # A log that was built by hand may have integers for ids.
    known = np.array(list(map(str, known)), dtype=object)
    spellings = pd.Index(list(map(spelled, known)), dtype=object)
    if spellings.has_duplicates:
        twice = spellings[spellings.duplicated()][0]
        raise ValueError(f"the other log has the id {twice!r} twice; expected each id once.")
    numbers = spellings.get_indexer(ids).astype(np.int64)
    is_new = numbers < 0
    numbers[is_new] = len(known) + np.arange(is_new.sum())
    return numbers, np.concatenate([known, ids[is_new]])


def number_like(log: Interactions, other: Interactions) -> Interactions:
    """Gives ids the numbers that they have in `other`. New ids follow."""
    users, user_ids = extend_ids(other.user_ids, log.user_ids)
    items, item_ids = extend_ids(other.item_ids, log.item_ids)
    pairs = np.stack([users[log.pairs[:, 0]], items[log.pairs[:, 1]]], axis=1)
    texts = item_texts(other, len(item_ids))
    for name, own in item_texts(log, log.num_items).items():
        texts.setdefault(name, np.full(len(item_ids), "", dtype=object))[items] = own
    return replace(log, pairs=pairs, user_ids=user_ids, item_ids=item_ids, **texts)


def item_texts(log: Interactions, count: int) -> dict[str, Any]:
    """The log's titles and genres, if it has any, with "" for further items up to `count`."""
    blank = np.full(count - log.num_items, "", dtype=object)
    texts = {"titles": log.titles, "genres": log.genres}
    return {name: np.concatenate([own, blank]) for name, own in texts.items() if own is not None}


def _as_text(values: pd.Series, role: str) -> pd.Series:
    if values.dtype.kind == "f":
        values = _as_integers(values, role)
    elif values.dtype.kind not in "iuU" and not isinstance(values.dtype, pd.StringDtype):
        values = _objects_as_text(values, role)
    # Fixed-width exports pad with NULs, which only some versions of pandas drop.
    return values.astype("string").str.rstrip("\0").str.strip()


def _as_integers(values: pd.Series, role: str) -> pd.Series:
    # pandas turns integer ids into floats once a column has had a gap.
    numbers = values.to_numpy(na_value=np.nan)
    exact_limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    is_inexact = (np.abs(numbers) >= exact_limit) | (np.abs(numbers - np.trunc(numbers)) > 0)
    if is_inexact.any():
        first = is_inexact.argmax()
        raise ValueError(
            f"row {values.index[first]} has the {role} id {numbers[first]}, a float that is "
            "not an exact integer. Store ids as integers or strings."
        )
    return pd.Series(numbers, index=values.index).astype("Int64")


def _objects_as_text(values: pd.Series, role: str) -> pd.Series:
    """Handles columns of categories, bytes, UUIDs or a mix of types."""
    objects = pd.Series(values.tolist(), index=values.index, dtype=object)
    types = objects.map(type)

    def is_a(*wanted: type) -> np.ndarray:
        return types.isin([kind for kind in types.unique() if issubclass(kind, wanted)]).to_numpy()

    nested = objects[is_a(list, tuple, set, dict, np.ndarray)]
    if len(nested):
        advice = " For a plain list in each row, set lists=True (--lists)."
        raise ValueError(
            f"row {nested.index[0]} has the {role} id {reprlib.repr(nested.iloc[0])[:60]}; "
            f"expected one number or string. Choose another {option(role)}, or load a flattened "
            "DataFrame." + (advice if role == "item" else "")
        )
    # By position, since the items of a list share their row's index.
    if (is_float := is_a(float, np.floating)).any():
        integers = _as_integers(objects[is_float].infer_objects(), role)
        objects.iloc[is_float] = integers.astype("string").to_numpy()
    if (is_binary := is_a(bytes)).any():
        binary = objects[is_binary]
        objects.iloc[is_binary] = binary.map(_spell_bytes(set(binary)).get).to_numpy()
    return objects


def _spell_bytes(ids: set[bytes]) -> dict[bytes, str]:
    """Decodes all ids in the same way, as text, UUIDs or hex, so that different ids stay apart."""
    text = {id_: id_.decode(errors="replace") for id_ in ids}
    if not any(re.search(r"[\0-\x08\x0e-\x1f\ufffd]", id_.rstrip("\0")) for id_ in text.values()):
        return text
    if all(len(id_) == 16 for id_ in ids):
        return {id_: str(uuid.UUID(bytes=id_)) for id_ in ids}
    return {id_: id_.hex() for id_ in ids}
