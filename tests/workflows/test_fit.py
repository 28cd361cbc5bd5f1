"""The layer and the task inside models, through `fit` and `evaluate`."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import rel_entr, softmax

from tests import reference
from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, metrics, sampling
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.both_keras

TASK = pytest.param("task", marks=pytest.mark.keras2)
BATCHES = [slice(0, 4), slice(4, 8), slice(8, 9)]
WEIGHTED = {**toy.features(), "weight": toy.WEIGHTS}


def refined(kind, **kwargs):
    return models.head_class(kind)(
        losses.RefinedSoftmax(), **{"frequency": toy.item_frequency(), **kwargs}
    )


def mean_loss(tables=(toy.USER_TABLE, toy.ITEM_TABLE), **options):
    rows = [toy.row_losses("refined", rows, tables, **options) for rows in BATCHES]
    return np.average(np.concatenate(rows), weights=toy.WEIGHTS)


def mean_radius(tables):
    radii, weights = [], []
    for batch in BATCHES:
        items = toy.ITEMS[batch]
        embeddings = tables[0][toy.USERS[batch]], tables[1][items]
        rows = reference.rows("refined", *embeddings, q=toy.Q[items], ids=items)
        for row, weight in zip(rows, toy.WEIGHTS[batch], strict=True):
            if row is not None:
                bias = -np.log(row[3])
                radii.append(rel_entr(softmax(row[2] + bias), softmax(bias)).sum())
                weights.append(weight)
    return np.average(radii, weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["add_loss", "compute_loss", "functional", TASK])
def test_fit_follows_the_reference_and_validation_starts_afresh(kind):
    head = refined(kind, loss_metrics=[metrics.MeanLoss(), metrics.RobustnessRadius()])
    model = models.BUILDERS[kind](head)
    model.compile(keras.optimizers.SGD(0.1))
    data = toy.batches(WEIGHTED)
    history = model.fit(data, validation_data=data, verbose=0).history

    trained = toy.descend(lambda r, t: toy.WEIGHTS[r] @ toy.row_losses("refined", r, t), 0.1)
    assert_allclose(toy.tables(model), trained, atol=1e-5)
    tables = trained[:4], trained[4:]
    assert_allclose(history["val_mean_loss"], [mean_loss(tables)], rtol=1e-5)
    assert_allclose(history["val_robustness_radius"], [mean_radius(tables)], rtol=1e-4)


@pytest.mark.parametrize("kind", ["add_loss", TASK])
def test_mean_loss_is_the_mean_over_each_epoch(kind):
    model = models.BUILDERS[kind](models.head_class(kind)(loss_metrics=[metrics.MeanLoss()]))
    model.users.set_weights([np.zeros((4, 3))])
    model.compile(keras.optimizers.SGD(0.0))

    def spoil_the_second_epoch(epoch, logs):
        model.users.set_weights([toy.USER_TABLE * (epoch == 1)])

    data = toy.batches(toy.features())
    callback = keras.callbacks.LambdaCallback(on_epoch_begin=spoil_the_second_epoch)
    means = model.fit(data, epochs=3, callbacks=[callback], verbose=0).history["mean_loss"]
    second = np.concatenate([toy.row_losses("logq", rows, corrected=False) for rows in BATCHES])
    assert_allclose(means, [1.2323, second.mean(), 1.2323], atol=5e-5)
    logs = model.evaluate(data, return_dict=True, verbose=0)
    assert_allclose(logs["mean_loss"], 1.2323, atol=5e-5)


@pytest.mark.parametrize("kind", ["add_loss", TASK])
@pytest.mark.parametrize("eager", [False, True])
def test_two_heads_log_two_means(kind, eager):
    means = {1.0: metrics.MeanLoss(), 0.5: metrics.MeanLoss("cold_loss")}
    heads = [refined(kind, temperature=t, loss_metrics=[mean]) for t, mean in means.items()]
    model = models.BUILDERS[kind](*heads)
    model.compile(run_eagerly=eager)
    logs = model.evaluate(toy.batches(WEIGHTED), return_dict=True, verbose=0)
    assert_allclose(logs["mean_loss"], mean_loss(), rtol=1e-5)
    assert_allclose(logs["cold_loss"], mean_loss(temperature=0.5), rtol=1e-5)


def test_two_metrics_of_one_name_are_refused():
    with pytest.raises(ValueError, match="distinct names"):
        refined("layer", loss_metrics=[metrics.MeanLoss(), metrics.MeanLoss()])


@pytest.mark.parametrize("kind", ["add_loss", TASK])
def test_a_trainable_temperature_trains(kind):
    temperature = (keras.Variable if toy.IS_KERAS_3 else tf.Variable)(0.5)
    model = models.BUILDERS[kind](refined(kind, temperature=temperature))
    model.compile(keras.optimizers.SGD(0.01))
    model.fit(toy.batches(WEIGHTED, 9), verbose=0)
    slope = reference.slope(
        lambda t: toy.WEIGHTS @ toy.row_losses("refined", temperature=t), 0.5, 1.0
    )
    assert_allclose(temperature.numpy() - 0.5, -0.01 * slope, rtol=1e-4)


@pytest.mark.keras3
def test_a_temperature_that_keras_3_would_not_train_is_refused():
    with pytest.raises(ValueError, match=r"keras\.Variable"):
        RetrievalLoss(temperature=tf.Variable(0.5))


def streaming():
    return frequency.StreamingFrequency(num_buckets=64, half_life=1e12)


@pytest.mark.parametrize(
    "kind",
    ["add_loss", "functional", TASK, pytest.param("compute_loss", marks=pytest.mark.keras3)],
)
def test_only_fit_feeds_a_streaming_frequency(kind):
    counts = streaming()
    model = models.BUILDERS[kind](refined(kind, frequency=counts))
    model.compile(keras.optimizers.SGD(0.1))
    held_out = {name: column[:2] for name, column in WEIGHTED.items()}
    model.fit(toy.batches(WEIGHTED), validation_data=toy.batches(held_out), verbose=0)
    assert_allclose(counts(toy.BIG_IDS, training=False), np.bincount(toy.ITEMS) / 9, rtol=1e-6)


@pytest.mark.keras2
def test_compute_loss_of_keras_2_must_not_guess_training():
    model = models.ComputeLoss(refined("layer", frequency=streaming()))
    model.compile("sgd")
    with pytest.raises(ValueError, match="needs `training=True` or `training=False`"):
        model.fit(toy.batches(WEIGHTED), verbose=0)


@pytest.mark.keras3
def test_a_model_that_keras_3_does_not_tell_of_training_gets_the_fix():
    class Untold(models.AddLoss):
        def call(self, batch):
            return super().call(batch)

    model = Untold(refined("layer", frequency=streaming()))
    model.compile("sgd")
    with pytest.raises(ValueError, match="give the model's `call` a `training` argument"):
        model.fit(toy.batches(WEIGHTED), verbose=0)


def test_training_reaches_the_sampler_and_the_queue():
    counts = streaming()
    item = toy.id_input("item")
    ids, q = sampling.MixedNegatives(counts, 1, catalogue=np.arange(5))(item)
    model = keras.Model(item, sampling.CandidateQueue(8, 3)(models.towers()[1](ids), ids, q)[1])
    first = model(tf.constant([3, 3, 3, 4], tf.int64), training=True).numpy()
    for _ in range(2):
        held = model(tf.constant([0, 1], tf.int64), training=False).numpy()[3:]
        assert held.tolist() == first.tolist()
    assert_allclose(counts([3, 4], training=False), [0.75, 0.25], rtol=1e-6)


@pytest.mark.keras3
def test_a_bad_call_under_xla_counts_nothing():
    counts = streaming()
    counts([1, 2], training=True)
    temperature = keras.Variable(1.0)
    head = refined("layer", frequency=counts, temperature=temperature)
    temperature.assign(-1.0)
    step = tf.function(lambda x: head(x, x, candidate_ids=[1, 1], training=True), jit_compile=True)
    assert np.isnan(step(tf.zeros([2, 3])))
    assert_allclose(counts([1, 2], training=False), [0.5, 0.5], rtol=1e-6)


def test_a_frozen_layer_stops_counting():
    counts = streaming()
    counts([1, 2], training=True)
    head = refined("layer", frequency=counts)
    head.trainable = False
    head(tf.zeros([2, 3]), tf.zeros([2, 3]), candidate_ids=[1, 1], training=True)
    assert_allclose(counts([1, 2], training=False), [0.5, 0.5], rtol=1e-6)
