"""Dtype policies, XLA and several steps per execution."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, metrics, sampling

pytestmark = pytest.mark.both_keras

TASK = pytest.param("task", marks=pytest.mark.keras2)
MIXED = ["mixed_float16", "mixed_bfloat16"]
WEIGHTED = {**toy.features(), "weight": toy.WEIGHTS}


def weighted_loss(rows, tables):
    return toy.WEIGHTS[rows] @ toy.row_losses("refined", rows, tables)


def refined_model(kind, **kwargs):
    if kind == "compile":
        return models.scoring(), {"loss": losses.RefinedSoftmax(frequency=toy.item_frequency())}
    head = models.head_class(kind)(losses.RefinedSoftmax(), frequency=toy.item_frequency())
    return models.BUILDERS[kind](head, **kwargs), {}


def data_for(kind):
    if kind != "compile":
        return toy.batches(WEIGHTED)
    return toy.batches(({"user": toy.USERS, "item": toy.ITEMS}, WEIGHTED["id"], toy.WEIGHTS))


@pytest.mark.parametrize("kind", ["layer", TASK])
@pytest.mark.parametrize("policy", MIXED)
def test_three_rows_with_hit_removal(kind, policy):
    with toy.policy(policy):
        head = models.head_class(kind)(remove_accidental_hits=True)
        zeros = tf.zeros([3, 8], policy.removeprefix("mixed_"))
        value = head(zeros, zeros, candidate_ids=[1, 2, 3])
    assert value.dtype == tf.float32
    assert_allclose(value, 3.2958, atol=5e-5)


@pytest.mark.parametrize("kind", ["layer", TASK, "loss"])
@pytest.mark.parametrize("loss", toy.LOSSES)
@pytest.mark.parametrize("policy", [*MIXED, "float64"])
def test_sums_keep_their_precision(kind, loss, policy):
    mean = None
    with toy.policy(policy):
        users, items = models.towers()
        embeddings, ids = (users(toy.USERS), items(toy.ITEMS)), toy.BIG_IDS[toy.ITEMS]
        if kind == "loss":
            scores = toy.USER_TABLE[toy.USERS] @ toy.ITEM_TABLE[toy.ITEMS].T
            scores = tf.constant(scores, embeddings[0].dtype)
            value = toy.LOSSES[loss](frequency=toy.item_frequency())(ids, scores)
        else:
            mean = metrics.MeanLoss()
            value = models.head_class(kind)(
                toy.LOSSES[loss](),
                frequency=toy.item_frequency(),
                remove_accidental_hits=True,
                loss_metrics=[mean],
            )(*embeddings, candidate_ids=ids)
    dtype, rtol = (tf.float64, 1e-12) if policy == "float64" else (tf.float32, 1e-5)
    assert value.dtype == dtype
    assert_allclose(value, toy.row_losses(loss).sum(), rtol=rtol)
    if mean is not None:
        assert_allclose(mean.result(), toy.row_losses(loss).mean(), rtol=rtol)


@pytest.mark.parametrize("kind", ["layer", TASK])
@pytest.mark.parametrize("policy", MIXED)
def test_a_tiny_q_survives_autocasting(kind, policy):
    with toy.policy(policy):
        counts = frequency.ItemFrequency.from_counts([0, 1, 2], [100, 1, 10**9 - 101])
        q = counts([0, 1])
        assert_allclose(q, [1e-7, 1e-9], rtol=1e-6)
        sampled = sampling.MixedNegatives(counts, 1, catalogue=[2])([0, 1])[1]
        assert_allclose(sampled[:2], [0.5e-7, 0.5e-9], rtol=1e-6)

        zeros = tf.zeros([1, 3], policy.removeprefix("mixed_"))
        queue = sampling.CandidateQueue(2, 3)
        queue(zeros, [1], q[1:], training=True)
        candidates, _, q = queue(zeros, [0], q[:1], training=False)
        value = models.head_class(kind)()(zeros, candidates, candidate_sampling_probability=q)
    assert_allclose(value, np.log(101), rtol=1e-5)


@pytest.mark.parametrize("policy", MIXED)
def test_a_temperature_of_a_mixed_model_is_read_in_float32(policy):
    with toy.policy(policy):
        start = keras.initializers.Constant(0.07)
        temperature = keras.layers.Layer().add_weight(name="t", shape=(), initializer=start)
        model = models.AddLoss(models.head_class("layer")(temperature=temperature))
        model(tf.nest.map_structure(tf.constant, toy.features()))
    expected = toy.row_losses("logq", corrected=False, temperature=0.07).sum()
    assert_allclose(model.losses[0], expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype("float64"), tf.float64])
def test_every_spelling_of_float64(dtype):
    layer = frequency.ItemFrequency.from_counts([1, 2], [1, 2], dtype=dtype)
    assert_allclose(layer([1]), [1 / 3], rtol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "policy", "atol"),
    [
        ("compile", "mixed_float16", 2e-3),
        ("add_loss", "mixed_float16", 2e-3),
        pytest.param("task", "mixed_float16", 2e-3, marks=pytest.mark.keras2),
        ("add_loss", "mixed_bfloat16", 1e-2),
        ("compute_loss", "float64", 1e-7),
    ],
)
def test_fit_under_a_policy(kind, policy, atol):
    with toy.policy(policy):
        model, arguments = refined_model(kind, **({"loss_scaling": True} if kind == "task" else {}))
        optimizer = keras.optimizers.SGD(0.125)
        if policy == "mixed_float16":
            # The default scale overflows at first, and those steps would be skipped.
            optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=256.0)
        model.compile(optimizer, **arguments)
        model.fit(data_for(kind), verbose=0)
    assert_allclose(toy.tables(model), toy.descend(weighted_loss, 0.125), atol=atol)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("compile", {"jit_compile": True}),
        pytest.param("add_loss", {"jit_compile": True}, marks=pytest.mark.keras3),
        pytest.param("task", {"jit_compile": True}, marks=pytest.mark.keras2),
        ("add_loss", {"steps_per_execution": 2}),
    ],
    ids=str,
)
def test_fit_with_a_last_batch_of_one_row(kind, options):
    model, arguments = refined_model(kind)
    model.compile(keras.optimizers.SGD(0.1), **arguments, **options)
    model.fit(data_for(kind), verbose=0)
    assert_allclose(toy.tables(model), toy.descend(weighted_loss, 0.1), atol=1e-5)


@pytest.mark.parametrize("kind", ["compile", "add_loss", TASK])
def test_string_ids_under_xla_are_explained(kind):
    ids, counts = toy.STRING_IDS[toy.ITEMS], toy.item_frequency(toy.STRING_IDS)
    if kind == "compile":
        model, loss = models.scoring(), losses.LogQSoftmax(frequency=counts)
        data = ({"user": toy.USERS, "item": toy.ITEMS}, ids)
    else:
        model, loss = models.BUILDERS[kind](models.head_class(kind)(frequency=counts)), None
        data = {**toy.features(), "id": ids}
    model.compile("sgd", loss, jit_compile=True)
    with pytest.raises(ValueError, match="holds strings, which `jit_compile=True` cannot compile"):
        model.fit(toy.batches(data), verbose=0)
