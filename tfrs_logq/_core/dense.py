"""The full score matrix. We build it for other losses and metrics, and our losses accept one."""

import math
from typing import NamedTuple

import numpy as np

from tfrs_logq._core import logspace, scoring, selection
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.selection import Selection
from tfrs_logq._frameworks import Array, xp

# How TFRS marks a dropped score. Other losses and metrics expect a finite number.
DROPPED = float(np.finfo(np.float32).min / 100)


class ScoreMatrix(NamedTuple):
    """What `tfrs.tasks.Retrieval` gives its loss."""

    labels: Array  # [B, C], 0 or 1
    scores: Array  # [B, C], corrected
    is_kept: Array  # [B, C]
    weights: Array  # [B]


class LabelledScores(NamedTuple):
    """What a Keras loss is given."""

    scores: Array  # [B, C], not yet corrected
    is_dropped: Array  # [B, C]
    labels: Array  # [B, C] booleans
    selection: Selection


def matrix(batch: Batch, pool: Pool, options: Options, columns: Array | None = None) -> ScoreMatrix:
    """Scores the given shared `columns`, or all of them. Per-query negatives come last."""
    candidates = pool.candidates
    scores = scoring.best_head(scoring.shared_products(batch.queries, candidates.embeddings()))
    labels = xp.equal(xp.expand_dims(pool.own_columns, 1), xp.arange(xp.size(scores, 1)))
    as_positive = scores - candidates.log_q
    has_positive = selection.has_positive(batch, pool)
    if has_positive is not None:
        as_positive = logspace.only(xp.expand_dims(has_positive, 1), as_positive)
    as_negative = selection.select(batch, pool, options).to_logits()(xp.copy(scores))
    scores = xp.where(labels, as_positive, as_negative)
    if batch.mask is not None and selection.masks_whole_rows(batch.mask):
        scores = logspace.only(batch.mask, scores)
    if columns is not None:
        scores, labels = (xp.take(part, columns, 1) for part in (scores, labels))
    if options.num_hardest is not None:
        count = xp.minimum(options.num_hardest + 1, xp.size(scores, 1))
        _, kept = xp.top_k(xp.where(~labels, scores, math.inf), count)
        scores, labels = (xp.take_per_row(part, kept) for part in (scores, labels))
    if batch.negatives is not None:
        own = scoring.best_head(scoring.own_products(batch.queries, batch.negatives.embeddings))
        scores = xp.concat([scores, own + selection.own_negative_bias(batch, options)], 1)
        labels = xp.pad(labels, xp.size(scores, 1), False, 1)
    is_kept = logspace.is_kept(scores)
    labels = xp.cast(labels, xp.dtype(scores))
    return ScoreMatrix(labels, xp.where(is_kept, scores, DROPPED), is_kept, batch.weights)


def row_losses(formula: Formula, given: LabelledScores) -> Array:
    """Applies `formula` to a score matrix that the caller computed."""
    scores, is_dropped, labels, rules = given
    dtype, is_valid = xp.dtype(scores), ~xp.any(xp.isnan(scores), 1)
    scores = xp.where(~is_dropped, scores, 0)
    positives = labels & ~is_dropped
    positive, temperature = xp.sum(xp.where(positives, scores, 0), 1), formula.positive_temperature
    if temperature is not None:
        reducers = (lambda x: xp.max(x, 1)[:, None]), (lambda x: xp.sum(x, 1)[:, None])
        positive = logspace.soft_mean(scores, positives, temperature, *reducers)
    logits = rules.to_logits()(xp.copy(scoring.tempered(scores, formula.negative_temperature)))
    rows = Rows(
        positive=xp.reshape(positive, [-1]),
        log_sum=logspace.log_sum_exp(logspace.only(~(labels | is_dropped), logits)),
        log_q=-xp.sum(xp.cast(labels, dtype) * rules.columns.bias, 1),
        log_count=logspace.log_count(xp.sum(xp.cast(~labels, "int32"), 1), dtype),
    )
    return xp.where(is_valid, formula.losses(rows, xp.any(positives, 1)), math.nan)
