"""Losses that are not ours, on a score matrix in which a huge negative number marks a drop.

A plain softmax never notices that number. Any loss that would gets only the kept columns, or fails.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrs_logq._core import logspace, reduction
from tfrs_logq._core.batch import Batch
from tfrs_logq._core.checks import Checks, size
from tfrs_logq._core.dense import Matrix

AnyLoss = Callable[..., tf.Tensor]

# Each of these is a mean of one term per column.
_PER_COLUMN = {
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "Hinge",
    "Huber",
    "LogCosh",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SquaredHinge",
}
_SOFTMAXES = {"CategoricalCrossentropy", "CategoricalFocalCrossentropy"}
_BLIND_TO_DROPS = {"CategoricalHinge", "KLDivergence"}
# No loss of real scores comes near this, and any share of a dropped score is beyond it.
_ABSURD = 1e25


def value(loss: AnyLoss, matrix: Matrix, batch: Batch) -> tf.Tensor:
    """The loss; if it is by row, with 0 for each padded row of `batch`."""
    result = _unpadded_value(loss, matrix, batch)
    if matrix.rows is None or result.shape.rank == 0:
        return result
    return tf.math.unsorted_segment_sum(result, matrix.rows, size(batch.weights))


def _unpadded_value(loss: Any, matrix: Matrix, batch: Batch) -> tf.Tensor:
    if _over_kept_columns(loss) is not None:
        kind = loss.reduction or "none"
        weights = reduction.scaled_weights(matrix.weights, kind, None)
        return reduction.reduced(row_losses(loss, matrix), weights, kind)
    scores, weights = matrix.scores, matrix.weights if batch.is_weighted else None
    if batch.mask is not None:
        counts = _has_positive(matrix)
        scores, weights = logspace.or_zero(counts, scores), logspace.or_zero(counts, matrix.weights)
    return _checked(loss, matrix, loss(y_true=matrix.labels, y_pred=scores, sample_weight=weights))


def row_losses(loss: tf.keras.losses.Loss, matrix: Matrix) -> tf.Tensor:
    """[B]; 0 where the positive is masked."""
    counts, special = _has_positive(matrix), _over_kept_columns(loss)
    if special is not None:
        return logspace.or_zero(counts, special(loss, matrix))
    return logspace.or_zero(
        counts, loss.call(matrix.labels, logspace.or_zero(counts, matrix.scores))
    )


def _has_positive(matrix: Matrix) -> tf.Tensor:
    return tf.reduce_any(matrix.is_kept & tf.equal(matrix.labels, 1), 1)


def _stock_name(loss: AnyLoss) -> str | None:
    name = type(loss).__name__
    return name if type(loss) is getattr(tf.keras.losses, name, None) else None


def _softmax_smoothing(loss: tf.keras.losses.Loss) -> float | None:
    """The label smoothing of a stock softmax over logits, and None for any other loss."""
    config = loss.get_config() if _stock_name(loss) in _SOFTMAXES else {}
    return config["label_smoothing"] if config.get("from_logits") else None


def _over_kept_columns(loss: AnyLoss) -> Callable[[tf.keras.losses.Loss, Matrix], tf.Tensor] | None:
    if _stock_name(loss) in _PER_COLUMN:
        return _mean_of_columns
    if _stock_name(loss) == "CategoricalCrossentropy" and _softmax_smoothing(loss):
        return _smoothed_entropy
    return None


def _kept_mean(terms: tf.Tensor, matrix: Matrix) -> tf.Tensor:
    count = tf.reduce_sum(tf.cast(matrix.is_kept, terms.dtype), 1)
    return tf.math.divide_no_nan(tf.reduce_sum(logspace.or_zero(matrix.is_kept, terms), 1), count)


def _mean_of_columns(loss: tf.keras.losses.Loss, matrix: Matrix) -> tf.Tensor:
    scores = tf.where(matrix.is_kept, matrix.scores, tf.ones_like(matrix.scores))
    terms = loss.call(tf.reshape(matrix.labels, [-1, 1]), tf.reshape(scores, [-1, 1]))
    return _kept_mean(tf.reshape(tf.cast(terms, scores.dtype), tf.shape(scores)), matrix)


def _smoothed_entropy(loss: tf.keras.losses.Loss, matrix: Matrix) -> tf.Tensor:
    smoothing = _softmax_smoothing(loss) or 0.0
    surprise = logspace.or_zero(matrix.is_kept, -tf.nn.log_softmax(matrix.scores))
    at_positive = tf.reduce_sum(matrix.labels * surprise, 1)
    return (1 - smoothing) * at_positive + smoothing * _kept_mean(surprise, matrix)


def _checked(loss: AnyLoss, matrix: Matrix, result: tf.Tensor) -> tf.Tensor:
    if _stock_name(loss) in _BLIND_TO_DROPS or _softmax_smoothing(loss) == 0:
        return result
    result, checks = tf.convert_to_tensor(result), Checks()
    is_sound = tf.reduce_all(matrix.is_kept)
    if _stock_name(loss) is None:
        is_sound |= ~tf.reduce_any(tf.abs(tf.cast(result, tf.float64)) > _ABSURD)
    checks.require(
        is_sound,
        f"`loss` ({getattr(loss, '__name__', type(loss).__name__)}) gives weight to every column, "
        "but this call drops some: accidental hits, `score_mask`, `exclude_ids` or "
        "`in_batch_negatives=False`. Use a loss that ignores a very low score, such as one from "
        "tfrs_logq.losses or `CategoricalCrossentropy(from_logits=True)`, or drop nothing.",
    )
    return checks.or_nan(result)
