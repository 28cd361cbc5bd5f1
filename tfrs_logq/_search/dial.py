"""The popularity dial's formula."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments


def popularity_bias(counts: ArrayLike, popularity: float, temperature: float) -> NDArray:
    """The [N] float64 bias to add to the dot products. `counts` are each item's training rows."""
    popularity = _arguments.finite_number("popularity", popularity)
    temperature = _arguments.positive_number("temperature", temperature)
    counts = _arguments.array("counts", counts)
    counts = _arguments.amounts("counts", counts, counts.size, "candidate")
    if not counts.any():
        raise ValueError("`counts` must hold at least one value above 0, got none.")
    # Without the 1 / N, a negative weight would show everyone the items that were never trained.
    return popularity * temperature * np.log((counts / counts.sum() + 1 / len(counts)) / 2)
