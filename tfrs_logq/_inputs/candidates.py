"""Checks the candidates of a `TopK`, and lays them out as its weights."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq._core.search import EMPTY, padded_size
from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._search.copies import first_copies


@dataclasses.dataclass(frozen=True)
class IndexSizes:
    """The sizes that a config stores, so that the weights can be created before they are loaded."""

    num_candidates: int
    num_vectors: int  # A vector that several candidates share is held once.
    width: int
    has_wide_ids: bool
    num_text_words: int  # 0 for integer ids


class IndexWeights(NamedTuple):
    """The weights in their saved order. The first three make a `search.CandidateMatrix`."""

    vectors: Array
    bias: Array
    vector_of: Array | None
    query_limit: Array  # If a query's entries are all below this, its scores are finite.
    sorted_keys: Array
    row_of_key: Array
    # Integer ids. For strings, where each starts in the bytes of `words`, and where the last ends.
    ids: Array
    words: Array | None


class LaidOut(NamedTuple):
    """What `TopK` takes in place of its vectors, from a config or from `lay_out`."""

    sizes: IndexSizes
    weights: IndexWeights | None = None


def lay_out(
    embeddings: ArrayLike, candidate_ids: ArrayLike | None, bias: ArrayLike | None, dtype: str
) -> LaidOut:
    name = "candidate_embeddings"
    vectors = _arguments.finite(name, _arguments.matrix(name, embeddings), dtype)
    count, width = vectors.shape
    bias = np.zeros(count) if bias is None else bias
    offsets = _arguments.one_each("bias", bias, count, "candidate", dtype)
    ids = np.arange(count) if candidate_ids is None else _as_ids(candidate_ids, count)

    keys = framework.host_keys(ids)
    order = np.argsort(keys)
    repeated = order[1:][keys[order[1:]] == keys[order[:-1]]]
    if len(repeated):
        raise ValueError(
            f"`candidate_ids` must list each item once, got {ids[repeated].tolist()[0]!r} again. "
            "Pass the catalogue, not the log."
        )
    words, is_wide = None, False
    if ids.dtype == object:
        words, ids = id_arguments.joined_strings(list(ids))
    else:
        ids, is_wide = keys, id_arguments.exceed_32_bits(keys)

    distinct, vector_of = np.unique(first_copies(vectors), return_inverse=True)
    has_copies = len(distinct) < count
    room = (float(np.finfo(dtype).max) - _largest(offsets)) / 2
    weights = IndexWeights(
        vectors=_padded(vectors, distinct),
        # XLA ranks -0.0 below 0.0. Adding a bias of +0.0 turns a score of -0.0 into 0.0.
        bias=np.pad(offsets + 0, (0, padded_size(count) - count), constant_values=-np.inf),
        vector_of=np.pad(vector_of, (0, padded_size(count) - count)) if has_copies else None,
        query_limit=np.asarray(room / max(_largest(vectors) * width, 1), dtype),
        sorted_keys=keys[order],
        row_of_key=order,
        ids=ids,
        words=words,
    )
    num_words = 0 if words is None else len(words)
    return LaidOut(IndexSizes(count, len(distinct), width, is_wide, num_words), weights)


def _as_ids(value: ArrayLike, count: int) -> NDArray:
    ids = framework.to_host("candidate_ids", value)
    if ids.shape != (count,) or ids.dtype.kind not in "iuO":
        raise ValueError(
            f"`candidate_ids` must be {count} integers or strings, one for each row of "
            f"`candidate_embeddings`, got {ids.dtype} of shape {ids.shape}."
        )
    reserved = b"" if ids.dtype == object else EMPTY
    if (ids == reserved).any():
        raise ValueError(f"`candidate_ids` must not hold {reserved!r}, which marks an empty slot.")
    return ids


def _padded(vectors: NDArray, rows: NDArray) -> NDArray:
    """`vectors[rows]`, then zeros. The default `mode` would make a second copy on the way."""
    padded = np.zeros((padded_size(len(rows)), vectors.shape[1]), vectors.dtype)
    vectors.take(rows, axis=0, out=padded[: len(rows)], mode="clip")
    return padded


def _largest(values: NDArray) -> float:
    return float(max(values.max(), -values.min()))
