"""Cuts the catalogue into shards. Only candidates that share a vector take the slower path."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.evaluation._catalogue import first_copies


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


def shards(candidates: NDArray, eligible: NDArray | None, max_vectors: int) -> Iterator[Shard]:
    """Yields every eligible candidate once. Copies of one vector are never parted."""
    rows = np.arange(len(candidates)) if eligible is None else np.flatnonzero(eligible)
    firsts = first_copies(candidates)[rows]
    is_single = np.bincount(firsts)[firsts] == 1
    for part in _even_parts(rows[is_single], max_vectors):
        is_range = part[-1] - part[0] < len(part)
        yield Shard(
            part, candidates[part[0] : part[-1] + 1] if is_range else candidates[part], None
        )

    copies = rows[~is_single]
    distinct, vector_of = np.unique(firsts[~is_single], return_inverse=True)
    for part in _even_parts(np.arange(len(distinct)), max_vectors):
        is_inside = (vector_of >= part[0]) & (vector_of <= part[-1])
        yield Shard(copies[is_inside], candidates[distinct[part]], vector_of[is_inside] - part[0])


def _even_parts(values: NDArray, max_size: int) -> list[NDArray]:
    """No part is a short tail, which the matrix product would round in another way."""
    return np.array_split(values, math.ceil(len(values) / max_size)) if len(values) else []
