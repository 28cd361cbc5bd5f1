"""Every public class, rebuilt from its config by way of JSON."""

import json

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, metrics, sampling

pytestmark = pytest.mark.both_keras

KINDS = ["layer", pytest.param("task", marks=pytest.mark.keras2)]
QUERIES = tf.constant(toy.USER_TABLE[toy.USERS], tf.float32)
CANDIDATES = tf.constant(toy.ITEM_TABLE[toy.ITEMS], tf.float32)


def rebuilt(original):
    text = json.dumps(keras.utils.serialize_keras_object(original))
    copy = keras.utils.deserialize_keras_object(json.loads(text))
    assert type(copy) is type(original)
    assert copy.name == original.name
    return copy


@pytest.mark.parametrize("loss", toy.LOSSES)
@pytest.mark.parametrize("ids", [None, toy.BIG_IDS, toy.STRING_IDS], ids=["labels", "int", "str"])
def test_losses(loss, ids):
    counts = None if ids is None else toy.item_frequency(ids)
    copy = rebuilt(toy.LOSSES[loss](frequency=counts, reduction=None, name="mine"))
    y_true = np.eye(9) if ids is None else ids[toy.ITEMS]
    rows = copy(y_true, toy.scores(QUERIES, CANDIDATES))
    assert_allclose(rows, toy.row_losses(loss, corrected=ids is not None), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", toy.LOSSES)
def test_heads(kind, loss):
    head = models.head_class(kind)(
        toy.LOSSES[loss](reduction="sum_over_batch_size"),
        loss_metrics=[metrics.MeanLoss("mine")],
        temperature=0.5,
        remove_accidental_hits=True,
        frequency=toy.item_frequency(),
    )
    copy = rebuilt(head)
    value = copy(QUERIES, CANDIDATES, candidate_ids=toy.BIG_IDS[toy.ITEMS])
    expected = toy.row_losses(loss, temperature=0.5).mean()
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose({m.name: m.result() for m in copy.metrics}["mine"], expected, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_other_settings_of_heads(kind):
    settings = {
        "num_hard_negatives": 2,
        "in_batch_negatives": False,
        "merge_duplicates": True,
        "cross_replica": True,
        "trainable": False,
    }
    if kind == "task":
        settings["match_metrics_by"] = "score"
    loss = keras.losses.CategoricalHinge()
    copy = rebuilt(models.head_class(kind)(loss, dtype="float64", **settings))
    assert settings.items() <= copy.get_config().items()
    assert copy.get_config()["loss"]["class_name"] == "CategoricalHinge"
    assert copy.dtype == "float64"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trainable", [True, False])
def test_a_variable_temperature(kind, trainable):
    temperature = keras.layers.Layer().add_weight(
        name="temperature",
        shape=(),
        initializer=keras.initializers.Constant(0.25),
        trainable=trainable,
        constraint=keras.constraints.NonNeg(),
    )
    (copy,) = rebuilt(models.head_class(kind)(temperature=temperature)).weights
    assert (copy.numpy(), copy.trainable) == (0.25, trainable)
    assert isinstance(copy.constraint, keras.constraints.NonNeg)


@pytest.mark.keras2
def test_a_task_keeps_batch_metrics_and_leaves_the_corpus_out():
    import tensorflow_recommenders as tfrs

    task = models.head_class("task")(
        metrics=tfrs.metrics.FactorizedTopK(toy.batches(CANDIDATES)),
        batch_metrics=[keras.metrics.CategoricalAccuracy("accuracy")],
    )
    assert [metric.name for metric in rebuilt(task).metrics] == ["accuracy"]


@pytest.mark.parametrize("ids", [toy.BIG_IDS, toy.STRING_IDS], ids=["int", "str"])
def test_frequencies(ids):
    assert_allclose(rebuilt(toy.item_frequency(ids))(ids), toy.Q, rtol=1e-6)
    streaming = frequency.StreamingFrequency(num_buckets=64, num_hashes=3, half_life=2)
    streaming(ids[[0, 0, 0, 1]], training=True)
    copy = rebuilt(streaming)
    copy(ids[[1, 1]], training=True)
    assert_allclose(copy(ids[:2], training=False), [1.5 / 4, 2.5 / 4], rtol=1e-6)


def test_the_sampler():
    counts = toy.item_frequency()
    sampler = sampling.MixedNegatives(counts, 20, 3, mode="uniform", catalogue=[7, 8, 9, 10])
    ids, q = rebuilt(sampler)(toy.BIG_IDS)
    assert ids.numpy().tolist() == sampler(toy.BIG_IDS)[0].numpy().tolist()
    assert_allclose(q, [0.25] * 25)


def test_the_queue_comes_back_empty():
    settings = {"size": 4, "embedding_dim": 3, "max_id_bytes": 9, "cross_replica": True}
    queue = sampling.CandidateQueue(warmup_steps=2, **settings)
    queue(CANDIDATES[:1], [1], [0.5], training=True)
    copy = rebuilt(queue)
    assert settings.items() <= copy.get_config().items()
    assert [len(copy(CANDIDATES[:1], [1], [0.5], training=True)[1]) for _ in range(3)] == [1, 1, 3]


@pytest.mark.parametrize("metric", [metrics.MeanLoss, metrics.RobustnessRadius])
def test_metrics(metric):
    copy = rebuilt(metric("mine", "float64"))
    copy.update_state(np.array([0.1, 0.4]), np.array([2.0, 1.0]))
    assert_allclose(copy.result(), 0.2, rtol=1e-15)


def test_saved_names_do_not_depend_on_the_layout():
    assert keras.utils.get_registered_name(losses.LogQSoftmax) == "tfrs_logq>LogQSoftmax"
