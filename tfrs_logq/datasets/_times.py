"""Turns a column of times into numbers that sort like them."""

import numpy as np
import pandas as pd

from tfrs_logq.datasets._options import option

_INTEGER = r"-?(?:[0-9]{1,18}|[1-8][0-9]{18})"  # Always fits int64.
NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


def parse_times(values: pd.Series, time_format: str | None) -> np.ndarray:
    """Keeps numbers and turns dates into Unix seconds; int64 if all are whole, else float64."""
    # Going through text gives every file form one path, and so one result.
    text = values.astype("string").str.strip().fillna("")
    if time_format is None and text.str.fullmatch(_INTEGER).all():
        return text.astype("Int64").to_numpy(dtype=np.int64, copy=True)

    if time_format is None and text.iloc[:1].str.fullmatch(NUMBER).all():
        numbers = text.where(text.str.fullmatch(NUMBER)).astype("Float64")
        expected = "a number, as in the first row"
    else:
        # Never inferred: 01/02/2024 is January in one country and February in another.
        dates = pd.to_datetime(text, format=time_format or "ISO8601", utc=True, errors="coerce")
        numbers = (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        expected = (
            f"a date in time_format {time_format!r}"
            if time_format
            else "a plain number or an ISO 8601 date such as 2024-01-31 09:30:00 "
            "(for other dates, give a time_format (--time-format) such as '%d/%m/%Y')"
        )

    times = numbers.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    is_readable = np.isfinite(times)
    if not is_readable.all():
        row, time = next(text[~is_readable].items())
        raise ValueError(
            f"row {row} has the time {time[:60]!r}; expected {expected}. "
            f"To load no times, set {option('time')} to ''."
        )
    is_whole = (times == np.trunc(times)) & (np.abs(times) < 2.0**63)
    return times.astype(np.int64) if is_whole.all() else times
