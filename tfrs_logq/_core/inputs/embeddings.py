"""The call of the task and the layer: embeddings, and what goes with them."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids, replicas, tracing
from tfrs_logq._core.batch import Batch, Candidates, IdLists, Options, OwnNegatives
from tfrs_logq._core.checks import Checks, Size, TensorLike, size
from tfrs_logq._core.inputs import common
from tfrs_logq._keras import internals
from tfrs_logq.frequency._base import Frequency

SEQUENCE_ADVICE = (
    "Queries of rank 3 are read as [B, H, D] heads. For sequences, give the [B, T, D] queries and "
    "the [B, T] ids to `tfrs_logq.layers.SampledSoftmax`."
)


class Arguments(NamedTuple):
    """As the caller gave them. `layers.RetrievalLoss.call` describes each."""

    query_embeddings: TensorLike
    candidate_embeddings: TensorLike
    sample_weight: TensorLike | None = None
    candidate_sampling_probability: TensorLike | None = None
    candidate_ids: TensorLike | None = None
    score_mask: TensorLike | None = None
    query_ids: TensorLike | None = None
    negative_embeddings: TensorLike | None = None
    negative_sampling_probability: TensorLike | None = None
    negative_ids: TensorLike | None = None
    training: bool | None = None
    candidate_mask: TensorLike | None = None
    exclude_ids: TensorLike | None = None


class Reading(NamedTuple):
    batch: Batch
    # For corpus metrics: before the temperature, and as strings or integers.
    queries: tf.Tensor
    item_ids: tf.Tensor | None


def read(
    given: Arguments,
    options: Options,
    temperature: TensorLike | None,
    frequency: Frequency | None,
) -> Reading:
    checks = Checks()
    needs_ids = _needs_ids(given, options, frequency)
    queries, candidates = _embeddings(checks, given)
    num_rows, num_columns, dtype = size(queries), size(candidates), queries.dtype
    is_column = _candidate_mask(checks, given.candidate_mask, num_columns)
    is_row = None if is_column is None else is_column[:num_rows]
    if is_column is not None:
        queries, candidates = checks.after((queries, candidates))
    queries, candidates = common.cleaned(queries, is_row), common.cleaned(candidates, is_column)
    weights = common.row_weights(checks, given.sample_weight, num_rows, dtype)

    item_ids = query_keys = None
    if given.candidate_ids is not None:
        item_ids = _item_ids(
            checks, given.candidate_ids, needs_ids, is_column, num_rows, num_columns
        )
    if given.query_ids is not None:
        query_ids = checks.vector("query_ids", given.query_ids, num_rows, "queries")
        query_keys = ids.keys(ids.as_ids("query_ids", query_ids, checks, is_row))
    excluded: tuple[IdLists, ...] = ()
    if given.exclude_ids is not None:
        items = ("candidate_ids", item_ids)
        excluded = (common.exclusions(checks, given.exclude_ids, num_rows, items, is_row),)
    negatives = _own_negatives(checks, given, queries, item_ids, is_row)
    mask = _score_mask(checks, given.score_mask, num_rows, num_columns, options)
    tempered = common.tempered(checks, queries, temperature)
    if not options.in_batch_negatives and negatives is None:
        checks.require(
            (num_columns > num_rows) | check.same(num_rows, 0),
            "With `in_batch_negatives=False` there must be extra candidates or "
            "`negative_embeddings`, got {} candidates for {} queries.",
            num_columns,
            num_rows,
        )

    # Last, so that a call that fails leaves a StreamingFrequency as it was.
    if frequency is not None:
        _require_no_extras(checks, is_column, num_rows, num_columns)
        frequency.warn_if_flat()
        q = frequency.estimate(
            checks, "candidate_ids", checks.after(item_ids), given.training, is_column
        )
    else:
        q = _given_q(checks, given.candidate_sampling_probability, is_column, num_rows, num_columns)
    log_q = tf.zeros([num_columns], dtype) if q is None else common.log_q(q, is_column, dtype)

    batch = Batch(
        queries=tempered,
        candidates=Candidates(candidates, log_q, ids.keys(item_ids) if needs_ids else None),
        weights=weights,
        is_real=is_row,
        query_keys=query_keys,
        mask=mask,
        negatives=negatives,
        excluded=excluded,
    )
    batch = checks.after(batch)
    batch = batch._replace(
        weights=checks.or_nan(common.cleaned(batch.weights, is_row)),
        is_weighted=given.sample_weight is not None or checks.may_give_nan,
    )
    return Reading(batch, queries, item_ids)


def _needs_ids(given: Arguments, options: Options, frequency: Frequency | None) -> bool:
    if frequency is not None and given.candidate_sampling_probability is not None:
        raise ValueError(
            "`candidate_sampling_probability` was given, but `frequency` already supplies it. "
            "Use one of the two."
        )
    if given.negative_embeddings is None and not (
        given.negative_ids is None and given.negative_sampling_probability is None
    ):
        raise ValueError(
            "`negative_ids` and `negative_sampling_probability` describe `negative_embeddings`, "
            "which is None."
        )
    needs = (
        ("`frequency`", frequency is not None),
        ("Removing accidental hits, as RefinedSoftmax always does,", options.drop_hits),
        ("`merge_duplicates`", options.merge_duplicates is True),
        ("`exclude_ids`", given.exclude_ids is not None),
        ("`negative_ids`", given.negative_ids is not None),
    )
    for what, is_on in needs:
        if is_on and given.candidate_ids is None:
            raise ValueError(f"{what} needs `candidate_ids`, got None.")
    return any(is_on for _, is_on in needs)


def _embeddings(checks: Checks, given: Arguments) -> tuple[tf.Tensor, tf.Tensor]:
    name, queries = "candidate_embeddings", common.queries(given.query_embeddings)
    candidates = check.floating(name, given.candidate_embeddings)
    if queries.shape.rank == 3:
        _refuse_sequences(queries, candidates, given.candidate_ids)
    expected = f"[C, D] to go with `query_embeddings` of shape {queries.shape}"
    candidates = check.ranked(name, candidates, (2,), expected)
    common.same_width(checks, f"`{name}`", candidates, queries)
    checks.require(
        size(candidates) >= size(queries),
        f"`{name}` must hold a positive for each query, got {{}} candidates for {{}} queries.",
        size(candidates),
        size(queries),
    )
    dtype = check.working_dtype(queries, candidates)
    return tf.cast(queries, dtype), tf.cast(candidates, dtype)


def _refuse_sequences(queries: tf.Tensor, candidates: tf.Tensor, item_ids: TensorLike) -> None:
    if candidates.shape.rank == 3:
        raise ValueError(
            f"`candidate_embeddings` must have shape [C, D], got {candidates.shape}. "
            + SEQUENCE_ADVICE
        )
    if item_ids is None:
        return
    is_ragged = isinstance(item_ids, tf.RaggedTensor)
    shape = item_ids.shape if is_ragged else ids.as_tensor("candidate_ids", item_ids).shape
    # Ids of two unknown sizes may yet be a column, unless the queries' second size is unknown too.
    if shape.rank == 2 and 1 not in shape and (shape[1] or queries.shape[1] is None or is_ragged):
        raise ValueError(f"`candidate_ids` must have shape [C], got {shape}. " + SEQUENCE_ADVICE)


def _candidate_mask(checks: Checks, value: TensorLike | None, length: Size) -> tf.Tensor | None:
    if value is None:
        return None
    name = "candidate_mask"
    mask = checks.vector(name, value, length, "candidates")
    if mask.dtype == tf.string:
        raise ValueError(f"`{name}` must be boolean, got strings.")
    if mask.dtype != tf.bool:
        message = f"`{name}` must hold booleans, or only 0 and 1, got values from {{}} to {{}}."
        is_flag = tf.reduce_all(tf.equal(mask, 0) | tf.equal(mask, 1))
        checks.require(is_flag, message, tf.reduce_min(mask), tf.reduce_max(mask))
    return checks.after(tf.cast(mask, tf.bool))


def _item_ids(
    checks: Checks,
    value: TensorLike,
    needs_ids: bool,
    is_column: tf.Tensor | None,
    num_rows: Size,
    num_columns: Size,
) -> tf.Tensor:
    name = "candidate_ids"
    item_ids = checks.vector(name, ids.as_tensor(name, value))
    length = size(item_ids)
    if needs_ids:
        checks.same_size(name, length, "candidates", num_columns)
    else:
        # Only metrics read them, and TFRS users then give just the positives' ids.
        message = f"`{name}` has {{}} entries, but there are {{}} queries and {{}} candidates."
        fits = check.same(length, num_rows) | check.same(length, num_columns)
        checks.require(fits, message, length, num_rows, num_columns)
    return ids.as_ids(name, item_ids, checks, None if is_column is None else is_column[:length])


def _require_no_extras(
    checks: Checks, is_column: tf.Tensor | None, num_rows: Size, num_columns: Size
) -> None:
    checks.require(
        check.same(num_columns, num_rows)
        if is_column is None
        else ~tf.reduce_any(is_column[num_rows:]),
        "`candidate_embeddings` has {} rows for {} queries, but `frequency` holds only for the "
        "batch's own items: extra candidates were not drawn by popularity. Leave `frequency` out, "
        "and pass the q from `MixedNegatives` or `CandidateQueue`.",
        num_columns,
        num_rows,
    )


def _given_q(
    checks: Checks,
    value: TensorLike | None,
    is_column: tf.Tensor | None,
    num_rows: Size,
    num_columns: Size,
) -> tf.Tensor | None:
    if value is None:
        return None if is_column is None else tf.ones([num_columns])
    name = "candidate_sampling_probability"
    q = checks.per_item(name, value, num_columns, "candidates")
    exempt = None
    if is_column is not None:
        q, exempt = checks.after(q), ~is_column
    if tracing.under_xla() and q.dtype.is_floating:
        # XLA needs fixed shapes, so there a queue marks its empty slots and sends them along.
        empty_slots = tf.equal(q, math.inf) & (tf.range(size(q)) >= num_rows)
        exempt = empty_slots if exempt is None else exempt | empty_slots
    return checks.probabilities(name, q, exempt)


def _own_negatives(
    checks: Checks,
    given: Arguments,
    queries: tf.Tensor,
    item_ids: tf.Tensor | None,
    is_row: tf.Tensor | None,
) -> OwnNegatives | None:
    if given.negative_embeddings is None:
        return None
    name = "negative_embeddings"
    embeddings = check.floating(name, given.negative_embeddings)
    embeddings = tf.cast(check.ranked(name, embeddings, (3,), "[B, K, D]"), queries.dtype)
    checks.same_size(name, size(embeddings), "queries", size(queries))
    common.same_width(checks, f"`{name}`", embeddings, queries)
    shape = [size(embeddings, 0), size(embeddings, 1)]

    def per_negative(name: str, value: tf.Tensor) -> tf.Tensor:
        value = check.ranked(name, value, (2,), "[B, K]")
        checks.same_size(name, size(value, 0), "queries", shape[0])
        checks.same_size(f"{name}[i]", size(value, 1), "negatives per query", shape[1])
        return checks.after(value)

    log_q, keys = tf.zeros(shape, queries.dtype), None
    if given.negative_sampling_probability is not None:
        name = "negative_sampling_probability"
        q = tf.convert_to_tensor(given.negative_sampling_probability, dtype_hint=tf.float64)
        q = tf.fill(shape, q) if q.shape.rank == 0 else per_negative(name, q)
        if is_row is not None:
            q = tf.where(is_row[:, None], q, tf.ones_like(q))
        log_q = common.log_q(checks.probabilities(name, q), None, queries.dtype)
    if given.negative_ids is not None:
        name = "negative_ids"
        own_ids = per_negative(name, ids.as_tensor(name, given.negative_ids))
        own_ids = ids.as_ids(name, own_ids, checks, common.per_entry(is_row, own_ids))
        common.same_kind(name, own_ids, "candidate_ids", item_ids)
        keys = ids.keys(own_ids)
    return OwnNegatives(common.cleaned(checks.after(embeddings), is_row), log_q, keys)


def _score_mask(
    checks: Checks, value: TensorLike | None, num_rows: Size, num_columns: Size, options: Options
) -> tf.Tensor | None:
    """As [B, C], or as [1, C] or [B, 1] if it is known to be that."""
    if value is None:
        return None
    mask = check.ranked("score_mask", value, (2, 1), "[B, C]")
    if mask.dtype != tf.bool and not (internals.only_infers_shapes() or internals.is_exporting()):
        raise ValueError(f"`score_mask` must be boolean, got {mask.dtype.name}.")
    mask = tf.cast(mask if mask.shape.rank == 2 else mask[None], tf.bool)
    if options.cross_replica:
        num_columns = replicas.total(tf.convert_to_tensor(num_columns))
    given, full = [size(mask, 0), size(mask, 1)], [num_rows, num_columns]
    fits = [check.same(a, 1) | check.same(a, b) for a, b in zip(given, full, strict=True)]
    message = "`score_mask` has shape [{}, {}], but the scores have shape [{}, {}]."
    checks.require(fits[0] & fits[1], message, *given, *full)
    if mask.shape[1] == 1:
        return tf.ensure_shape(tf.broadcast_to(checks.after(mask), [num_rows, 1]), [None, 1])
    if mask.shape[0] == 1:
        return tf.ensure_shape(tf.broadcast_to(checks.after(mask), [1, num_columns]), [1, None])
    return tf.broadcast_to(checks.after(mask), full)
