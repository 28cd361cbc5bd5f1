"""The losses in `model.compile`."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import losses, metrics

pytestmark = pytest.mark.both_keras

INPUTS = {"user": toy.USERS, "item": toy.ITEMS}
REDUCTIONS = [
    "sum",
    "sum_over_batch_size",
    "none",
    pytest.param("auto", marks=pytest.mark.keras2),
    pytest.param("mean", marks=pytest.mark.keras3),
    pytest.param("mean_with_sample_weight", marks=pytest.mark.keras3),
]


@pytest.mark.parametrize("loss", toy.LOSSES)
@pytest.mark.parametrize("targets", ["labels", "big ids", "strings"])
def test_fit_takes_the_reference_step(loss, targets):
    ids = {"labels": None, "big ids": toy.BIG_IDS, "strings": toy.STRING_IDS}[targets]
    model = models.scoring()
    frequency = None if ids is None else toy.item_frequency(ids)
    model.compile(keras.optimizers.SGD(0.1), toy.LOSSES[loss](frequency=frequency))
    y = np.eye(9) if ids is None else ids[toy.ITEMS]
    history = model.fit(toy.batches((INPUTS, y, toy.WEIGHTS), 9), verbose=0).history

    def expected(rows=slice(None), tables=(toy.USER_TABLE, toy.ITEM_TABLE)):
        return toy.WEIGHTS @ toy.row_losses(loss, rows, tables, corrected=ids is not None)

    assert_allclose(history["loss"], [expected()], rtol=1e-5)
    assert_allclose(toy.tables(model), toy.descend(expected, 0.1, 9), atol=1e-5)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions_in_evaluate_from_arrays(reduction):
    model = models.scoring()
    model.compile(loss=losses.RefinedSoftmax(frequency=toy.item_frequency(), reduction=reduction))
    value = model.evaluate(INPUTS, toy.BIG_IDS[toy.ITEMS], sample_weight=toy.WEIGHTS, verbose=0)
    # Keras logs the mean of an unreduced loss.
    divisor = {"sum": 1, "mean_with_sample_weight": toy.WEIGHTS.sum()}.get(reduction, 9)
    assert_allclose(value, toy.WEIGHTS @ toy.row_losses("refined") / divisor, rtol=1e-5)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("weights", [None, 2.0, toy.WEIGHTS, toy.WEIGHTS[:, None]])
@pytest.mark.parametrize("masked", [False, True])
def test_weights_and_masks_act_as_in_a_keras_loss(reduction, weights, masked):
    scores = tf.constant(toy.USER_TABLE[toy.USERS] @ toy.ITEM_TABLE[toy.ITEMS].T, tf.float32)
    if masked:
        scores._keras_mask = tf.constant(toy.USERS != 1)
    weights = None if weights is None else tf.constant(weights)
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, reduction=reduction)
    # Given a scalar, Keras's "mean_with_sample_weight" divides by it once, and so gives a sum.
    per_row = weights if weights is None or weights.ndim else tf.fill([9], weights)
    expected = np.squeeze(stock(tf.eye(9), scores, per_row))
    value = losses.LogQSoftmax(reduction=reduction)(tf.eye(9), scores, weights)
    assert_allclose(value, expected, rtol=1e-5)


@pytest.mark.parametrize("argument", ["metrics", "weighted_metrics"])
@pytest.mark.parametrize("metric", [metrics.MeanLoss, metrics.RobustnessRadius])
def test_row_metrics_refuse_labels_and_scores(metric, argument):
    model = models.scoring()
    model.compile(loss=losses.LogQSoftmax(), run_eagerly=True, **{argument: [metric()]})
    with pytest.raises(ValueError, match="loss_metrics"):
        model.evaluate(INPUTS, np.eye(9), verbose=0)
