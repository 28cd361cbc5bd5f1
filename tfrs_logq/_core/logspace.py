"""Arithmetic on logarithms, where -inf stands for nothing and must not turn into NaN."""

import math
from collections.abc import Callable

import tensorflow as tf

Reducer = Callable[[tf.Tensor], tf.Tensor]


def without(values: tf.Tensor, dropped: tf.Tensor) -> tf.Tensor:
    """`values` with the `dropped` entries at -inf."""
    return tf.where(dropped, tf.constant(-math.inf, values.dtype), values)


def or_zero(condition: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` where `condition` holds. It may have fewer axes, and spans the first ones."""
    extra = values.shape.rank - condition.shape.rank
    if extra:
        condition = condition[(..., *[None] * extra)]
    return tf.where(condition, values, tf.constant(0, values.dtype))


def top(logits: tf.Tensor) -> tf.Tensor:
    """A finite shift that keeps the exponentials along the last axis in range."""
    return tf.maximum(tf.stop_gradient(tf.reduce_max(logits, -1)), logits.dtype.min)


def log_sum_exp(logits: tf.Tensor) -> tf.Tensor:
    """Over the last axis. A row of -inf gives -inf, and a gradient of 0 in place of NaN."""
    shift = top(logits)
    total = tf.reduce_sum(tf.exp(logits - shift[..., None]), -1)
    empty = tf.equal(total, 0)
    return without(shift + tf.math.log(tf.where(empty, tf.ones_like(total), total)), empty)


def log_add_exp(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return log_sum_exp(tf.stack([a, b], -1))


def share(log_part: tf.Tensor, log_rest: tf.Tensor) -> tf.Tensor:
    """`part / (part + rest)`, and 0 for an empty part."""
    return or_zero(tf.not_equal(log_part, -math.inf), tf.sigmoid(log_part - log_rest))


def log_count(count: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`log n`, kept finite at 0, where the row has no negatives and so no loss."""
    return tf.math.log(tf.cast(tf.maximum(count, 1), dtype))


def soft_mean(
    scores: tf.Tensor, kept: tf.Tensor, temperature: float, group_max: Reducer, group_sum: Reducer
) -> tf.Tensor:
    """`t * log mean exp(score / t)` over each group's kept scores; 0 for an empty group.

    The reducers give each entry its group's result, in a shape that broadcasts against `scores`.
    """
    count = group_sum(tf.cast(kept, scores.dtype))
    best = or_zero(count > 0, tf.stop_gradient(group_max(without(scores, ~kept))))
    # `expm1` and `log1p` keep the digits that a large temperature would round away.
    mean = group_sum(tf.math.expm1(or_zero(kept, scores - best) / temperature))
    return best + temperature * tf.math.log1p(mean / tf.maximum(count, 1))
