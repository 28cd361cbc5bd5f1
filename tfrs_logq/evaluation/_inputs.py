"""Checks the arguments of the public functions and turns them into NumPy arrays."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# More would take gigabytes and say nothing.
MAX_EMPTY_SLOTS = 10**8


class Labels(NamedTuple):
    """Int64 pairs of (query row, candidate row). `grades` has one entry per pair of `relevant`."""

    relevant: NDArray
    grades: NDArray
    exclude: NDArray


class Candidates(NamedTuple):
    vectors: NDArray  # [N, D]
    bias: NDArray | None  # [N], in the dtype of the vectors
    eligible: NDArray | None  # [N] booleans


def as_embeddings(
    query_embeddings: ArrayLike,
    candidate_embeddings: ArrayLike,
    bias: ArrayLike | None,
    eligible: ArrayLike | None,
    names: tuple[str, str] = ("query_embeddings", "candidate_embeddings"),
) -> tuple[NDArray, Candidates]:
    """Returns both sides in the one dtype they are scored in: float32, or float64 if needed."""
    queries = as_matrix(query_embeddings, names[0])
    vectors = as_matrix(candidate_embeddings, names[1])
    if queries.shape[1] != vectors.shape[1]:
        raise ValueError(
            f"`{names[0]}` and `{names[1]}` must have the same width; "
            f"received shapes {queries.shape} and {vectors.shape}."
        )
    is_narrow = np.result_type(queries, vectors, np.float32) == np.float32
    dtype = np.float32 if is_narrow else np.float64
    return queries.astype(dtype, copy=False), Candidates(
        vectors.astype(dtype, copy=False),
        None if bias is None else as_bias(bias, len(vectors), dtype),
        None if eligible is None else _as_eligible(eligible, len(vectors)),
    )


def as_labels(relevant: ArrayLike, exclude: ArrayLike | None, grades: ArrayLike | None) -> Labels:
    pairs = as_pairs(relevant, "relevant")
    if not len(pairs):
        raise ValueError("`relevant` must hold at least one pair; received none.")
    gains = np.ones(len(pairs))
    if grades is not None:
        gains = as_amounts(grades, "grades", len(pairs), "one per pair of `relevant`")
    if not gains.any():
        raise ValueError("`grades` must hold at least one value above 0; received only zeros.")
    return Labels(pairs, gains.astype(np.float64), as_pairs(exclude, "exclude"))


def as_selection(eligible: ArrayLike) -> NDArray:
    """Checks as much of `eligible` as can be checked without the candidates."""
    chosen = as_numbers(eligible, "eligible", kinds="biuf")
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind == "f"):
        raise ValueError(
            "`eligible` must be one boolean per candidate, or a list of candidate rows; received "
            f"{chosen.dtype} of shape {chosen.shape}. What differs by query goes in `exclude`."
        )
    if not (chosen.any() if chosen.dtype == bool else chosen.size):
        raise ValueError("`eligible` must select at least one candidate; received none.")
    return chosen


def _as_eligible(eligible: ArrayLike, num_candidates: int) -> NDArray:
    """Returns one boolean per candidate."""
    chosen = as_selection(eligible)
    if chosen.dtype == bool:
        if len(chosen) != num_candidates:
            raise ValueError(
                f"`eligible` must have one boolean for each of the {num_candidates} candidates; "
                f"received {len(chosen)}."
            )
        return chosen
    missing = chosen[(chosen < 0) | (chosen >= num_candidates)]
    if len(missing):
        raise ValueError(
            f"`eligible` must hold candidate rows from 0 to {num_candidates - 1}; "
            f"received {missing[0]}."
        )
    if len(chosen) == num_candidates > 2 and chosen.max() <= 1:
        raise ValueError(
            "`eligible` must have dtype bool to be a mask, since integers are read as rows; "
            f"received a 0 or 1 of {chosen.dtype} for each candidate."
        )
    return np.bincount(chosen.astype(np.int64), minlength=num_candidates) > 0


def check_rows_exist(pairs: NDArray, name: str, num_queries: int, num_candidates: int) -> None:
    for rows, side, size in zip(
        pairs.T, ("query", "candidate"), (num_queries, num_candidates), strict=True
    ):
        missing = (rows < 0) | (rows >= size)
        if missing.any():
            raise ValueError(
                f"`{name}` must hold (query row, candidate row) pairs, with {side} rows from 0 to "
                f"{size - 1} as in the embeddings; received {pairs[missing][0].tolist()}."
            )


def as_amounts(value: ArrayLike, name: str, length: int, meaning: str) -> NDArray:
    amounts = as_numbers(value, name)
    if amounts.shape != (length,):
        raise ValueError(
            f"`{name}` must have shape ({length},), {meaning}; received shape {amounts.shape}."
        )
    invalid = amounts[~np.isfinite(amounts) | (amounts < 0)]
    if len(invalid):
        raise ValueError(f"`{name}` must be finite and at least 0; received {invalid[0]}.")
    return amounts


def as_finite(numbers: NDArray, name: str, dtype: DTypeLike) -> NDArray:
    with np.errstate(over="ignore"):
        cast = numbers.astype(dtype, copy=False)
    if not np.isfinite(cast).all():
        place = np.argwhere(~np.isfinite(cast))[0]
        raise ValueError(
            f"`{name}` must be finite in {cast.dtype}; "
            f"received {numbers[tuple(place)]} for candidate row {place[0]}."
        )
    return cast


def as_bias(bias: ArrayLike, num_candidates: int, dtype: DTypeLike) -> NDArray:
    numbers = as_numbers(bias, "bias")
    if numbers.shape != (num_candidates,):
        raise ValueError(
            f"`bias` must have shape ({num_candidates},), one number per candidate; "
            f"received shape {numbers.shape}."
        )
    return as_finite(numbers, "bias", dtype)


def check_list_length(k: int, num_queries: int, num_candidates: int) -> None:
    if num_queries * (k - num_candidates) > MAX_EMPTY_SLOTS:
        raise ValueError(
            f"`k` may exceed the number of candidates, {num_candidates}, by at most "
            f"{MAX_EMPTY_SLOTS:,} empty slots over all queries; received {k}."
        )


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
    return isinstance(value, int | Integral) and not isinstance(value, bool) and int(value) > 0


def as_matrix(value: ArrayLike, name: str) -> NDArray:
    matrix = as_numbers(value, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"`{name}` must have shape [rows, width], neither 0; received shape {matrix.shape}."
        )
    return matrix


def as_pairs(value: ArrayLike | None, name: str) -> NDArray:
    pairs = as_numbers([] if value is None else _listed_pairs(value, name), name)
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(
            f"`{name}` must be integers of shape [N, 2], each a (query row, candidate row); "
            f"received {pairs.dtype} of shape {pairs.shape}."
        )
    return pairs.astype(np.int64, copy=False)


def _listed_pairs(value: Any, name: str) -> Any:
    """A SciPy sparse matrix or a ragged tensor as pairs, query by query. Anything else as it is."""
    is_sparse = hasattr(value, "tocsr")
    if not is_sparse and not hasattr(value, "value_rowids"):
        return value
    if len(value.shape) != 2:
        raise ValueError(f"`{name}` must have one row per query; received shape {value.shape}.")
    if not is_sparse:
        return np.column_stack([value.value_rowids(), as_numbers(value.values, name)])
    matrix = value.tocsr(copy=True)
    matrix.sum_duplicates()  # It also sorts each row.
    return np.column_stack(matrix.nonzero())


def as_numbers(value: Any, name: str, kinds: str = "iuf") -> NDArray:
    if type(value) is np.ndarray and value.dtype.kind in kinds and value.dtype.isbuiltin == 1:
        return value
    expected = f"`{name}` must be a rectangular array, eager tensor or variable of real numbers"
    try:
        if hasattr(value, "detach"):  # PyTorch hands NumPy no gradient, device or bfloat16.
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{expected}; received {type(value).__name__} ({error}).") from error
    if array.dtype.name == "bfloat16":  # NumPy does not count it among the floats.
        return array.astype(np.float32)
    if array.dtype.kind not in kinds:
        raise ValueError(f"{expected}; received {type(value).__name__} of dtype {array.dtype}.")
    return array
