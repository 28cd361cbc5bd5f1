"""Lays candidates out for `TopK`, with each vector that several of them share held once."""

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._core.search import Catalogue, padded_size


def padded(
    vectors: NDArray, bias: NDArray, vector_of: NDArray | None, extra_width: int = 0
) -> Catalogue:
    """`bias` and `vector_of` have an entry for each candidate."""
    padding = (0, padded_size(len(bias)) - len(bias))
    return Catalogue(
        np.pad(vectors, [(0, padded_size(len(vectors)) - len(vectors)), (0, extra_width)]),
        # XLA ranks -0.0 below 0.0, and a bias of 0.0 leaves no such score.
        np.pad(bias + 0, padding, constant_values=-np.inf),
        None if vector_of is None else np.pad(vector_of.astype(np.int32), padding),
    )


def query_limit(vectors: NDArray, bias: NDArray) -> float:
    """A query whose entries are all smaller has finite scores. NaN if a vector holds one."""
    room = (float(np.finfo(vectors.dtype).max) - largest(bias)) / 2
    return room / float(np.maximum(largest(vectors) * vectors.shape[1], 1))


def largest(values: NDArray) -> float:
    return float(np.maximum(values.max(), -values.min()))
