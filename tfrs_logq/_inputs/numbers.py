"""Arguments that hold numbers."""

import math

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import logspace
from tfrs_logq._frameworks import Array, Size, xp


def queries(value: Array) -> Array:
    given = check.floating("query_embeddings", value)
    return check.ranked("query_embeddings", given, (2, 3), "[B, D] or [B, H, D]")


def same_width(checks: Checks, what: str, embeddings: Array, queries: Array) -> None:
    widths = xp.size(embeddings, -1), xp.size(queries, -1)
    message = f"{what} has width {{}}, but `query_embeddings` has width {{}}."
    checks.require(xp.equal(*widths), message, *widths)


def cleaned(values: Array, is_real: Array | None) -> Array:
    """Sets the padded slots to 0."""
    return values if is_real is None else logspace.or_zero(is_real, values)


def temperature(checks: Checks, value: Array | None) -> Array | None:
    """Checks a temperature, and returns None, a float or a scalar array."""
    if value is None or isinstance(value, float):
        return value
    value = xp.reshape(xp.asarray(value), [])
    message = "`temperature` must be positive and finite, got {}."
    checks.require((value > 0) & xp.isfinite(xp.cast(value, "float32")), message, value)
    return value


def row_weights(checks: Checks, sample_weight: Array | None, num_rows: Size, dtype: str) -> Array:
    if sample_weight is None:
        return xp.full([num_rows], 1, dtype)
    weights = xp.asarray(sample_weight, "float64")
    sizes = check.shape(weights)
    if sizes and all(size == 1 for size in sizes):
        # As in Keras, a single weight applies to every row.
        weights = xp.reshape(weights, [])
    return xp.cast(checks.per_item("sample_weight", weights, num_rows, "queries"), dtype)


def log_q(q: Array, is_real: Array | None, dtype: str) -> Array:
    """The logarithm of q, with +inf for padding, which was never drawn."""
    return xp.cast(xp.log(q if is_real is None else xp.where(is_real, q, math.inf)), dtype)
