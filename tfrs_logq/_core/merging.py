"""One column for each distinct item, weighted by its copies."""

from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import formulas


class Merged(NamedTuple):
    columns: tf.Tensor
    bias: tf.Tensor
    originals: tf.Tensor  # for each merged column, the first column that it stands for
    group: tf.Tensor  # for each original column, its merged column


def merge(columns: tf.Tensor, bias: tf.Tensor, codes: tf.Tensor) -> Merged:
    """Merges columns with equal `codes` and equal embeddings.

    A copy whose embedding differs from the first one's (dropout, a stale queue) keeps a column of
    its own, and each copy gets its own share of the gradient, so merging is always exact.
    """
    count = tf.shape(columns)[0]
    positions = tf.range(count)
    first = tf.gather(tf.math.unsorted_segment_min(positions, codes, count), codes)
    fixed = tf.stop_gradient(columns)
    is_copy = tf.reduce_all(fixed == tf.gather(fixed, first), 1)
    originals, group = tf.unique(tf.where(is_copy, first, positions))

    weights = _weights(bias)
    totals = tf.math.unsorted_segment_sum(weights, group, tf.size(originals))
    shares = tf.cast(weights / tf.gather(_nonzero(totals), group), columns.dtype)
    routed = tf.math.unsorted_segment_sum(_routed(columns, shares), group, tf.size(originals))
    return Merged(tf.gather(fixed, originals) + routed, _bias(totals, bias.dtype), originals, group)


def other_copies(
    merged: Merged, columns: tf.Tensor, bias: tf.Tensor, own: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of the columns `own`, the rest of its merged column: an embedding and a bias."""
    count, group = tf.size(merged.originals), tf.gather(merged.group, own)

    def rest(values: tf.Tensor) -> tf.Tensor:
        totals = tf.math.unsorted_segment_sum(values, merged.group, count)
        return tf.gather(totals, group) - tf.gather(values, own)

    weights = _weights(bias)
    rest_weight = rest(weights)
    routed = rest(_routed(tf.cast(columns, tf.float64), weights))
    routed /= tf.stop_gradient(_nonzero(rest_weight))[:, None]
    embeddings = tf.gather(tf.stop_gradient(columns), own) + tf.cast(routed, columns.dtype)
    return embeddings, _bias(rest_weight, bias.dtype)


def _routed(columns: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    """Zeros, through which each column receives `shares` of a gradient."""
    return (columns - tf.stop_gradient(columns)) * tf.stop_gradient(shares)[:, None]


def _weights(bias: tf.Tensor) -> tf.Tensor:
    # In float64, 1 / q cannot overflow, and one copy can be taken back out of a total.
    return tf.exp(tf.cast(bias, tf.float64))


def _bias(weights: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(formulas.without(tf.math.log(_nonzero(weights)), weights <= 0), dtype)


def _nonzero(weights: tf.Tensor) -> tf.Tensor:
    return tf.where(weights <= 0, tf.ones_like(weights), weights)
