"""Keras's reductions, as a weight for each row."""

import tensorflow as tf

from tfrs_logq._core import replicas


def is_summed(reduction: str) -> bool:
    return reduction != "none"


def scaled_weights(weights: tf.Tensor, reduction: str, mask: tf.Tensor | None = None) -> tf.Tensor:
    """`weights`, divided so that the replicas' weighted sums add up to the reduced loss.

    `mask` is 0 for the rows that a Keras mask leaves out, even of a mean's divisor.
    """
    if mask is not None:
        weights *= mask
    if reduction in ("none", "sum"):
        return weights
    if reduction == "mean_with_sample_weight":
        counted = weights
    else:
        counted = tf.ones_like(weights) if mask is None else mask
    return tf.math.divide_no_nan(weights, replicas.total(tf.reduce_sum(counted)))
