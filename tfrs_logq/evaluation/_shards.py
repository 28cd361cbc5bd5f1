"""Cuts the catalogue into shards, so that identical candidates get identical scores.

How a matrix product rounds depends on its shape, and on a column's place in it. So a vector that
several candidates share is multiplied once, and they all read that one score.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


class Shard(NamedTuple):
    """Candidates that are scored by one matrix product.

    Attributes:
        rows: Their rows in the catalogue, ascending.
        vectors: Their distinct embeddings.
        vector_of: Each one's row in `vectors`, or None where no two share one.
    """

    rows: NDArray
    vectors: NDArray
    vector_of: NDArray | None


def shards(candidates: NDArray, eligible: NDArray, max_vectors: int) -> Iterator[Shard]:
    """Yields every eligible candidate once. Copies of one vector are never parted."""
    rows = np.flatnonzero(eligible)
    # Two columns tell nearly all trained embeddings apart, at a fraction of the cost.
    suspects = rows[_is_repeated(_fingerprints(candidates[rows, :2]))]
    suspects = suspects[_is_repeated(_fingerprints(candidates[suspects]))]
    is_single = eligible.copy()
    is_single[suspects] = False
    for part in _even_parts(np.flatnonzero(is_single), max_vectors):
        is_range = part[-1] - part[0] < len(part)
        yield Shard(
            part, candidates[part[0] : part[-1] + 1] if is_range else candidates[part], None
        )

    vectors = _canonical(candidates[suspects])
    as_bytes = vectors.view((np.void, vectors.itemsize * vectors.shape[1])).ravel()
    _, first, vector_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    for part in _even_parts(np.arange(len(first)), max_vectors):
        is_inside = (vector_of >= part[0]) & (vector_of <= part[-1])
        yield Shard(suspects[is_inside], vectors[first[part]], vector_of[is_inside] - part[0])


def _even_parts(values: NDArray, max_size: int) -> list[NDArray]:
    """No part is a short tail, which the matrix product would round in another way."""
    return np.array_split(values, math.ceil(len(values) / max_size)) if len(values) else []


def _canonical(vectors: NDArray) -> NDArray:
    """Equal vectors get equal bytes: adding 0 turns -0.0 into 0.0."""
    return np.add(vectors, 0, order="C")


def _fingerprints(vectors: NDArray) -> NDArray:
    return tf.fingerprint(_canonical(vectors)).numpy().view(np.int64).ravel()


def _is_repeated(values: NDArray) -> NDArray:
    ordered = np.sort(values)
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]])
