"""Arithmetic on logarithms. -inf marks a dropped score or an empty sum, and never becomes NaN."""

import math
from collections.abc import Callable

import numpy as np

from tfrs_logq._frameworks import Array, xp

Reducer = Callable[[Array], Array]


def per_row(values: Array, like: Array) -> Array:
    """Appends axes of size 1 to `values`, so that it broadcasts against `like` row by row."""
    for axis in range(xp.rank(values), xp.rank(like)):
        values = xp.expand_dims(values, axis)
    return values


def only(kept: Array, values: Array) -> Array:
    """`values`, with -inf where they are not `kept`."""
    return xp.where(kept, values, -math.inf)


def is_kept(values: Array) -> Array:
    return xp.not_equal(values, -math.inf)


def or_zero(condition: Array, values: Array) -> Array:
    """`values` in the rows where `condition` is true, and 0 in the others."""
    return xp.where(per_row(condition, values), values, 0)


def lowest(x: Array) -> float:
    return float(np.finfo(xp.dtype(x)).min)


def shift(logits: Array) -> Array:
    """A finite number for each row that keeps its exponentials in range."""
    return xp.maximum(xp.max(logits, -1), lowest(logits))


def log_sum_exp(logits: Array) -> Array:
    """Over the last axis. A row of -inf gives -inf, and a gradient of 0 in place of NaN."""
    top = xp.stop_gradient(shift(logits))
    total = xp.sum(xp.exp(logits - xp.expand_dims(top, -1)), -1)
    has_any = xp.not_equal(total, 0)
    return only(has_any, top + xp.log(xp.where(has_any, total, 1)))


def log_add_exp(a: Array, b: Array) -> Array:
    return log_sum_exp(xp.concat([xp.expand_dims(a, -1), xp.expand_dims(b, -1)], -1))


def share(log_part: Array, log_rest: Array) -> Array:
    """`part / (part + rest)`, and 0 for an empty part."""
    return xp.where(is_kept(log_part), xp.sigmoid(log_part - log_rest), 0)


def log_count(count: Array, dtype: str) -> Array:
    """`log n`, kept finite at 0, where the row has no negatives and so no loss."""
    return xp.log(xp.cast(xp.maximum(count, 1), dtype))


def soft_mean(
    scores: Array, kept: Array, temperature: float, group_max: Reducer, group_sum: Reducer
) -> Array:
    """`t * log mean exp(score / t)` over each group's kept scores; 0 for an empty group.

    The reducers give each entry its group's result, in a shape that broadcasts against `scores`.
    """
    count = group_sum(xp.cast(kept, xp.dtype(scores)))
    best = group_max(only(kept, xp.stop_gradient(scores)))
    total = group_sum(excess(scores, kept, best, temperature))
    return soft_mean_from(best, total, count, temperature)


def excess(scores: Array, kept: Array, best: Array, temperature: float) -> Array:
    """`exp((score - best) / t) - 1`, which keeps the digits that a large t would round away."""
    return xp.expm1(or_zero(kept, scores - best) / temperature)


def soft_mean_from(best: Array, total_excess: Array, count: Array, temperature: float) -> Array:
    return or_zero(count > 0, best) + temperature * xp.log1p(total_excess / xp.maximum(count, 1))
