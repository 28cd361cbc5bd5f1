"""The call of a loss: `y_pred` as scores or as stacked embeddings, and `y_true` to match."""

from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids, selection
from tfrs_logq._core.checks import Checks, TensorLike, size
from tfrs_logq._core.inputs import common
from tfrs_logq._core.inputs.embeddings import Arguments
from tfrs_logq._core.selection import Selection
from tfrs_logq.frequency._base import Frequency


class Labelled(NamedTuple):
    scores: tf.Tensor  # [B, C], not yet corrected
    untempered: tf.Tensor
    labels: tf.Tensor  # [B, C] booleans
    selection: Selection


def predictions(y_pred: TensorLike) -> tf.Tensor:
    tensor = check.floating("y_pred", y_pred)
    return check.ranked("y_pred", tensor, (2, 3), "[B, C] scores or [B, 2, D] embeddings")


def stacked(
    y_true: TensorLike, y_pred: tf.Tensor, sample_weight: TensorLike | None, mask: tf.Tensor | None
) -> Arguments:
    """A Keras `mask` marks padding."""
    checks, count = Checks(), size(y_pred, 1)
    message = "`y_pred` of rank 3 must stack a query and its item as [B, 2, D], got [B, {}, D]."
    checks.require(check.same(count, 2), message, count)
    if mask is not None and mask.shape.rank == 2:
        mask = tf.reduce_all(tf.cast(mask, tf.bool), 1)
        if tf.is_tensor(sample_weight) and tf.convert_to_tensor(sample_weight).shape[1:] == [2]:
            # Keras 2's `compile` has multiplied the weights by the mask.
            sample_weight = tf.convert_to_tensor(sample_weight)[:, 0]
    item_ids = checks.after(_item_ids(checks, y_true, y_pred))
    queries, candidates = tf.unstack(checks.or_nan(y_pred), 2, axis=1)
    return Arguments(
        queries, candidates, sample_weight, candidate_ids=item_ids, candidate_mask=mask
    )


def labelled(
    checks: Checks,
    y_true: TensorLike,
    y_pred: tf.Tensor,
    *,
    temperature: TensorLike | None,
    frequency: Frequency | None,
    takes_several: bool,
) -> Labelled:
    given = tf.cast(y_pred, check.working_dtype(y_pred))
    # A dropped score, once divided, could overflow and spoil the temperature's gradient.
    scores = common.tempered(
        checks, tf.maximum(given, -1e30) if temperature is not None else given, temperature
    )
    rows, columns = size(scores, 0), size(scores, 1)
    if frequency is None:
        labels = _labels(checks, y_true, scores, takes_several)
        rules = selection.of_columns(tf.zeros([columns], scores.dtype))
        return checks.after(Labelled(scores, given, labels, rules))
    message = "With `frequency=`, `y_pred` must be the batch's [B, B] scores, got [{}, {}]."
    checks.require(check.same(rows, columns), message, rows, columns)
    item_ids = _item_ids(checks, y_true, scores)
    frequency.warn_if_flat()
    log_q = common.log_q(frequency.estimate(checks, "y_true", item_ids, None), None, scores.dtype)
    rules = selection.of_columns(log_q).without_hits(ids.keys(item_ids), ids.keys(item_ids))
    return checks.after(Labelled(scores, given, tf.eye(rows, dtype=tf.bool), rules))


def _item_ids(checks: Checks, y_true: TensorLike, y_pred: tf.Tensor) -> tf.Tensor:
    item_ids = ids.as_ids("y_true", y_true, checks)
    return checks.vector("y_true", item_ids, size(y_pred), "rows in `y_pred`")


def _labels(
    checks: Checks, y_true: TensorLike, scores: tf.Tensor, takes_several: bool
) -> tf.Tensor:
    advice = "To pass item ids as `y_true`, build the loss with `frequency=`."
    labels = tf.convert_to_tensor(y_true)
    if labels.dtype == tf.string or labels.shape.rank not in (2, None):
        raise ValueError(
            f"`y_true` must be [B, C] labels, got {labels.dtype.name} of shape {labels.shape}. "
            + advice
        )
    labels = tf.cast(tf.ensure_shape(labels, [None, None]), scores.dtype)
    shapes = [size(matrix, axis) for matrix in (labels, scores) for axis in (0, 1)]
    message = "`y_true` has shape [{}, {}], but `y_pred` has shape [{}, {}]. " + advice
    checks.require(
        check.same(shapes[0], shapes[2]) & check.same(shapes[1], shapes[3]), message, *shapes
    )
    checks.require(
        tf.reduce_all(tf.equal(labels, 0) | tf.equal(labels, 1)),
        "`y_true` must hold only 0 and 1, got values from {} to {}.",
        tf.reduce_min(labels),
        tf.reduce_max(labels),
    )
    if not takes_several:
        most = tf.reduce_max(tf.reduce_sum(labels, 1))
        message = "`y_true` has a row with {} positives. Only BilateralSoftmax takes several."
        checks.require(most <= 1, message, most)
    return tf.equal(labels, 1)
