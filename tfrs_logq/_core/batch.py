"""Turns the arguments of one call into a checked batch with plain shapes and types."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import formulas, ids, tracing
from tfrs_logq._core.checks import Checks, size


class Batch(NamedTuple):
    """B queries and C candidates, of which the first B are the positives."""

    queries: tf.Tensor  # [B, D] or [B, H, D], divided by the temperature
    candidates: tf.Tensor  # [C, D]
    log_q: tf.Tensor  # [C]; +inf marks an empty slot of a queue
    weights: tf.Tensor  # [B]
    keys: tf.Tensor | None = None  # [C]
    query_keys: tf.Tensor | None = None  # [B]
    mask: tf.Tensor | None = None  # [B or 1, C or 1]
    negatives: tf.Tensor | None = None  # [B, K, D]
    negative_bias: tf.Tensor | None = None  # [B, K]: -log q
    negative_hits: tf.Tensor | None = None  # [B, K]


def read(
    checks: Checks,
    query_embeddings: Any,
    candidate_embeddings: Any,
    *,
    temperature: Any,
    sample_weight: Any,
    candidate_sampling_probability: Any,
    candidate_ids: Any,
    needs_ids: bool,
    query_ids: Any,
    score_mask: Any,
) -> Batch:
    queries, candidates = _embeddings(checks, query_embeddings, candidate_embeddings)
    num_queries, num_candidates, dtype = size(queries), size(candidates), queries.dtype
    if temperature is not None:
        queries /= _temperature(checks, temperature, dtype)

    log_q = tf.zeros([num_candidates], dtype)
    if candidate_sampling_probability is not None:
        name = "candidate_sampling_probability"
        q = checks.per_item(name, candidate_sampling_probability, num_candidates, "candidates")
        empty_slots = None
        if tracing.under_xla() and q.dtype.is_floating:
            # XLA needs fixed shapes, so there a queue marks its empty slots and sends them along.
            empty_slots = (q == math.inf) & (tf.range(size(q)) >= num_queries)
        log_q = tf.cast(tf.math.log(checks.probabilities(name, q, empty_slots)), dtype)

    def keys(name: str, value: Any, length: Any, what: str) -> tf.Tensor | None:
        if value is None:
            return None
        return ids.keys(checks.vector(name, ids.as_ids(name, value), length, what))

    if candidate_ids is not None and not needs_ids:
        # Only metrics read them, and TFRS users then give just the positives' ids.
        given = size(checks.vector("candidate_ids", ids.as_ids("candidate_ids", candidate_ids)))
        checks.require(
            (given == num_queries) | (given == num_candidates),
            "`candidate_ids` has {} entries, but there are {} queries and {} candidates.",
            given,
            num_queries,
            num_candidates,
        )
        candidate_ids = None

    return Batch(
        queries,
        candidates,
        log_q,
        row_weights(checks, sample_weight, num_queries, dtype),
        keys("candidate_ids", candidate_ids, num_candidates, "candidates"),
        keys("query_ids", query_ids, num_queries, "queries"),
        None if score_mask is None else _mask(score_mask),
    )


def with_negatives(
    checks: Checks, batch: Batch, embeddings: Any, q: Any, negative_ids: Any, candidate_ids: Any
) -> Batch:
    """`batch` with per-query negatives, if there are any."""
    if embeddings is None:
        if q is not None or negative_ids is not None:
            raise ValueError(
                "`negative_ids` and `negative_sampling_probability` describe "
                "`negative_embeddings`, which is None."
            )
        return batch
    name, dtype = "negative_embeddings", batch.queries.dtype
    negatives = tf.cast(
        check.ranked(name, check.floating(name, embeddings), (3,), "[B, K, D]"), dtype
    )
    checks.same_size(name, size(negatives), "queries", size(batch.queries))
    _same_width(checks, name, negatives, batch.queries)
    shape = [size(negatives, 0), size(negatives, 1)]

    def per_negative(name: str, value: tf.Tensor) -> tf.Tensor:
        value = check.ranked(name, value, (2,), "[B, K]")
        checks.same_size(name, size(value, 0), "queries", shape[0])
        checks.same_size(f"{name}[i]", size(value, 1), "negatives per query", shape[1])
        return checks.after(value)

    bias, hits = tf.zeros(shape, dtype), None
    if q is not None:
        name = "negative_sampling_probability"
        q = tf.convert_to_tensor(q, dtype_hint=tf.float64)
        q = tf.fill(shape, q) if q.shape.rank == 0 else per_negative(name, q)
        bias = -tf.cast(tf.math.log(checks.probabilities(name, q)), dtype)
    if negative_ids is not None:
        if batch.keys is None:
            raise ValueError("`negative_ids` are compared with `candidate_ids`, which is None.")
        given = per_negative("negative_ids", ids.as_ids("negative_ids", negative_ids))
        positives = ids.as_ids("candidate_ids", candidate_ids)
        if (given.dtype == tf.string) != (positives.dtype == tf.string):
            raise ValueError(
                f"`negative_ids` must be of the same kind as `candidate_ids`, got "
                f"{given.dtype.name} and {positives.dtype.name}."
            )
        hits = ids.keys(given) == batch.keys[: shape[0], None]
    return batch._replace(negatives=negatives, negative_bias=bias, negative_hits=hits)


def negative_scores(batch: Batch, drop_hits: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The scores of the per-query negatives and their bias, -inf for a dropped hit."""
    bias = batch.negative_bias
    if drop_hits and batch.negative_hits is not None:
        bias = formulas.without(bias, batch.negative_hits)
    if batch.queries.shape.rank == 2:
        return tf.einsum("bd,bkd->bk", batch.queries, batch.negatives), bias
    return tf.reduce_max(tf.einsum("bhd,bkd->bhk", batch.queries, batch.negatives), 1), bias


def row_weights(checks: Checks, sample_weight: Any, num_rows: Any, dtype: tf.DType) -> tf.Tensor:
    if sample_weight is None:
        return tf.ones([num_rows], dtype)
    weights = tf.convert_to_tensor(sample_weight, dtype_hint=tf.float64)
    if weights.shape.num_elements() == 1:
        # As in Keras, a single weight is every row's.
        weights = tf.reshape(weights, [])
    return tf.cast(checks.per_item("sample_weight", weights, num_rows, "queries"), dtype)


def _embeddings(checks: Checks, queries: Any, candidates: Any) -> tuple[tf.Tensor, tf.Tensor]:
    queries = check.floating("query_embeddings", queries)
    candidates = check.floating("candidate_embeddings", candidates)
    queries = check.ranked("query_embeddings", queries, (2, 3), "[B, D] or [B, H, D]")
    expected = f"[C, D] to go with `query_embeddings` of shape {queries.shape}"
    candidates = check.ranked("candidate_embeddings", candidates, (2,), expected)
    _same_width(checks, "candidate_embeddings", candidates, queries)
    checks.require(
        size(candidates) >= size(queries),
        "`candidate_embeddings` must hold a positive for each query, got {} candidates for {} "
        "queries.",
        size(candidates),
        size(queries),
    )
    dtype = check.working_dtype(queries, candidates)
    return tf.cast(queries, dtype), tf.cast(candidates, dtype)


def _same_width(checks: Checks, name: str, embeddings: tf.Tensor, queries: tf.Tensor) -> None:
    widths = size(embeddings, -1), size(queries, -1)
    message = f"`{name}` has width {{}}, but `query_embeddings` has width {{}}."
    checks.require(widths[0] == widths[1], message, *widths)


def _temperature(checks: Checks, temperature: Any, dtype: tf.DType) -> Any:
    if isinstance(temperature, float):
        return temperature
    value = tf.reshape(tf.cast(tf.convert_to_tensor(temperature), dtype), [])
    message = "`temperature` must be positive and finite, got {}."
    checks.require((value > 0) & (value < math.inf), message, value)
    return value


def _mask(score_mask: Any) -> tf.Tensor:
    mask = check.ranked("score_mask", score_mask, (2, 1), "[B, C]")
    if mask.dtype != tf.bool:
        raise ValueError(f"`score_mask` must be boolean, got {mask.dtype.name}.")
    return mask if mask.shape.rank == 2 else mask[None]
