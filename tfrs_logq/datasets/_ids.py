"""Numbers the ids of a log."""

import warnings

import numpy as np
import pandas as pd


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
        row = text.str.contains("\n", regex=False).idxmax()
        raise ValueError(
            f"row {row} has the {role} id {text[row][:60]!r}, which spans lines. "
            "Look for an unclosed quote."
        )
    _warn_of_damage(distinct, role)
    order = pd.DataFrame({"length": distinct.str.len(), "id": distinct})
    order = order.sort_values(["length", "id"]).index.to_numpy()
    row_of_code = np.empty(len(order), dtype=np.int64)
    row_of_code[order] = np.arange(len(order))
    # Objects, because a fixed-width array would pad every id to the longest.
    return row_of_code[codes], distinct[order].to_numpy(dtype=object)


def _as_text(values: pd.Series, role: str) -> pd.Series:
    if pd.api.types.is_float_dtype(values):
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
        values = pd.Series(numbers, index=values.index).astype("Int64")
    # Fixed-width exports pad with NULs, which only some versions of pandas drop.
    return values.astype("string").str.rstrip("\0").str.strip()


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
