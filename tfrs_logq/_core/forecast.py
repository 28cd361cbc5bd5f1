"""Each row's derivative by its log-sum, told before the log-sum is known.

With it, the kernel forms a tile's gradients while its scores are still in cache. Only speed depends
on a forecast that was found by trying: the kernel compares it with the true derivative.
"""

import math

import tensorflow as tf

from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.kernel.records import Aim, Forecast

# A sigmoid has levelled off this far out, and `exp` does not overflow yet.
_FAR = 70.0


def of(formula: Formula, rows: Rows, weights: tf.Tensor) -> Forecast:
    """For the sum of `weights` times the row losses. It does not read `rows.log_sum`."""
    if formula.is_linear:
        return Forecast(Aim(weights, tf.zeros_like(weights) - math.inf))
    if formula.rival is not None:
        return Forecast(Aim(weights, formula.rival(rows)))

    rows = Rows(*map(tf.stop_gradient, rows))
    typical = rows.positive + rows.log_count + 1
    limit, low, middle = (
        _slope(formula, rows, log_sum) for log_sum in (rows.positive + _FAR, rows.positive, typical)
    )
    share = tf.math.divide_no_nan(low, limit)
    odds = tf.math.log(share) - tf.math.log1p(-tf.minimum(share, 1))
    aim = Aim(limit, rows.positive - tf.maximum(odds, -_FAR))
    fits = tf.abs(aim.slope(typical) - middle) <= 1e-4 * tf.abs(middle)
    return Forecast(aim._replace(weight=weights * limit), is_promising=tf.reduce_all(fits))


def of_queries(
    formula: Formula, weights: tf.Tensor, query_of_row: tf.Tensor, count: tf.Tensor
) -> Forecast | None:
    """Where several rows read one log-sum. Only linear slopes add up to a forecast."""
    if not formula.is_linear:
        return None
    totals = tf.math.unsorted_segment_sum(weights, query_of_row, count)
    return Forecast(Aim(totals, tf.zeros_like(totals) - math.inf))


def _slope(formula: Formula, rows: Rows, log_sum: tf.Tensor) -> tf.Tensor:
    log_sum = tf.identity(log_sum)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(log_sum)
        losses = formula.checked(rows._replace(log_sum=log_sum))
    zero = tf.UnconnectedGradients.ZERO
    return tf.stop_gradient(tape.gradient(losses, log_sum, unconnected_gradients=zero))
