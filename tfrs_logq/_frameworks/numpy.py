"""What `search_tile` needs, in NumPy: for a few queries, any framework costs more than it saves.

`tensorflow.py` documents each name.
"""

import math

import numpy as np
from numpy.typing import NDArray

where = np.where


def matmul(a: NDArray, b: NDArray, *, transpose_b: bool) -> NDArray:
    """With `transpose_b`, equal rows of `b` give equal results wherever they stand."""
    return np.vecdot(a[:, None], b) if transpose_b else a @ b


def erase(x: NDArray, positions: NDArray, *, in_place: bool) -> tuple[NDArray, NDArray]:
    old = x.take(positions)
    x.put(positions, -np.inf)
    return x, old


def top_k(x: NDArray, k: int) -> tuple[NDArray, NDArray]:
    if len(x) == 1:
        best = _best_of(x[0], k)[None]
        return x.take(best), best
    best = np.array([_best_of(row, k) for row in x])
    return np.take_along_axis(x, best, 1), best


def _best_of(row: NDArray, k: int) -> NDArray:
    # The k-th best of a sample rules out most of the row. This step balances the two costs.
    sample = row[:: math.isqrt(len(row) // (64 * k)) or 1].copy()
    sample.partition(-k)
    (contenders,) = (row >= sample[-k]).nonzero()
    return contenders[(-row[contenders]).argsort(kind="stable")[:k]]
