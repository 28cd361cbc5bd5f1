"""Whether two models differ by more than the choice of queries explains."""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments


class Difference(NamedTuple):
    """The mean of `a - b` over queries, and the ends of its confidence interval."""

    mean: float
    low: float
    high: float


def compare(
    a: Mapping[str, ArrayLike], b: Mapping[str, ArrayLike], *, confidence: float = 0.95
) -> dict[str, Difference]:
    """Gives each metric's mean difference `a - b`, with a paired Student's t interval.

    The interval covers the choice of queries, and not the randomness of training.

    >>> difference = compare({"mrr@5": [1.0, 0.5, 0.5]}, {"mrr@5": [0.5, 0.25, 0.5]})["mrr@5"]
    >>> difference.mean, difference.low < 0 < difference.high
    (0.25, True)

    Args:
        a: A result of `per_query`.
        b: Another result of it, for the same queries, `relevant`, `ks` and `metrics`.
        confidence: The level of each interval, between 0 and 1.

    Returns:
        For each key, a named tuple `(mean, low, high)`. Coverage is not a mean over queries, so its
        `low` and `high` are NaN.
    """
    # Importing it takes most of a second, which training should not pay.
    from scipy import stats

    confidence = _arguments.fraction("confidence", confidence)
    first, second = _as_result(a, "a"), _as_result(b, "b")
    if first.keys() != second.keys():
        raise ValueError(
            f"`a` and `b` must hold the same metrics, got {list(first)} and {list(second)}."
        )
    results = {}
    for key in first:
        pairs = _paired(first[key], second[key], key)
        low = high = math.nan
        if "coverage@" not in str(key):
            with warnings.catch_warnings():
                # SciPy warns if all differences are equal, though the interval is then a point.
                warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
                low, high = stats.ttest_rel(*pairs).confidence_interval(confidence)
        results[key] = Difference(float(np.subtract(*pairs).mean()), float(low), float(high))
    return results


def _as_result(result: Mapping[str, ArrayLike], name: str) -> dict[str, NDArray]:
    kind = "a result of `per_query`, a dict with one value per query"
    _arguments.instance(name, result, Mapping, kind)
    expected = f"`{name}` must be {kind}"
    arrays = {key: _arguments.array(f"{name}[{key!r}]", values) for key, values in result.items()}
    for key, values in arrays.items():
        if values.ndim != 1:
            raise ValueError(f"{expected}, got shape {values.shape} for {key!r}.")
        if np.isinf(values).any():
            raise ValueError(f"{expected}, got an infinite value for {key!r}.")
    return {key: values.astype(np.float64) for key, values in arrays.items()}


def _paired(a: NDArray, b: NDArray, key: str) -> tuple[NDArray, NDArray]:
    expected = "`a` and `b` must be for the same queries and the same `relevant`"
    if len(a) != len(b):
        raise ValueError(f"{expected}, got {len(a)} and {len(b)} queries for {key!r}.")
    unpaired = np.flatnonzero(np.isnan(a) != np.isnan(b))
    if len(unpaired):
        raise ValueError(f"{expected}; {key!r} of query {unpaired[0]} is NaN in only one of them.")
    a, b = a[~np.isnan(a)], b[~np.isnan(b)]
    if len(a) < 2:
        raise ValueError(
            "`a` and `b` must hold at least 2 queries with a relevant candidate, "
            f"got {len(a)} for {key!r}."
        )
    return a, b
