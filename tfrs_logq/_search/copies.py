"""Finds the candidates that share a vector, so that a search can give them one score."""

import numpy as np
from numpy.typing import NDArray


def first_copies(candidates: NDArray) -> NDArray:
    """For each row, the first one with the same vector."""
    firsts = np.arange(len(candidates))
    # Two columns tell nearly all trained embeddings apart, at a fraction of the cost.
    with np.errstate(all="ignore"):
        keys = np.pi * candidates[:, 0].astype(np.float64) + candidates[:, -1]
    ordered = np.sort(keys)
    suspects = firsts[np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])]
    # Equal values get equal bytes: adding 0 turns -0.0 into 0.0.
    vectors = np.add(candidates[suspects], 0, order="C")
    as_bytes = vectors.view((np.void, vectors.itemsize * vectors.shape[1])).ravel()
    _, first, vector_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    firsts[suspects] = suspects[first[vector_of]]
    return firsts
