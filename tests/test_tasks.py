"""The task against stock TFRS, called live."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrs_logq
from tests.problems import assert_matches_reference, problem
from tests.reference import LOSSES

STOCK_FEATURES = ("q", "hits", "extra", "heads", "mask", "hard")
ITEMS, IDS = np.eye(4, dtype=np.float32), np.array([40, 30, 20, 10])


@pytest.fixture(scope="module")
def tfrs():
    import tensorflow_recommenders

    return tensorflow_recommenders


def outcome(task_class, batch, **settings):
    """The loss, the gradients and the metrics after one call."""
    task = task_class(
        temperature=0.8,
        num_hard_negatives=batch.options.get("num_hard"),
        remove_accidental_hits=batch.options["remove_hits"],
        **settings,
    )
    if "mask" in batch.options:
        # Stock has no answer for a masked positive.
        np.fill_diagonal(batch.options["mask"], True)
    arguments = batch.arguments(np.float32)
    embeddings = [arguments["query_embeddings"], arguments["candidate_embeddings"]]
    with tf.GradientTape() as tape:
        tape.watch(embeddings)
        loss = task(**arguments)
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, embeddings))
    return [loss, *gradients, *(metric.result() for metric in task.metrics)]


def assert_same(tfrs, batch, make_settings=dict):
    theirs = outcome(tfrs.tasks.Retrieval, batch, **make_settings())
    ours = outcome(tfrs_logq.tasks.Retrieval, batch, **make_settings())
    for mine, stock in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, stock, rtol=1e-4, atol=1e-4)


def test_stocks_arguments_come_first_in_its_order(tfrs):
    assert issubclass(tfrs_logq.tasks.Retrieval, tfrs.tasks.Retrieval)
    for method in ("__init__", "call"):
        ours, theirs = (
            [(p.name, p.default) for p in inspect.signature(getattr(c, method)).parameters.values()]
            for c in (tfrs_logq.tasks.Retrieval, tfrs.tasks.Retrieval)
        )
        assert ours[: len(theirs)] == theirs


@settings(max_examples=15)
@given(
    features=st.sets(st.sampled_from(STOCK_FEATURES)),
    rows=st.integers(1, 30),
    seed=st.integers(0, 2**16),
)
def test_any_combination_equals_stock(tfrs, features, rows, seed):
    assert_same(tfrs, problem(features, seed, rows))


@pytest.mark.parametrize("features", [(), ("q", "hits", "extra"), STOCK_FEATURES], ids="+".join)
def test_other_losses_and_batch_metrics_equal_stock(tfrs, features):
    def make_settings():
        return {
            "loss": tf.keras.losses.CategoricalHinge(),
            "batch_metrics": [tf.keras.metrics.TopKCategoricalAccuracy(2)],
            "loss_metrics": [tf.keras.metrics.Mean()],
        }

    assert_same(tfrs, problem(features), make_settings)


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("features", [("q",), ("heads",)], ids="+".join)
def test_corpus_metrics_equal_stock(tfrs, with_ids, features):
    batch = problem(features)
    corpus = batch.inputs["candidates"].astype(np.float32)
    corpus = (batch.options["ids"], corpus) if with_ids else corpus
    if not with_ids:
        batch.options["ids"] = None
    dataset = tf.data.Dataset.from_tensor_slices(corpus).batch(4)
    assert_same(tfrs, batch, lambda: {"metrics": tfrs.metrics.FactorizedTopK(dataset, ks=(2, 5))})


@pytest.mark.parametrize("loss", LOSSES)
def test_our_own_options_reach_the_kernel(loss):
    batch = problem(("q", "merge", "sampled_only", "groups", "negatives"))
    assert_matches_reference(batch, loss, entry=tfrs_logq.tasks.Retrieval)


def test_the_dense_matrix_has_our_own_options_too():
    batch = problem(("q", "hits", "sampled_only", "negatives"))
    entropy = tf.keras.losses.CategoricalCrossentropy(from_logits=True, reduction="none")
    task = tfrs_logq.tasks.Retrieval(entropy, temperature=0.8, **batch.settings())
    np.testing.assert_allclose(task(**batch.arguments()), batch.expected("logq"))


def top_1(tfrs, corpus):
    if corpus in ("dataset", "dataset with ids"):
        rows = ITEMS if corpus == "dataset" else (IDS, ITEMS)
        source = tf.data.Dataset.from_tensor_slices(rows).batch(2)
    else:
        ids = None if corpus == "index" else tf.constant(IDS)
        source = tfrs.layers.factorized_top_k.BruteForce().index(tf.constant(ITEMS), ids)
    return tfrs.metrics.FactorizedTopK(source, ks=(1,))


@pytest.mark.parametrize("corpus", ["dataset", "dataset with ids", "index", "index with ids"])
def test_ids_for_the_loss_do_not_break_corpus_metrics(tfrs, corpus):
    metric = top_1(tfrs, corpus)
    # An extra candidate too, whose id stock would pass on to the metric.
    tfrs_logq.tasks.Retrieval(metrics=metric)(ITEMS[:3], ITEMS, candidate_ids=IDS)
    assert metric.result() == [1.0]


@pytest.mark.parametrize(("mode", "accuracy"), [("auto", 0), ("id", 0), ("score", 1)])
def test_match_metrics_by(tfrs, mode, accuracy):
    metric = top_1(tfrs, "dataset with ids")
    task = tfrs_logq.tasks.Retrieval(metrics=metric, match_metrics_by=mode)
    task(ITEMS, ITEMS, candidate_ids=IDS[::-1])
    assert metric.result() == [accuracy]


@pytest.mark.parametrize("corpus_on", [False, True])
@pytest.mark.parametrize("batch_on", [False, True])
def test_compute_flags(tfrs, corpus_on, batch_on):
    corpus, batch = top_1(tfrs, "index"), tf.keras.metrics.CategoricalAccuracy()
    task = tfrs_logq.tasks.Retrieval(metrics=corpus, batch_metrics=[batch])
    task(ITEMS, ITEMS, compute_metrics=corpus_on, compute_batch_metrics=batch_on)
    assert (corpus.result(), batch.result()) == ([corpus_on], batch_on)


def test_factorized_metrics_can_be_replaced(tfrs):
    task, metric = tfrs_logq.tasks.Retrieval(metrics=top_1(tfrs, "dataset")), top_1(tfrs, "index")
    task.factorized_metrics = metric
    task(ITEMS, ITEMS)
    assert list(task.factorized_metrics) == [metric]
    assert [float(tracked.result()) for tracked in task.metrics] == [1.0]
    task.factorized_metrics = None
    assert not task.factorized_metrics and not task.metrics


def test_a_config_leaves_out_corpus_metrics(tfrs):
    task = tfrs_logq.tasks.Retrieval(metrics=top_1(tfrs, "dataset"), temperature=0.5)
    copy = tfrs_logq.tasks.Retrieval.from_config(task.get_config())
    assert not copy.factorized_metrics
    np.testing.assert_allclose(copy(ITEMS, ITEMS), 4 * np.log(1 + 3 * np.exp(-2)), rtol=1e-6)


def test_ids_of_the_positives_alone_serve_the_metrics(tfrs):
    metric = top_1(tfrs, "index with ids")
    tfrs_logq.tasks.Retrieval(metrics=metric)(ITEMS[:3], ITEMS, candidate_ids=IDS[:3])
    assert metric.result() == [1.0]


def test_a_single_weight_equals_stock(tfrs):
    ours, theirs = (
        task(ITEMS, ITEMS, sample_weight=tf.constant([3.0]))
        for task in (tfrs_logq.tasks.Retrieval(), tfrs.tasks.Retrieval())
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_metrics_are_listed_as_in_stock(tfrs):
    def names(task_class):
        task = task_class(
            metrics=top_1(tfrs, "index"),
            batch_metrics=[tf.keras.metrics.CategoricalAccuracy()],
            loss_metrics=[tf.keras.metrics.Mean()],
        )
        return [metric.name for metric in task.metrics]

    assert names(tfrs_logq.tasks.Retrieval) == names(tfrs.tasks.Retrieval)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("_temperature", 0.1),
        ("_num_hard_negatives", 1),
        ("_remove_accidental_hits", True),
        ("_loss", tf.keras.losses.CategoricalHinge()),
    ],
)
def test_stocks_attributes_can_be_read_and_set(tfrs, name, value):
    results = []
    for task in (tfrs_logq.tasks.Retrieval(temperature=2.0), tfrs.tasks.Retrieval(temperature=2.0)):
        setattr(task, name, value)
        assert getattr(task, name) is value
        results.append(task(ITEMS, ITEMS, candidate_ids=np.array([1, 1, 2, 3])))
    np.testing.assert_allclose(*results, rtol=1e-3)


def test_what_stock_saved_opens(tfrs, tmp_path):
    stock = tfrs.tasks.Retrieval(temperature=tf.Variable(0.5), name="saved")
    path = tf.train.Checkpoint(task=stock).save(tmp_path / "stock")
    task = tfrs_logq.tasks.Retrieval(temperature=tf.Variable(1.0))
    tf.train.Checkpoint(task=task).restore(path).assert_consumed()
    np.testing.assert_allclose(task(ITEMS, ITEMS), stock(ITEMS, ITEMS), rtol=1e-6)
    assert len(task.trainable_weights) == 1
    config = {"name": "saved", "trainable": True, "dtype": "float32"}
    assert tfrs_logq.tasks.Retrieval.from_config(config).name == "saved"


def test_batch_metrics_under_a_mask_of_whole_rows_equal_stock(tfrs):
    results = []
    for kind in (tfrs_logq.tasks.Retrieval, tfrs.tasks.Retrieval):
        metric = tf.keras.metrics.TopKCategoricalAccuracy(1)
        kind(batch_metrics=[metric])(ITEMS, ITEMS, score_mask=np.c_[[True, False, False, True]])
        results.append(float(metric.result()))
    assert results[0] == results[1]
