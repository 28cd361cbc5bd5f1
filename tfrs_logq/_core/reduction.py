"""Keras's reductions, as a weight for each row."""

from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq._frameworks import Array, xp


class Reduction(NamedTuple):
    weights: Array  # [B]
    is_summed: bool

    def __call__(self, losses: Array) -> Array:
        return xp.sum(self.weights * losses) if self.is_summed else self.weights * losses


def of(
    kind: str, weights: Array, counts: Array | None, total: Callable[[Array], Array]
) -> Reduction:
    """`counts` is 0 or false for a row that is left out. A mean does not count such a row.

    `total` sums a mean's divisor over the replicas, whose losses are added later.
    """
    if counts is not None:
        counts = xp.cast(counts, xp.dtype(weights))
        weights = weights * counts
    if kind in ("none", "sum"):
        return Reduction(weights, kind == "sum")
    if kind == "mean_with_sample_weight":
        counts = weights
    divisor = xp.cast(xp.size(weights), xp.dtype(weights)) if counts is None else xp.sum(counts)
    return Reduction(xp.divide_or_zero(weights, total(divisor)), True)
