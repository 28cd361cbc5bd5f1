"""Turns the columns of a product table into numbers."""

import re
import unicodedata
import zlib

import numpy as np
import pandas as pd

from tfrs_logq import _arguments
from tfrs_logq.datasets._lists import is_written_as_list, parse_brackets
from tfrs_logq.datasets._numbers import as_numbers, as_text

# A word's column depends on nothing but the word, so that it means the same tomorrow.
NUM_WORD_COLUMNS = 256
_EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


def as_features(frame: pd.DataFrame) -> np.ndarray:
    """The columns of numbers in their order, and then the hashed words of all text, if any."""
    parts, words, has_text = [], np.zeros((len(frame), NUM_WORD_COLUMNS), np.float32), False
    for name, column in frame.items():
        numbers, text = _numbers_and_text(column)
        if text is not None:
            has_text = True
            _add_words(words, str(name), text)
        if numbers is not None:
            is_empty = np.isnan(numbers)
            means = np.nansum(numbers, 0) / np.maximum(np.sum(~is_empty, 0), 1)
            filled = np.where(is_empty, means, numbers)
            parts.append(_arguments.finite(str(name), filled, np.float32))
    return np.column_stack([*parts, words] if has_text else parts)


def _numbers_and_text(column: pd.Series) -> tuple[np.ndarray | None, pd.Series | None]:
    """A column that is mostly numbers has NaN for its other cells, such as "One size"."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan), None
    has_lists = column.notna().any() and all(map(is_written_as_list, column.dropna()))
    if has_lists and (vectors := _vectors(column)) is not None:
        return vectors, None
    text = as_text(column)
    numbers, is_filled = as_numbers(_ungrouped(text)), ~text.str.lower().isin(_EMPTY)
    is_text = is_filled & numbers.isna()
    if 2 * is_text.sum() > is_filled.sum():
        return None, text
    words = text.where(is_text, "") if is_text.any() else None
    return numbers.to_numpy(np.float64, na_value=np.nan), words


def _ungrouped(text: pd.Series) -> pd.Series:
    """Rewrites 1 299, and 1.299,00 or 1,299.00 where some cell shows the decimal sign."""
    text = text.str.replace("[ \u00a0\u202f']([0-9]{3})", r"\1", regex=True)
    comma, point = (
        text.str.fullmatch(rf"-?(?:0{sign}\d+|[\d.,]+{sign}\d\d?)").any() for sign in (",", r"\.")
    )
    if comma and not point:
        return text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    return text.str.replace(r",(\d{3})\b", r"\1", regex=True) if point else text


def _vectors(column: pd.Series) -> np.ndarray | None:
    lists = [parse_brackets(x.strip()) if isinstance(x, str) else x for x in column.dropna()]
    try:
        rows = [np.asarray(one, np.float64) for one in lists]
    except (TypeError, ValueError):
        return None
    if len({row.shape for row in rows}) > 1:
        if all((row % 1 == 0).all() for row in rows):
            return None  # These are the numbers of categories.
        raise ValueError(f"the column {column.name!r} must hold equally long lists of numbers.")
    vectors = np.full((len(column), rows[0].size), np.nan)
    vectors[column.notna()] = np.reshape(rows, (len(rows), -1))
    return vectors


def _add_words(table: np.ndarray, name: str, texts: pd.Series) -> None:
    """Each cell adds a vector of about unit length. The signs let colliding words cancel out."""
    for row, text in zip(table, texts, strict=True):
        words = sorted(set(re.findall(r"\w+", unicodedata.normalize("NFC", text).casefold())))
        for word in words:
            sign, place = divmod(zlib.crc32(f"{name.casefold()}:{word}".encode()), NUM_WORD_COLUMNS)
            row[place] += (-1) ** sign / len(words) ** 0.5
