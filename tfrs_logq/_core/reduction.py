"""Keras's reductions, as a weight for each row."""

import tensorflow as tf

from tfrs_logq._core import replicas


def scaled_weights(weights: tf.Tensor, reduction: str, counts: tf.Tensor | None) -> tf.Tensor:
    """`weights`, divided so that the replicas' weighted sums add up to the reduced loss.

    `counts` is 0 or false for rows that are left out, even of a mean's divisor.
    """
    if counts is not None:
        counts = tf.cast(counts, weights.dtype)
        weights *= counts
    if reduction in ("none", "sum"):
        return weights
    if reduction == "mean_with_sample_weight":
        counts = weights
    elif counts is None:
        counts = tf.ones_like(weights)
    return tf.math.divide_no_nan(weights, replicas.total(tf.reduce_sum(counts)))


def is_summed(reduction: str) -> bool:
    return reduction != "none"


def reduced(losses: tf.Tensor, scaled: tf.Tensor, reduction: str) -> tf.Tensor:
    return tf.reduce_sum(scaled * losses) if is_summed(reduction) else scaled * losses
