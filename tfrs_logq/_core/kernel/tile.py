"""The arithmetic on scores that are held whole: a tile, or all of a small batch."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import logspace, scoring, selection, tracing
from tfrs_logq._core.kernel.records import Aim, Problem, Sums, Want
from tfrs_logq._core.selection import Selection

_SMALLEST_TOTAL = 1e-18


class _Shifted(NamedTuple):
    top: tf.Tensor
    weights: tf.Tensor
    total: tf.Tensor


def shared(problem: Problem, aim: Aim | None, want: Want) -> tuple[Sums, tf.Tensor | None]:
    """One exponential and up to three matrix products. The columns' gradient is [D + 1, C]."""
    queries = problem.queries
    products = scoring.shared_products(queries, problem.columns)
    scores, to_best_head = scoring.with_best_head(products)
    sums, weights, inverse = _softmax(scores, problem.selection, want)
    if aim is None:
        return sums, None
    weights = scoring.flat_heads(to_best_head(weights))
    by_query = tf.reshape(tf.matmul(weights, problem.columns), tf.shape(queries))
    # Normalising scales the small factors, which saves a pass over the tile. Scaling after the
    # transpose keeps XLA from folding that into the product, which is several times slower.
    scale = _scaled(tf.ones_like(queries[..., :1]), aim.slope(sums.log_sum) * inverse)
    scale = tf.reshape(scale, [1, -1])
    factor = tf.concat([tf.transpose(scoring.flat_heads(queries)) * scale, scale], 0)
    by_column = tf.matmul(factor, weights)
    return sums._replace(by_query=_scaled(by_query, inverse)), by_column


def own(
    queries: tf.Tensor, embeddings: tf.Tensor, bias: tf.Tensor, aim: Aim | None, want: Want
) -> tuple[Sums, tf.Tensor | None]:
    """The same for [B, K, D] `embeddings`, K for each row. Their gradient is [B, K, D + 1]."""
    products = scoring.own_products(queries, embeddings)
    scores, to_best_head = scoring.with_best_head(products)
    sums, weights, inverse = _softmax(scores, selection.of_columns(-bias), want)
    if aim is None:
        return sums, None
    weights = to_best_head(_scaled(weights, inverse))
    factor = _scaled(_with_ones(queries), aim.slope(sums.log_sum))
    if queries.shape.rank == 2:
        by_query = tf.einsum("bk,bkd->bd", weights, embeddings)
        return sums._replace(by_query=by_query), weights[:, :, None] * factor[:, None]
    by_query = tf.matmul(weights, embeddings)
    return sums._replace(by_query=by_query), tf.matmul(weights, factor, transpose_a=True)


def _softmax(scores: tf.Tensor, rules: Selection, want: Want) -> tuple[Sums, tf.Tensor, tf.Tensor]:
    """The sums, the softmax's weights before normalising, and each row's factor for that."""

    def shifted_by(top: tf.Tensor, rules: Selection) -> _Shifted:
        # The shift comes before the bias, whose digits a large score would round away.
        weights = tf.exp(rules.logits(scores - tf.expand_dims(top, 1)))
        return _Shifted(top, weights, tf.reduce_sum(weights, 1))

    def by_largest_kept(rules: Selection) -> _Shifted:
        top = tf.reduce_max(rules.logits(scores), 1)
        return shifted_by(logspace.or_zero(tf.not_equal(top, -math.inf), top), rules)

    # The largest of all scores is much quicker to find than that of the kept ones. It serves unless
    # a dropped score towers over a row's kept ones.
    top_bias = tf.maximum(tf.reduce_max(rules.columns.bias, -1), 0)
    guess = shifted_by(tf.reduce_max(scores, 1) + top_bias, rules)
    underflows = ~tf.reduce_all(guess.total > _SMALLEST_TOTAL)
    top, weights, total = tracing.instead_if(underflows, by_largest_kept, rules, guess)
    sums, inverse = Sums(top + tf.math.log(total)), tf.math.reciprocal_no_nan(total)
    if want is Want.MOMENTS:
        sums = sums._replace(
            mean_score=tf.reduce_sum(weights * scores, 1) * inverse,
            log_base=logspace.log_sum_exp(rules.logits(tf.zeros_like(scores))),
        )
    return sums, weights, inverse


def _scaled(per_row: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return per_row * tf.reshape(factor, [-1, *[1] * (per_row.shape.rank - 1)])


def _with_ones(queries: tf.Tensor) -> tf.Tensor:
    """The bias acts as one more dimension of a column, which meets a 1 in every query."""
    return tf.pad(queries, [*[[0, 0]] * (queries.shape.rank - 1), [0, 1]], constant_values=1)
