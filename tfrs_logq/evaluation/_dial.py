"""The popularity dial's formula."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq.evaluation._inputs import as_amounts, as_numbers


def popularity_bias(counts: ArrayLike, popularity: float, temperature: float) -> NDArray:
    """[N] float64 to add to the dot products, from each item's number of training rows."""
    if not isinstance(popularity, Real) or not math.isfinite(popularity):
        raise ValueError(f"`popularity` must be a finite number; received {popularity!r}.")
    temperature = _arguments.positive_number("temperature", temperature)
    counts = as_numbers(counts, "counts")
    counts = as_amounts(counts, "counts", counts.size, "one per candidate").astype(np.float64)
    if not counts.any():
        raise ValueError("`counts` must hold at least one value above 0; received none.")
    # Without the 1 / N, a negative weight would show everyone the items that were never trained.
    return float(popularity) * temperature * np.log((counts / counts.sum() + 1 / len(counts)) / 2)
