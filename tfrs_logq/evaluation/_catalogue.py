"""Lays candidates out for the search, with each vector that several of them share held once."""

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._core.search import Catalogue, padded_size

# Two columns tell nearly all trained embeddings apart, at a fraction of the cost.
_TELLING_COLUMNS = 2


def padded(
    vectors: NDArray, bias: NDArray, vector_of: NDArray | None, extra_width: int = 0
) -> Catalogue:
    """`bias` and `vector_of` have an entry for each candidate."""
    padding = (0, padded_size(len(bias)) - len(bias))
    return Catalogue(
        np.pad(vectors, [(0, padded_size(len(vectors)) - len(vectors)), (0, extra_width)]),
        # XLA ranks -0.0 below 0.0, and a bias of 0.0 leaves no such score.
        np.pad(_canonical(bias), padding, constant_values=-np.inf),
        None if vector_of is None else np.pad(vector_of.astype(np.int32), padding),
    )


def query_limit(vectors: NDArray, bias: NDArray) -> float:
    """A query whose entries are all smaller has finite scores. NaN if a vector holds one."""
    room = (float(np.finfo(vectors.dtype).max) - largest(bias)) / 2
    return room / float(np.maximum(largest(vectors) * vectors.shape[1], 1))


def largest(values: NDArray) -> float:
    return float(np.maximum(values.max(), -values.min()))


def first_copies(candidates: NDArray) -> NDArray:
    """For each row, the first one with the same vector."""
    firsts = np.arange(len(candidates))
    suspects = firsts[_is_repeated(_fingerprints(candidates[:, :_TELLING_COLUMNS]))]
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
