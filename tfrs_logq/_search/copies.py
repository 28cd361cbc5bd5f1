"""Finds the candidates that share a vector, so that a search can give them one score."""

import numpy as np
from numpy.typing import NDArray


def first_copies(candidates: NDArray) -> NDArray:
    """For each row, the first one with the same vector."""
    firsts, suspects = np.arange(len(candidates)), np.arange(len(candidates))
    # Two columns tell nearly all trained embeddings apart, at a fraction of the cost.
    for columns in slice(2), slice(None):
        # Equal values get equal bytes: adding 0 turns -0.0 into 0.0.
        words = np.add(candidates[suspects, columns], 0, order="C").view(np.uint32)
        weights = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
        ordered = np.sort(keys := np.einsum("nw,w->n", words, weights))
        # With its default method, NumPy 2.0 overflows on large unsigned values.
        suspects = suspects[np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]], kind="sort")]
    vectors = np.add(candidates[suspects], 0, order="C")
    as_bytes = vectors.view((np.void, vectors.itemsize * vectors.shape[1])).ravel()
    _, first, vector_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    firsts[suspects] = suspects[first[vector_of]]
    return firsts
