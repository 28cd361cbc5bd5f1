"""`candidate_mask` and `exclude_ids`, in metrics, state and the dense path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrs_logq
from tests import reference
from tests.frameworks import QUICKEST, combinations, compiled, keras, on_tensorflow, result, tf
from tests.problems import Problem, make_loss, problem, value_and_gradients
from tfrs_logq import frequency, losses, metrics
from tfrs_logq.layers import RetrievalLoss

QUERIES = np.float32([[1, 0], [1, 0], [0, 1]])
CANDIDATES = np.float32([[1, 0], [0.5, 0.5], [0, 1], [-1, 0]])
IDS, Q = [10, 20, 30, 40], [0.4, 0.3, 0.2, 0.1]


def refined():
    return RetrievalLoss(losses.RefinedSoftmax(reduction="none"), temperature=0.5)


@pytest.mark.parametrize("mask", [[1, 0, 1, 1], [True, False, True, True], [1.0, 0, 1, 1]])
def test_the_worked_value_with_padding(mask):
    candidates = np.where(np.c_[mask], CANDIDATES, np.nan)
    value = refined()(
        QUERIES, candidates, None, [0.4, 0, 0.2, 0.1], [10, 10, 30, 40], candidate_mask=mask
    )
    assert_allclose(value, [0.35762, 0, 0.61294], atol=1e-5)


def test_a_mask_of_other_numbers_is_refused():
    with pytest.raises(ValueError, match="`candidate_mask` must hold booleans, or only 0 and 1"):
        refined()(QUERIES, CANDIDATES, candidate_ids=IDS, candidate_mask=IDS)


def padded(lists):
    return np.array([row + [0] * (2 - len(row)) for row in lists])


TENSORFLOWS_FORMS = [
    lambda lists: lists,
    lambda lists: tf.ragged.constant(lists),
    lambda lists: tf.ragged.constant(lists).to_sparse(),
    lambda lists: tf.ragged.constant(lists).to_tensor(),
]


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        (padded, int),
        *(on_tensorflow(form, kind) for form in TENSORFLOWS_FORMS for kind in (int, str)),
    ],
)
def test_the_worked_value_with_histories(form, kind):
    lists = form([[kind(item) for item in row] for row in ([10, 20], [10, 99], [])])
    value = refined()(QUERIES, CANDIDATES, None, Q, list(map(kind, IDS)), exclude_ids=lists)
    assert_allclose(value, [0.25201, 0.57610, 0.67938], atol=1e-5)


@pytest.mark.parametrize("lists", [[[], [], []], np.zeros((3, 0), int)])
@pytest.mark.parametrize("ids", [IDS, on_tensorflow(list("abcd"))])
def test_empty_histories_change_nothing(lists, ids):
    value = refined()(QUERIES, CANDIDATES, None, Q, ids, exclude_ids=lists)
    assert_allclose(value, [0.52790, 1.39731, 0.67938], atol=1e-5)


@pytest.mark.backends("tensorflow")
def test_ragged_histories_under_xla_are_explained():
    step = tf.function(
        lambda x: refined()(QUERIES, CANDIDATES, None, Q, IDS, exclude_ids=x), jit_compile=True
    )
    with pytest.raises(ValueError, match="`exclude_ids` is ragged"):
        step(tf.ragged.constant([[1], [], [2, 3]]))


def test_an_excluded_score_may_dwarf_the_rest():
    layer = RetrievalLoss(losses.NoPositiveSoftmax())
    value = result(
        lambda *embeddings: layer(*embeddings, candidate_ids=[1, 2, 3], exclude_ids=[[2]]),
        *([[1.0]], [[0.0], [200.0], [1.0]]),
    )
    assert_allclose(value, 1 - np.log(2), rtol=1e-6)


def cut(batch):
    """The same problem with its padding cut out."""
    given = {**batch.inputs, **batch.options}
    real = given.pop("real")
    given = {
        k: np.array(v) if isinstance(v, list) else v
        for k, v in reference.without_padding(real, **given).items()
    }
    inputs = {name: given.pop(name) for name in batch.inputs}
    return Problem(inputs, given, batch.weights[real[: len(batch.weights)]])


DENSE_FEATURES = ("q", "hits", "extra", "padding", "exclude", "negatives", "mask")


@pytest.mark.parametrize(
    "mode",
    [
        "eager",
        pytest.param("static_xla", marks=[pytest.mark.keras3, pytest.mark.backends("tensorflow")]),
    ],
)
@combinations(reduction=["none", "sum_over_batch_size"], dense=[True, False])
def test_both_paths_match_the_reference(mode, reduction, dense):
    batch = problem((*DENSE_FEATURES, "hard"))
    entropy = keras.losses.CategoricalCrossentropy(from_logits=True, reduction=reduction)
    loss = entropy if dense else make_loss("logq", reduction=reduction)
    value, gradients = value_and_gradients(batch, loss, mode=mode, dtype=np.float32)
    divisor = 1 if reduction == "none" else batch.options["real"][:11].sum()
    expected = batch.expected("logq") / divisor
    assert_allclose(value, expected if value.ndim else expected.sum(), atol=1e-5)
    point, direction = batch.inputs["candidates"], np.random.default_rng(0).normal(size=(18, 5))
    slope = reference.slope(lambda x: batch.expected("logq", candidates=x).sum(), point, direction)
    assert_allclose(np.sum(gradients["candidates"] * direction), slope / divisor, rtol=1e-4)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.backends("tensorflow")
def test_no_metric_sees_padding(jit_compile):
    import tensorflow_recommenders as tfrs

    batch, results = problem(DENSE_FEATURES), []
    index = tfrs.layers.factorized_top_k.BruteForce()
    index.index(np.float32(batch.inputs["candidates"]), tf.constant(batch.options["ids"]))
    for given in (batch, cut(batch)):
        task = tfrs_logq.tasks.Retrieval(
            losses.LogQSoftmax(reduction="none"),
            metrics=tfrs.metrics.FactorizedTopK(index, ks=(5,)),
            batch_metrics=[
                keras.metrics.CategoricalAccuracy(),
                keras.metrics.BinaryAccuracy(),
            ],
            loss_metrics=[metrics.MeanLoss(), metrics.RobustnessRadius(), keras.metrics.Mean()],
            **given.settings(),
        )
        call = tf.function(task, jit_compile=True) if jit_compile and given is batch else task
        call(**given.arguments(np.float32))
        results.append([float(metric.result()) for metric in task.metrics])
    assert_allclose(*results, rtol=1e-5)
    assert min(results[0]) > 0


@pytest.mark.backends("jax", "torch")
def test_no_metric_of_keras_sees_padding():
    batch, results = problem(DENSE_FEATURES), []
    for given in (batch, cut(batch)):
        measures = [metrics.MeanLoss(), metrics.RobustnessRadius(), keras.metrics.Mean()]
        loss = losses.LogQSoftmax(reduction="none")
        layer = RetrievalLoss(loss, loss_metrics=measures, **given.settings())
        compiled(lambda x, layer=layer: layer(**x), "xla", *measures)(given.arguments(np.float32))
        results.append([float(metric.result()) for metric in measures])
    assert_allclose(*results, rtol=1e-5)
    assert min(results[0]) > 0


def test_a_streaming_table_counts_no_padding():
    counts = frequency.StreamingFrequency(num_buckets=64, half_life=1e12)
    layer = RetrievalLoss(frequency=counts)
    given = {"candidate_ids": [1, 9, 2, 9], "candidate_mask": [1, 0, 1, 0], "training": True}
    compiled(lambda: layer(QUERIES, CANDIDATES, **given), QUICKEST, counts)()
    assert_allclose(counts([1, 2], training=False), [0.5, 0.5], rtol=1e-6)


@pytest.mark.backends("tensorflow")
def test_padding_and_histories_across_replicas(strategy):
    batch = problem(("q", "hits", "groups", "padding", "exclude"), rows=10)
    layer = RetrievalLoss(
        make_loss("bilateral", reduction="sum_over_batch_size"),
        temperature=0.8,
        cross_replica=True,
        **batch.settings(),
    )
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: {
            name: tf.split(value, 2)[context.replica_id_in_sync_group]
            for name, value in batch.arguments().items()
        }
    )
    values = tf.function(lambda: strategy.run(lambda shard: layer(**shard), (shards,)))()
    expected = batch.expected("bilateral").sum() / batch.options["real"].sum()
    assert_allclose(strategy.reduce("SUM", values, None), expected)
