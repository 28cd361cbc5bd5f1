"""Turns the embeddings, pairs and selections that the public functions take into arrays."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq._search.exact import Catalogue

_NAMES = "query_embeddings", "candidate_embeddings"


class Labels(NamedTuple):
    """Int64 pairs of (query row, candidate row). `grades` has one entry per pair of `relevant`."""

    relevant: NDArray
    grades: NDArray
    exclude: NDArray


def as_embeddings(
    queries: Any, candidates: Any, bias: Any, eligible: Any, names: tuple[str, str] = _NAMES
) -> tuple[NDArray, Catalogue]:
    """Returns both sides in the one dtype they are scored in: float32, or float64 if needed."""
    queries, vectors = map(_arguments.matrix, names, (queries, candidates))
    if queries.shape[1] != vectors.shape[1]:
        raise ValueError(
            f"`{names[0]}` and `{names[1]}` must have the same width, "
            f"got shapes {queries.shape} and {vectors.shape}."
        )
    is_narrow = np.result_type(queries, vectors, np.float32) == np.float32
    dtype = np.float32 if is_narrow else np.float64
    if bias is not None:
        bias = _arguments.one_each("bias", bias, len(vectors), "candidate", dtype)
    flags = None if eligible is None else _as_eligible(eligible, len(vectors))
    catalogue = Catalogue(vectors.astype(dtype, copy=False), bias, flags)
    return queries.astype(dtype, copy=False), catalogue


def as_labels(relevant: ArrayLike, exclude: ArrayLike | None, grades: ArrayLike | None) -> Labels:
    pairs = as_pairs(relevant, "relevant")
    if not len(pairs):
        raise ValueError("`relevant` must hold at least one pair, got none.")
    gains = np.ones(len(pairs))
    if grades is not None:
        gains = _arguments.amounts("grades", grades, len(pairs), "pair of `relevant`")
    if not gains.any():
        raise ValueError("`grades` must hold at least one value above 0, got only zeros.")
    return Labels(pairs, gains.copy(), as_pairs(exclude, "exclude"))


def as_selection(eligible: ArrayLike) -> NDArray:
    """Checks as much of `eligible` as can be checked without the candidates."""
    chosen = _arguments.array("eligible", eligible, kinds="biuf")
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind == "f"):
        raise ValueError(
            "`eligible` must be one boolean per candidate, or a list of candidate rows, got "
            f"{chosen.dtype} of shape {chosen.shape}. What differs by query goes in `exclude`."
        )
    if not (chosen.any() if chosen.dtype == bool else chosen.size):
        raise ValueError("`eligible` must select at least one candidate, got none.")
    return chosen


def _as_eligible(eligible: ArrayLike, num_candidates: int) -> NDArray:
    """Returns one boolean per candidate."""
    chosen = as_selection(eligible)
    if chosen.dtype == bool:
        if len(chosen) != num_candidates:
            raise ValueError(
                f"`eligible` must have one boolean for each of the {num_candidates} candidates, "
                f"got {len(chosen)}."
            )
        return chosen
    missing = chosen[(chosen < 0) | (chosen >= num_candidates)]
    if len(missing):
        raise ValueError(
            f"`eligible` must hold candidate rows from 0 to {num_candidates - 1}, got {missing[0]}."
        )
    if len(chosen) == num_candidates > 2 and chosen.max() <= 1:
        raise ValueError(
            "`eligible` must have dtype bool to be a mask, since integers are read as rows, "
            f"got a 0 or 1 of {chosen.dtype} for each candidate."
        )
    return np.bincount(chosen.astype(np.int64), minlength=num_candidates) > 0


def check_rows_exist(pairs: NDArray, name: str, num_queries: int, num_candidates: int) -> None:
    sides = ("query", pairs[:, 0], num_queries), ("candidate", pairs[:, 1], num_candidates)
    for side, rows, size in sides:
        if (missing := (rows < 0) | (rows >= size)).any():
            raise ValueError(
                f"`{name}` must hold (query row, candidate row) pairs, with {side} rows from 0 to "
                f"{size - 1} as in the embeddings, got {pairs[missing][0].tolist()}."
            )


def as_cutoffs(ks: Iterable[int]) -> tuple[int, ...]:
    cutoffs = tuple(ks) if np.iterable(ks) else ()
    if not cutoffs or not all(_arguments.is_integer(k) and k > 0 for k in cutoffs):
        raise ValueError(
            f"`ks` must be a sequence of positive integers, such as (10, 20), got {ks!r}."
        )
    return tuple(map(int, cutoffs))


def as_pairs(value: ArrayLike | None, name: str) -> NDArray:
    pairs = _arguments.array(name, [] if value is None else _listed_pairs(value, name))
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(
            f"`{name}` must be integers of shape [N, 2], each a (query row, candidate row), "
            f"got {pairs.dtype} of shape {pairs.shape}."
        )
    return pairs.astype(np.int64, copy=False)


def _listed_pairs(value: Any, name: str) -> Any:
    """A SciPy sparse matrix or a ragged tensor as pairs, query by query. Anything else as it is."""
    is_sparse = hasattr(value, "tocsr")
    if not is_sparse and not hasattr(value, "value_rowids"):
        return value
    if len(value.shape) != 2:
        raise ValueError(f"`{name}` must have one row per query, got shape {value.shape}.")
    if not is_sparse:
        return np.column_stack([value.value_rowids(), _arguments.array(name, value.values)])
    matrix = value.tocsr(copy=True)
    matrix.sum_duplicates()  # It also sorts each row.
    return np.column_stack(matrix.nonzero())
