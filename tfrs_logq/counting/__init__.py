"""Counts that are added to a tower's scores: best-sellers, what follows what, and favourites.

Everything here takes item numbers. Only `count` needs more than NumPy, namely SciPy.
"""

from tfrs_logq.counting._counts import Counts, count
from tfrs_logq.counting._scores import Blend, History, Weights, additions, bias, signals
from tfrs_logq.counting._weights import SAFE_WEIGHTS as SAFE_WEIGHTS
from tfrs_logq.counting._weights import choose_weights

__all__ = [
    "Blend",
    "Counts",
    "History",
    "Weights",
    "additions",
    "bias",
    "choose_weights",
    "count",
    "signals",
]
