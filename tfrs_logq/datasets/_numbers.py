"""Turns columns of times, ratings and other amounts into numbers."""

import numpy as np
import pandas as pd

from tfrs_logq.datasets._options import option

_INTEGER = r"-?(?:[0-9]{1,18}|[1-8][0-9]{18})"  # Always fits int64.
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


def as_text(values: pd.Series) -> pd.Series:
    """Every file format is converted to text first, so that all of them give the same result."""
    return values.astype("string").str.strip().fillna("")


def parse_times(values: pd.Series, time_format: str | None) -> np.ndarray:
    """Keeps numbers and turns dates into Unix seconds; int64 if all are whole, else float64."""
    text = as_text(values)
    if time_format is None and text.str.fullmatch(_INTEGER).all():
        return text.astype("Int64").to_numpy(dtype=np.int64, copy=True)

    if time_format is None and text.iloc[:1].str.fullmatch(_NUMBER).all():
        numbers = text.where(text.str.fullmatch(_NUMBER)).astype("Float64")
        expected = "a number, as in the first row"
    else:
        # Never inferred: 01/02/2024 is January in one country and February in another.
        plain = text if time_format else text.str.replace(r" (UTC|GMT)$", "Z", regex=True)
        dates = pd.to_datetime(plain, format=time_format or "ISO8601", utc=True, errors="coerce")
        numbers = (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        expected = (
            f"a date in time_format {time_format!r}"
            if time_format
            else "a plain number or an ISO 8601 date such as 2024-01-31 09:30:00 "
            "(for other dates, give a time_format (--time-format) such as '%d/%m/%Y')"
        )

    advice = f"expected {expected}. To load no times, set {option('time')} to ''."
    times = _finite(numbers, text, "time", advice)
    is_whole = (times == np.trunc(times)) & (np.abs(times) < 2.0**63)
    return times.astype(np.int64) if is_whole.all() else times


def as_numbers(text: pd.Series) -> pd.Series:
    """With NA for what is no number. True and false count as 1 and 0."""
    text = text.str.lower().replace({"true": "1", "false": "0"})
    if not text.str.contains(".", regex=False).any():
        # 4,5 can only be a decimal, while 1,234 has two readings and is refused.
        text = text.str.replace(r"^([-+]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True)
    text = text.str.replace(r"^([-+]?)\.", r"\g<1>0.", regex=True)
    return text.where(text.str.fullmatch(_NUMBER)).astype("Float64")


def parse_ratings(values: pd.Series) -> np.ndarray:
    """Returns finite float64 values."""
    # Through text, a float32 4.1 stays 4.1 and so meets a threshold of 4.1.
    text = as_text(values)
    advice = (
        f"expected a plain number such as 4.5. Correct it, or choose another {option('rating')}."
    )
    return _finite(as_numbers(text), text, "rating", advice)


def _finite(numbers: pd.Series, text: pd.Series, role: str, advice: str) -> np.ndarray:
    values = numbers.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if not (is_readable := np.isfinite(values)).all():
        row, typed = next(text[~is_readable].items())
        raise ValueError(f"row {row} has the {role} {typed[:60]!r}; {advice}")
    return values
