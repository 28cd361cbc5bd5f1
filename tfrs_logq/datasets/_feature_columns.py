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
# A column with this share of numbers is one of numbers with a slip, and no category.
_MOSTLY = 0.9


def as_features(frame: pd.DataFrame) -> np.ndarray:
    """The columns of numbers in their order, and then the hashed words of all others, if any."""
    parts, words = [], np.zeros((len(frame), NUM_WORD_COLUMNS), np.float32)
    for name, column in frame.items():
        if (numbers := _numbers(column)) is None:
            _add_words(words, str(name), as_text(column))
            continue
        is_empty = np.isnan(numbers)
        means = np.nansum(numbers, 0) / np.maximum(np.sum(~is_empty, 0), 1)
        parts.append(_arguments.finite(str(name), np.where(is_empty, means, numbers), np.float32))
    return np.column_stack(parts if len(parts) == frame.shape[1] else [*parts, words])


def _numbers(column: pd.Series) -> np.ndarray | None:
    """With NaN for an empty cell. None for a column of text."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if len(filled := column.dropna()) and all(map(is_written_as_list, filled)):
        return _vectors(column)
    text = as_text(column)
    numbers, is_filled = as_numbers(text), ~text.str.lower().isin(_EMPTY)
    others = text[is_filled & numbers.isna()]
    if len(others) > (1 - _MOSTLY) * is_filled.sum():
        return None
    if len(others):
        raise ValueError(
            f"the column {column.name!r} holds numbers, but row {others.index[0]} has "
            f"{others.iloc[0][:60]!r}. Correct or empty that cell."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _vectors(column: pd.Series) -> np.ndarray | None:
    lists = [parse_brackets(x.strip()) if isinstance(x, str) else x for x in column.dropna()]
    try:
        rows = [np.asarray(one, np.float64) for one in lists]
    except (TypeError, ValueError):
        return None
    if len({row.shape for row in rows}) > 1:
        raise ValueError(f"the column {column.name!r} must hold equally long lists of numbers.")
    vectors = np.full((len(column), rows[0].size), np.nan)
    vectors[column.notna()] = np.reshape(rows, (len(rows), -1))
    return vectors


def _add_words(table: np.ndarray, name: str, texts: pd.Series) -> None:
    """Each cell adds a vector of about unit length. The signs let colliding words cancel out."""
    for row, text in zip(table, texts, strict=True):
        words = sorted(set(re.findall(r"\w+", unicodedata.normalize("NFC", text).casefold())))
        for word in words:
            sign, place = divmod(zlib.crc32(f"{name}:{word}".encode()), NUM_WORD_COLUMNS)
            row[place] += (-1) ** sign / len(words) ** 0.5
