"""Checks the call of the task and of `RetrievalLoss`: embeddings, and what goes with them."""

import math
from typing import NamedTuple

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import scoring
from tfrs_logq._core.batch import Batch, Candidates, KeyLists, Options, OwnNegatives
from tfrs_logq._frameworks import Array, Size, context, replicas, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids, numbers

SEQUENCE_ADVICE = (
    "Queries of rank 3 are read as [B, H, D] heads. For sequences, give the [B, T, D] queries and "
    "the [B, T] ids to `tfrs_logq.layers.SampledSoftmax`."
)


class EmbeddingArguments(NamedTuple):
    """The unchecked arguments of `layers.RetrievalLoss.call`, which describes each."""

    query_embeddings: Array
    candidate_embeddings: Array
    sample_weight: Array | None = None
    candidate_sampling_probability: Array | None = None
    candidate_ids: Array | None = None
    score_mask: Array | None = None
    query_ids: Array | None = None
    negative_embeddings: Array | None = None
    negative_sampling_probability: Array | None = None
    negative_ids: Array | None = None
    candidate_mask: Array | None = None
    exclude_ids: Array | None = None

    @classmethod
    def among(cls, arguments: dict[str, Array]) -> "EmbeddingArguments":
        """From the `locals()` of a `call`. Keras 2 saves only arguments that a signature names."""
        return cls._make(arguments[name] for name in cls._fields)


class CheckedEmbeddings(NamedTuple):
    batch: Batch  # corrected only by the q that was given
    # Corpus metrics need the queries before the temperature, and the ids before any hashing.
    queries: Array
    item_ids: Array | None


class _Sizes(NamedTuple):
    rows: Size
    columns: Size
    is_column: Array | None  # false for padding


def check_embeddings(
    checks: Checks, given: EmbeddingArguments, options: Options, temperature: Array, has_table: bool
) -> CheckedEmbeddings:
    """`has_table` says that a frequency table will supply q."""
    needs_ids = _needs_ids(given, options, has_table)
    temperature = numbers.temperature(checks, temperature)
    queries, candidates = _embeddings(checks, given)
    dtype = check.working_dtype(queries, candidates)
    queries, candidates = xp.cast(queries, dtype), xp.cast(candidates, dtype)
    num_rows, num_columns = xp.size(queries), xp.size(candidates)
    is_column = is_row = None
    if given.candidate_mask is not None:
        mask = checks.vector("candidate_mask", given.candidate_mask, num_columns, "candidates")
        is_column = checks.after(checks.booleans("candidate_mask", mask))
        is_row = xp.first(is_column, num_rows)
        queries, candidates = checks.after((queries, candidates))
    sizes = _Sizes(num_rows, num_columns, is_column)
    queries, candidates = numbers.cleaned(queries, is_row), numbers.cleaned(candidates, is_column)
    weights = numbers.row_weights(checks, given.sample_weight, num_rows, dtype)

    item_ids = query_keys = None
    if given.candidate_ids is not None:
        item_ids = _item_ids(checks, given.candidate_ids, needs_ids, sizes)
    if given.query_ids is not None:
        query_ids = ids.as_array("query_ids", given.query_ids)
        query_ids = checks.vector("query_ids", query_ids, num_rows, "queries")
        query_keys = ids.keys(ids.as_ids("query_ids", query_ids, checks, is_row))
    excluded: tuple[KeyLists, ...] = ()
    if given.exclude_ids is not None:
        items = ("candidate_ids", item_ids)
        excluded = (ids.exclusions(checks, given.exclude_ids, num_rows, items, is_row),)
    negatives = _own_negatives(checks, given, queries, item_ids, is_row)
    mask = _score_mask(checks, given.score_mask, sizes, options)
    if not options.in_batch_negatives and negatives is None:
        message = (
            "With `in_batch_negatives=False` there must be extra candidates or "
            "`negative_embeddings`, got {} candidates for {} queries."
        )
        has_extras = (num_columns > num_rows) | xp.equal(num_rows, 0)
        checks.require(has_extras, message, num_columns, num_rows)
    if has_table:
        _require_no_extras(checks, sizes)
    q = _given_q(checks, given.candidate_sampling_probability, sizes)
    log_q = xp.full([num_columns], 0, dtype) if q is None else numbers.log_q(q, is_column, dtype)

    batch = Batch(
        queries=scoring.tempered(queries, temperature),
        candidates=Candidates(candidates, log_q, ids.keys(item_ids) if needs_ids else None),
        weights=numbers.cleaned(checks.after(weights), is_row),
        is_real=is_row,
        query_keys=query_keys,
        mask=mask,
        negatives=negatives,
        excluded=excluded,
    )
    return CheckedEmbeddings(batch, queries, item_ids)


def _needs_ids(given: EmbeddingArguments, options: Options, has_table: bool) -> bool:
    if has_table and given.candidate_sampling_probability is not None:
        raise ValueError(
            "`candidate_sampling_probability` was given, but `frequency` already supplies it. "
            "Use one of the two."
        )
    is_described = given.negative_ids is not None or given.negative_sampling_probability is not None
    if given.negative_embeddings is None and is_described:
        raise ValueError(
            "`negative_ids` and `negative_sampling_probability` describe `negative_embeddings`, "
            "which is None."
        )
    needs = (
        ("`frequency`", has_table),
        ("Removing accidental hits, as RefinedSoftmax always does,", options.drop_hits),
        ("`merge_duplicates`", options.merge_duplicates is True),
        ("`exclude_ids`", given.exclude_ids is not None),
        ("`negative_ids`", given.negative_ids is not None),
    )
    for what, is_on in needs:
        if is_on and given.candidate_ids is None:
            raise ValueError(f"{what} needs `candidate_ids`, got None.")
    return any(is_on for _, is_on in needs)


def _embeddings(checks: Checks, given: EmbeddingArguments) -> tuple[Array, Array]:
    name, queries = "candidate_embeddings", numbers.queries(given.query_embeddings)
    candidates = check.floating(name, given.candidate_embeddings)
    if xp.rank(queries) == 3:
        _refuse_sequences(queries, candidates, given.candidate_ids)
    expected = f"[C, D] to go with `query_embeddings` of shape {xp.shape(queries)}"
    candidates = check.ranked(name, candidates, (2,), expected)
    numbers.same_width(checks, f"`{name}`", candidates, queries)
    message = f"`{name}` must hold a positive for each query, got {{}} candidates for {{}} queries."
    counts = xp.size(candidates), xp.size(queries)
    checks.require(counts[0] >= counts[1], message, *counts)
    return queries, candidates


def _refuse_sequences(queries: Array, candidates: Array, item_ids: Array) -> None:
    if xp.rank(candidates) == 3:
        raise ValueError(
            f"`candidate_embeddings` must have shape [C, D], got {xp.shape(candidates)}. "
            + SEQUENCE_ADVICE
        )
    if item_ids is None:
        return
    is_ragged = framework.is_ragged(item_ids)
    shape = check.shape(item_ids if is_ragged else ids.as_array("candidate_ids", item_ids))
    if len(shape) != 2 or 1 in shape:
        return
    # Ids of shape [None, None] may be [C, 1]. They are a sequence if the queries' T is unknown too.
    has_known_length = shape[1] not in (None, 0)
    if has_known_length or is_ragged or check.shape(queries)[1] is None:
        raise ValueError(f"`candidate_ids` must have shape [C], got {shape}. " + SEQUENCE_ADVICE)


def _item_ids(checks: Checks, value: Array, needs_ids: bool, sizes: _Sizes) -> Array:
    name, (num_rows, num_columns, is_column) = "candidate_ids", sizes
    item_ids = checks.vector(name, ids.as_array(name, value))
    length = xp.size(item_ids)
    if needs_ids:
        checks.same_size(name, length, "candidates", num_columns)
    else:
        # Only metrics read them, and TFRS users then give just the positives' ids.
        message = f"`{name}` has {{}} entries, but there are {{}} queries and {{}} candidates."
        fits = xp.equal(length, num_rows) | xp.equal(length, num_columns)
        checks.require(fits, message, length, num_rows, num_columns)
    is_real = None if is_column is None else xp.first(is_column, length)
    return ids.as_ids(name, item_ids, checks, is_real)


def _require_no_extras(checks: Checks, sizes: _Sizes) -> None:
    num_rows, num_columns, is_column = sizes
    if is_column is None:
        has_no_extras = xp.equal(num_columns, num_rows)
    else:
        has_no_extras = ~xp.any(is_column & (xp.arange(xp.size(is_column)) >= num_rows))
    checks.require(
        has_no_extras,
        "`candidate_embeddings` has {} rows for {} queries, but `frequency` holds only for the "
        "batch's own items: extra candidates were not drawn by popularity. Leave `frequency` out, "
        "and pass the q from `MixedNegatives` or `CandidateQueue`.",
        num_columns,
        num_rows,
    )


def _given_q(checks: Checks, value: Array | None, sizes: _Sizes) -> Array | None:
    num_rows, num_columns, is_column = sizes
    if value is None:
        return None if is_column is None else xp.full([num_columns], 1, "float32")
    name = "candidate_sampling_probability"
    q = checks.per_item(name, value, num_columns, "candidates")
    exempt = None
    if is_column is not None:
        q, exempt = checks.after(q), ~is_column
    if context.shapes_are_fixed() and check.is_floating(q):
        # Where shapes are fixed, a queue returns its empty slots too, marked by q = inf.
        empty_slots = xp.equal(q, math.inf) & (xp.arange(xp.size(q)) >= num_rows)
        exempt = empty_slots if exempt is None else exempt | empty_slots
    return checks.probabilities(name, q, exempt)


def _own_negatives(
    checks: Checks, given: EmbeddingArguments, queries: Array, item_ids: Array, is_row: Array
) -> OwnNegatives | None:
    if given.negative_embeddings is None:
        return None
    name = "negative_embeddings"
    embeddings = check.floating(name, given.negative_embeddings)
    embeddings = xp.cast(check.ranked(name, embeddings, (3,), "[B, K, D]"), xp.dtype(queries))
    checks.same_size(name, xp.size(embeddings), "queries", xp.size(queries))
    numbers.same_width(checks, f"`{name}`", embeddings, queries)
    shape = [xp.size(embeddings, 0), xp.size(embeddings, 1)]

    def per_negative(name: str, value: Array) -> Array:
        value = check.ranked(name, value, (2,), "[B, K]")
        checks.same_size(name, xp.size(value, 0), "queries", shape[0])
        checks.same_size(f"{name}[i]", xp.size(value, 1), "negatives per query", shape[1])
        return checks.after(value)

    log_q, keys = xp.full(shape, 0, xp.dtype(queries)), None
    if given.negative_sampling_probability is not None:
        name = "negative_sampling_probability"
        q = xp.asarray(given.negative_sampling_probability, "float64")
        q = xp.broadcast_to(q, shape) if xp.shape(q) == () else per_negative(name, q)
        if is_row is not None:
            q = xp.where(ids.per_entry(is_row), q, 1)
        log_q = numbers.log_q(checks.probabilities(name, q), None, xp.dtype(queries))
    if given.negative_ids is not None:
        name = "negative_ids"
        own_ids = per_negative(name, ids.as_array(name, given.negative_ids))
        own_ids = ids.as_ids(name, own_ids, checks, ids.per_entry(is_row))
        ids.same_kind(name, own_ids, "candidate_ids", item_ids)
        keys = ids.keys(own_ids)
    return OwnNegatives(numbers.cleaned(checks.after(embeddings), is_row), log_q, keys)


def _score_mask(checks: Checks, value: Array, sizes: _Sizes, options: Options) -> Array | None:
    """The mask as [B, C]. One whose shape is known to be [1, C] or [B, 1] keeps that shape."""
    if value is None:
        return None
    mask = check.ranked("score_mask", value, (2, 1), "[B, C]")
    if xp.dtype(mask) != "bool" and not (context.only_infers_shapes() or context.is_exporting()):
        raise ValueError(f"`score_mask` must be boolean, got {xp.dtype(mask)}.")
    mask = xp.cast(mask if xp.rank(mask) == 2 else xp.expand_dims(mask, 0), "bool")
    num_columns = replicas.total(sizes.columns) if options.cross_replica else sizes.columns
    given, full = [xp.size(mask, 0), xp.size(mask, 1)], [sizes.rows, num_columns]
    fits = [xp.equal(a, 1) | xp.equal(a, b) for a, b in zip(given, full, strict=True)]
    message = "`score_mask` has shape [{}, {}], but the scores have shape [{}, {}]."
    checks.require(fits[0] & fits[1], message, *given, *full)
    if check.shape(mask)[1] == 1:
        return xp.ensure_shape(xp.broadcast_to(checks.after(mask), [sizes.rows, 1]), [None, 1])
    if check.shape(mask)[0] == 1:
        return xp.ensure_shape(xp.broadcast_to(checks.after(mask), [1, num_columns]), [1, None])
    return xp.broadcast_to(checks.after(mask), full)
