"""Checks the arguments of the public functions and turns them into NumPy arrays."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_embeddings(
    query_embeddings: ArrayLike, candidate_embeddings: ArrayLike
) -> tuple[NDArray, NDArray]:
    """Returns both matrices in the one dtype they are scored in: float32, or float64 if needed."""
    queries = _as_matrix(query_embeddings, "query_embeddings")
    candidates = _as_matrix(candidate_embeddings, "candidate_embeddings")
    if queries.shape[1] != candidates.shape[1]:
        raise ValueError(
            "`query_embeddings` and `candidate_embeddings` must have the same width; "
            f"received shapes {queries.shape} and {candidates.shape}."
        )
    dtype = np.float32 if np.result_type(queries, candidates, "f4") == np.float32 else np.float64
    return queries.astype(dtype, copy=False), candidates.astype(dtype, copy=False)


def as_relevant_and_excluded(
    relevant: ArrayLike, exclude: ArrayLike | None
) -> tuple[NDArray, NDArray]:
    """Returns both as int64 [N, 2] arrays."""
    relevant_pairs = _as_pairs(relevant, "relevant")
    if not len(relevant_pairs):
        raise ValueError("`relevant` must hold at least one pair; received none.")
    return relevant_pairs, _as_pairs([] if exclude is None else exclude, "exclude")


def check_rows_exist(pairs: NDArray, name: str, num_queries: int, num_candidates: int) -> None:
    for rows, side, size in zip(
        pairs.T, ("query", "candidate"), (num_queries, num_candidates), strict=True
    ):
        missing = (rows < 0) | (rows >= size)
        if missing.any():
            raise ValueError(
                f"`{name}` must hold (query row, candidate row) pairs, with {side} rows from 0 to "
                f"{size - 1} as in `{side}_embeddings`; received {pairs[missing][0].tolist()}."
            )


def as_popularity(popularity: ArrayLike, num_candidates: int) -> NDArray:
    counts = _as_numbers(popularity, "popularity")
    if counts.shape != (num_candidates,):
        raise ValueError(
            f"`popularity` must have shape ({num_candidates},), one count per candidate row; "
            f"received shape {counts.shape}."
        )
    invalid = counts[~np.isfinite(counts) | (counts < 0)]
    if len(invalid):
        raise ValueError(f"`popularity` must be finite and at least 0; received {invalid[0]}.")
    return counts


def as_cutoffs(ks: Iterable[int]) -> tuple[int, ...]:
    cutoffs = tuple(ks) if np.iterable(ks) else ()
    if not cutoffs or not all(map(_is_positive_integer, cutoffs)):
        raise ValueError(
            f"`ks` must be a sequence of positive integers, such as (10, 20); received {ks!r}."
        )
    return tuple(map(int, cutoffs))


def as_positive_integer(value: int, name: str) -> int:
    if not _is_positive_integer(value):
        raise ValueError(f"`{name}` must be a positive integer; received {value!r}.")
    return int(value)


def _is_positive_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _as_matrix(value: ArrayLike, name: str) -> NDArray:
    matrix = _as_numbers(value, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"`{name}` must have shape [rows, width], neither 0; received shape {matrix.shape}."
        )
    return matrix


def _as_pairs(value: ArrayLike, name: str) -> NDArray:
    pairs = _as_numbers(value, name)
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(
            f"`{name}` must be integers of shape [N, 2], each a (query row, candidate row); "
            f"received {pairs.dtype} of shape {pairs.shape}."
        )
    return pairs.astype(np.int64, copy=False)


def _as_numbers(value: Any, name: str) -> NDArray:
    expected = f"`{name}` must be a rectangular array, eager tensor or variable of real numbers"
    try:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{expected}; received {type(value).__name__} ({error}).") from error
    if array.dtype.name == "bfloat16":  # NumPy does not count it among the floats.
        return array.astype(np.float32)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{expected}; received {type(value).__name__} of dtype {array.dtype}.")
    return array
