"""The score matrix in full, for losses and metrics that are given one."""

import math

import tensorflow as tf

from tfrs_logq._core import formulas
from tfrs_logq._core.batch import Batch, negative_scores
from tfrs_logq._core.objective import Options
from tfrs_logq._core.pool import Pool

# How TFRS marks a dropped score. Other losses and metrics expect a finite number.
DROPPED = tf.float32.min / 100


def labels_and_scores(batch: Batch, pool: Pool, options: Options) -> tuple[tf.Tensor, tf.Tensor]:
    """What `tfrs.tasks.Retrieval` gives its loss. Per-query negatives are the last columns."""
    if batch.queries.shape.rank == 2:
        scores = tf.matmul(batch.queries, pool.candidates, transpose_b=True)
    else:
        scores = tf.reduce_max(tf.einsum("bhd,cd->bhc", batch.queries, pool.candidates), 1)
    scores -= pool.log_q
    positions = tf.range(tf.shape(scores)[1])
    labels = pool.own_columns[:, None] == positions
    if options.drop_hits:
        hits = tf.gather(pool.keys, pool.own_columns)[:, None] == pool.keys
        scores = formulas.without(scores, hits & ~labels)
    if not options.in_batch_negatives:
        scores = formulas.without(scores, (positions < pool.num_positives) & ~labels)
    if batch.mask is not None:
        scores = formulas.without(scores, ~batch.mask)
    if options.num_hardest is not None:
        positive_first = tf.where(labels, tf.constant(math.inf, scores.dtype), scores)
        count = tf.minimum(options.num_hardest + 1, tf.shape(scores)[1])
        kept = tf.math.top_k(positive_first, count, sorted=False).indices
        scores, labels = (tf.gather(matrix, kept, batch_dims=1) for matrix in (scores, labels))
    if batch.negatives is not None:
        private, bias = negative_scores(batch, options.drop_hits)
        scores = tf.concat([scores, private + bias], 1)
        labels = tf.concat([labels, tf.zeros_like(private, tf.bool)], 1)
    scores = tf.where(scores == -math.inf, tf.constant(DROPPED, scores.dtype), scores)
    return tf.cast(labels, scores.dtype), scores


def row_losses(
    formula: formulas.Formula,
    scores: tf.Tensor,
    labels: tf.Tensor,
    log_q: tf.Tensor,
    hits: tf.Tensor | None,
) -> tf.Tensor:
    """`formula` on [B, C] `scores` and boolean `labels`, with `log_q` not yet subtracted."""
    dropped = scores < DROPPED / 2
    broken = tf.reduce_any(tf.math.is_nan(scores), 1)
    scores = tf.where(dropped, tf.zeros_like(scores), scores)
    positives = labels & ~dropped

    def row_sum(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, 1, keepdims=True)

    def row_max(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(values, 1, keepdims=True)

    if formula.positive_temperature is None:
        positive = row_sum(tf.where(positives, scores, tf.zeros_like(scores)))
    else:
        temperature = formula.positive_temperature
        positive = formulas.soft_mean(scores, positives, temperature, row_max, row_sum)
    rows = formulas.Rows(
        positive[:, 0],
        tf.linalg.matvec(tf.cast(labels, scores.dtype), log_q),
        formulas.log_count(tf.reduce_sum(tf.cast(~labels, tf.int32), 1), scores.dtype),
    )
    not_negative = labels | dropped if hits is None else labels | dropped | hits
    logits = formulas.without(scores / formula.negative_temperature - log_q, not_negative)
    log_sum = formulas.without(formulas.log_sum_exp(logits), ~tf.reduce_any(positives, 1))
    losses = formula.link.losses(formula.terms(rows), log_sum)
    return tf.where(broken, tf.constant(math.nan, losses.dtype), losses)
