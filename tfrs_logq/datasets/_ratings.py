"""Turns a column of ratings or weights into numbers."""

import numpy as np
import pandas as pd

from tfrs_logq.datasets._options import option
from tfrs_logq.datasets._times import NUMBER


def parse_ratings(values: pd.Series) -> np.ndarray:
    """Returns finite float64 values; true and false count as 1 and 0."""
    # Through text, a float32 4.1 stays 4.1 and so meets a threshold of 4.1.
    typed = values.astype("string").str.strip().fillna("")
    text = typed.str.lower().replace({"true": "1", "false": "0"})
    if not text.str.contains(".", regex=False).any():
        # 4,5 can only be a decimal, while 1,234 has two readings and is refused.
        text = text.str.replace(r"^([-+]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True)
    text = text.str.replace(r"^([-+]?)\.", r"\g<1>0.", regex=True)
    numbers = text.where(text.str.fullmatch(NUMBER)).astype("Float64")
    ratings = numbers.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    is_readable = np.isfinite(ratings)
    if not is_readable.all():
        row, rating = next(typed[~is_readable].items())
        raise ValueError(
            f"row {row} has the rating {rating[:60]!r}; expected a plain number such as 4.5. "
            f"Correct it, or choose another {option('rating')}."
        )
    return ratings
