"""The score matrix in full: made for losses and metrics that need it, or given to one of ours."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import logspace, scoring, selection
from tfrs_logq._core.batch import Batch, Options
from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.inputs.targets import Labelled
from tfrs_logq._core.pool import Pool

# How TFRS marks a dropped score. Other losses and metrics expect a finite number.
DROPPED = tf.float32.min / 100


class Matrix(NamedTuple):
    """What `tfrs.tasks.Retrieval` gives its loss, with any padding cut out."""

    labels: tf.Tensor  # [B, C], 0 or 1
    scores: tf.Tensor  # [B, C], corrected
    is_kept: tf.Tensor  # [B, C]
    weights: tf.Tensor  # [B]
    rows: tf.Tensor | None  # where these rows stand among the padded ones


def matrix(batch: Batch, pool: Pool, options: Options) -> Matrix:
    """Per-query negatives are the last columns."""
    candidates, weights = pool.candidates, batch.weights
    scores = scoring.best_head(scoring.shared_products(batch.queries, candidates.embeddings()))
    labels = tf.equal(pool.own_columns[:, None], tf.range(tf.shape(scores)[1]))
    as_positive = scores - candidates.log_q
    has_positive = selection.has_positive(batch, pool)
    if has_positive is not None:
        as_positive = logspace.without(as_positive, ~has_positive[:, None])
    scores = tf.where(labels, as_positive, selection.select(batch, pool, options).logits(scores))
    if batch.mask is not None and batch.mask.shape[1] == 1:
        scores = logspace.without(scores, ~batch.mask)
    if batch.is_real is not None:
        drawn = _positions(tf.not_equal(candidates.log_q, math.inf))
        scores, labels = (tf.gather(part, drawn, axis=1) for part in (scores, labels))
    if options.num_hardest is not None:
        positive_first = tf.where(labels, tf.constant(math.inf, scores.dtype), scores)
        _, kept = selection.hardest(positive_first, options.num_hardest + 1)
        scores, labels = (tf.gather(part, kept, batch_dims=1) for part in (scores, labels))
    if batch.negatives is not None:
        own = scoring.best_head(scoring.own_products(batch.queries, batch.negatives.embeddings))
        scores = tf.concat([scores, own + selection.own_negative_bias(batch, options)], 1)
        labels = tf.concat([labels, tf.zeros_like(own, tf.bool)], 1)
    rows = None if batch.is_real is None else _positions(batch.is_real)
    if rows is not None:
        scores, weights = scoring.dense_gather(scores, rows), scoring.dense_gather(weights, rows)
        labels = tf.gather(labels, rows)
    is_kept = tf.not_equal(scores, -math.inf)
    scores = tf.where(is_kept, scores, tf.constant(DROPPED, scores.dtype))
    return Matrix(tf.cast(labels, scores.dtype), scores, is_kept, weights, rows)


def _positions(flags: tf.Tensor) -> tf.Tensor:
    return tf.where(flags)[:, 0]


def row_losses(formula: Formula, given: Labelled) -> tf.Tensor:
    """`formula` on a given score matrix."""
    scores, labels, rules = given.scores, given.labels, given.selection
    is_dropped = given.untempered < DROPPED / 2
    is_broken = tf.reduce_any(tf.math.is_nan(scores), 1)
    scores = logspace.or_zero(~is_dropped, scores)
    positives = labels & ~is_dropped

    def row_sum(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, 1, keepdims=True)

    def row_max(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(values, 1, keepdims=True)

    if formula.positive_temperature is None:
        positive = row_sum(logspace.or_zero(positives, scores))
    else:
        temperature = formula.positive_temperature
        positive = logspace.soft_mean(scores, positives, temperature, row_max, row_sum)
    logits = rules.logits(scoring.tempered(scores, formula.negative_temperature))
    rows = Rows(
        positive=positive[:, 0],
        log_sum=logspace.log_sum_exp(logspace.without(logits, labels | is_dropped)),
        log_q=tf.linalg.matvec(tf.cast(labels, scores.dtype), -rules.columns.bias),
        log_count=logspace.log_count(tf.reduce_sum(tf.cast(~labels, tf.int32), 1), scores.dtype),
    )
    losses = formula.losses(rows, tf.reduce_any(positives, 1))
    return tf.where(is_broken, tf.constant(math.nan, losses.dtype), losses)
