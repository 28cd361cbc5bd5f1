"""Finds the candidates that share a vector, so that a search can give them one score."""

import numpy as np
from numpy.typing import NDArray

# Two columns tell nearly all trained embeddings apart, at a fraction of the cost.
_QUICK_COLUMNS = 2


def first_copies(candidates: NDArray) -> NDArray:
    """For each row, the first one with the same vector."""
    firsts = np.arange(len(candidates))
    suspects = firsts[_is_repeated(_fingerprints(candidates[:, :_QUICK_COLUMNS]))]
    suspects = suspects[_is_repeated(_fingerprints(candidates[suspects]))]
    vectors = _canonical(candidates[suspects])
    as_bytes = vectors.view((np.void, vectors.itemsize * vectors.shape[1])).ravel()
    _, first, vector_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    firsts[suspects] = suspects[first[vector_of]]
    return firsts


def _canonical(values: NDArray) -> NDArray:
    """Equal values get equal bytes: adding 0 turns -0.0 into 0.0."""
    return np.add(values, 0, order="C")


def _fingerprints(vectors: NDArray) -> NDArray:
    words = _canonical(vectors).view(np.uint32)
    weights = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("nw,w->n", words, weights)


def _is_repeated(values: NDArray) -> NDArray:
    ordered = np.sort(values)
    # With its default method, NumPy 2.0 overflows on large unsigned values.
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]], kind="sort")
