"""Sizes that are known at trace time, at compile time or only from the data, against stock TFRS."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tfrs_logq
from tests.problems import make_loss, problem

NAMES = ("query_embeddings", "candidate_embeddings", "candidate_ids", "sample_weight")
SETTINGS = {"temperature": 0.8, "remove_accidental_hits": True}


def picked(arguments):
    kept = arguments["candidate_ids"] % 3 != 0
    picked = {name: tf.boolean_mask(x, kept[: x.shape[0]]) for name, x in arguments.items()}
    if "score_mask" in picked:
        picked["score_mask"] = tf.boolean_mask(picked["score_mask"], kept, axis=1)
    return picked


def with_gradients(task, arguments, prepare=dict):
    embeddings = [arguments[name] for name in NAMES[:2]]
    with tf.GradientTape() as tape:
        tape.watch(embeddings)
        loss = task(**prepare(arguments))
    return loss, *map(tf.convert_to_tensor, tape.gradient(loss, embeddings))


def assert_equals_stock(results, arguments, prepare=dict):
    import tensorflow_recommenders as tfrs

    expected = with_gradients(tfrs.tasks.Retrieval(**SETTINGS), arguments, prepare)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    unknown=st.sets(st.sampled_from(NAMES)),
    merge=st.sampled_from([True, False, "auto"]),
    jit_compile=st.booleans(),
    rows=st.sampled_from([1, 9, 300]),
)
@example(unknown={NAMES[0]}, merge=True, jit_compile=False, rows=300)
@example(unknown={NAMES[1]}, merge=True, jit_compile=False, rows=300)
def test_any_mix_of_static_and_dynamic_sizes(unknown, merge, jit_compile, rows):
    arguments = problem(("q", "merge"), rows=rows).arguments(np.float32)
    specs = {
        name: tf.TensorSpec([None, *x.shape[1:]] if name in unknown else x.shape, x.dtype)
        for name, x in arguments.items()
    }
    task = tfrs_logq.tasks.Retrieval(merge_duplicates=merge, **SETTINGS)
    step = tf.function(lambda a: with_gradients(task, a), [specs], jit_compile=jit_compile)
    assert_equals_stock(step(arguments), arguments)


@pytest.mark.parametrize(
    ("rows", "jit_compile", "extra"), [(9, False, ()), (9, True, ("extra",)), (450, True, ())]
)
def test_sizes_that_depend_on_the_data(rows, jit_compile, extra):
    arguments = problem(("q", "merge", *extra), rows=rows).arguments(np.float32)

    task = tfrs_logq.tasks.Retrieval(**SETTINGS)
    step = tf.function(lambda a: with_gradients(task, a, picked), jit_compile=jit_compile)
    assert_equals_stock(step(arguments), arguments, picked)


def test_merging_with_sizes_that_depend_on_the_data(compiled_tiles):
    test_sizes_that_depend_on_the_data(9, True, ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "rows"),
    [
        (("sampled_only", "hard", "exclude", "mask"), 11),
        (("padding", "exclude", "groups", "extra", "negatives"), 11),
        (("groups", "heads"), 200),
    ],
)
def test_our_own_options_with_sizes_that_depend_on_the_data(features, rows):
    batch = problem(("q", "hits", *features), rows=rows)
    arguments = batch.arguments(np.float32)
    task = tfrs_logq.tasks.Retrieval(make_loss("bilateral"), **batch.settings())
    step = tf.function(lambda a: with_gradients(task, a, picked), jit_compile=True)
    for ours, eager in zip(step(arguments), with_gradients(task, arguments, picked), strict=True):
        np.testing.assert_allclose(ours, eager, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [2, 300])
def test_a_tf1_graph(rows):
    arguments = problem(("q", "merge"), rows=rows).arguments(np.float32)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        slots = {
            name: tf.compat.v1.placeholder(x.dtype, [None, *x.shape[1:]])
            for name, x in arguments.items()
        }
        loss = tfrs_logq.tasks.Retrieval(**SETTINGS)(**slots)
        gradients = tf.gradients(loss, [slots[name] for name in NAMES[:2]])
        results = session.run(
            [loss, *gradients], {slots[k]: x.numpy() for k, x in arguments.items()}
        )
        plain = session.run(tfrs_logq.tasks.Retrieval()(tf.zeros([2, 3]), tf.zeros([2, 3])))
    assert plain == pytest.approx(1.3863, abs=1e-4)
    assert_equals_stock(results, arguments)


def test_a_tf1_session_that_runs_the_loss_updates_the_metrics():
    import tensorflow_recommenders as tfrs

    def accuracy(kind):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            corpus = tf.data.Dataset.from_tensors(tf.eye(3))
            metrics = tfrs.metrics.FactorizedTopK(corpus, ks=[1])
            by_batch = tf.keras.metrics.CategoricalAccuracy()
            task = kind(metrics=metrics, batch_metrics=[by_batch])
            loss = task(tf.constant([[1.0, 0, 0], [0, 0, 1]]), tf.eye(2, 3))
            session.run(tf.compat.v1.global_variables_initializer())
            session.run([v.initializer for m in (*metrics.metrics, by_batch) for v in m.variables])
            session.run(loss)
            return session.run([*metrics.result(), by_batch.result()])

    assert accuracy(tfrs_logq.tasks.Retrieval) == accuracy(tfrs.tasks.Retrieval) == [0.5, 0.5]
