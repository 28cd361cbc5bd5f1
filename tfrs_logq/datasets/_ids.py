"""Numbers the ids of a log."""

import re
import reprlib
import uuid
import warnings

import numpy as np
import pandas as pd

from tfrs_logq.datasets._options import option
from tfrs_logq.datasets._stray_quotes import QUOTING_ADVICE


def number_ids(values: pd.Series, role: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns each value's row, and each row's id as `str`.

    Ids are sorted by length, then text. That puts plain integers in numeric order, and depends
    neither on the order of the log nor on the type a file stores them as.
    """
    text = _as_text(values, role)
    is_missing = text.fillna("") == ""
    if is_missing.any():
        raise ValueError(
            f"row {is_missing.idxmax()} has no {role} id; expected one in every row. "
            "Fill it in or remove the row."
        )
    codes, distinct = pd.factorize(text)
    if distinct.str.contains("\n", regex=False).any():
        row, id_ = next(text[text.str.contains("\n", regex=False)].items())
        raise ValueError(
            f"row {row} has the {role} id {id_[:60]!r}, which spans lines. "
            f"Look for an unclosed quote. {QUOTING_ADVICE}"
        )
    _warn_of_damage(distinct, role)
    order = pd.DataFrame({"length": distinct.str.len(), "id": distinct})
    order = order.sort_values(["length", "id"]).index.to_numpy()
    row_of_code = np.empty(len(order), dtype=np.int64)
    row_of_code[order] = np.arange(len(order))
    # Objects, because a fixed-width array would pad every id to the longest.
    return row_of_code[codes], distinct[order].to_numpy(dtype=object)


def _as_text(values: pd.Series, role: str) -> pd.Series:
    kind = _scalar_type(values)
    if kind is pd.CategoricalDtype.type:
        # Not `use_na_sentinel=False`, which pandas 2.2 ignores for Arrow's dictionaries.
        _, first_rows, codes = np.unique(
            pd.factorize(values)[0], return_index=True, return_inverse=True
        )
        values = _objects_as_text(values.iloc[first_rows], role).iloc[codes].set_axis(values.index)
    elif issubclass(kind, float | np.floating):
        values = _as_integers(values, role)
    elif not (kind is str or values.dtype.kind in "iu"):
        values = _objects_as_text(values, role)
    # Fixed-width exports pad with NULs, which only some versions of pandas drop.
    return values.astype("string").str.rstrip("\0").str.strip()


def _scalar_type(values: pd.Series) -> type:
    try:
        return values.dtype.type
    except NotImplementedError:  # pandas 2.2 has none for Arrow's own extensions, such as UUIDs.
        return object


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
        raise ValueError(
            f"row {nested.index[0]} has the {role} id {reprlib.repr(nested.iloc[0])[:60]}; "
            f"expected one number or string. Choose another {option(role)}, or load a flattened "
            "DataFrame."
            + " For a plain list in each row, set lists=True (--lists)."
            * (role == "item")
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
    """One spelling serves the whole column, so that different ids stay different."""
    text = {id_: id_.decode(errors="replace") for id_ in ids}
    if not any(re.search(r"[\0-\x08\x0e-\x1f\ufffd]", id_.rstrip("\0")) for id_ in text.values()):
        return text
    if all(len(id_) == 16 for id_ in ids):
        return {id_: str(uuid.UUID(bytes=id_)) for id_ in ids}
    return {id_: id_.hex() for id_ in ids}


def _warn_of_damage(ids: pd.Index, role: str) -> None:
    """Ids stay as typed, so what looks like a tool's doing is reported and not repaired."""
    rounded = ids[ids.str.fullmatch(r"\d(?:\.\d+)?[eE]\+\d+")]
    if len(rounded):
        warnings.warn(
            f"The {role} id {rounded[0]!r} looks rounded by a spreadsheet, which can merge "
            f"different {role}s. Export the column as text.",
            stacklevel=2,
        )
    plain = ids.str.normalize("NFC").str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if plain.has_duplicates:
        spellings = ids[plain == plain[plain.duplicated()][0]].tolist()
        warnings.warn(
            f"The {role} ids {spellings!a} look like one id, but count as different {role}s.",
            stacklevel=2,
        )
