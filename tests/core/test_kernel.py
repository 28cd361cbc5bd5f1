"""The kernel's values and gradients against the reference."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import problems, reference
from tests.problems import assert_matches_reference, make_loss, problem
from tests.reference import ALL_LOSSES as LOSSES
from tfrs_logq.layers import RetrievalLoss

EVERYTHING = (
    "q",
    "hits",
    "extra",
    "heads",
    "mask",
    "hard",
    "groups",
    "negatives",
    "padding",
    "exclude",
)
MERGED = [
    ("merge", "hits", "q", "extra"),
    ("merge", "heads", "negatives"),
    ("merge", "groups", "q"),
    ("merge", "sampled_only", "groups", "q"),
    ("merge", "exclude", "padding", "q"),
]
EACH_OPTION = [(), *((feature, "q") for feature in problems.FEATURES), *MERGED, EVERYTHING]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("features", EACH_OPTION, ids="+".join)
def test_each_option_on_a_small_batch(loss, features):
    assert_matches_reference(problem(features), loss)


@pytest.mark.parametrize("loss", ["logq", "bilateral"])
@pytest.mark.parametrize("features", EACH_OPTION, ids="+".join)
def test_each_option_in_tiles_and_chunks(loss, features, small_tiles):
    assert_matches_reference(problem(features), loss)


@pytest.mark.parametrize(
    "features", [("merge", "q"), MERGED[0], MERGED[-1], EVERYTHING], ids="+".join
)
def test_in_compiled_tiles(features, compiled_tiles):
    assert_matches_reference(problem(features), "logq")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("features", [("q", "merge"), EVERYTHING], ids="+".join)
def test_any_upstream_gradient(loss, features, small_tiles):
    assert_matches_reference(problem(features), loss, by_row=True)


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.parametrize(
    ("loss", "features", "by_row"),
    [
        ("logq", ("q", "merge", "padding"), False),
        ("no_positive", ("q", "hits", "sampled_only"), True),
        ("weighted", ("q", "extra", "exclude"), False),
        ("focal", ("q",), False),
        ("bilateral", EVERYTHING, False),
    ],
)
def test_compiled_with_unknown_sizes(loss, features, by_row, mode, compiled_tiles):
    assert_matches_reference(problem(features), loss, by_row=by_row, mode=mode)


@pytest.mark.parametrize("features", [("q", "exclude"), ("q", "hard")], ids="+".join)
def test_chunks_under_xla(features, small_tiles):
    assert_matches_reference(problem(features), "logq", mode="xla")


@pytest.mark.parametrize(("rows", "mode"), [(2, "static_xla"), (2, "xla"), (1100, "xla")])
def test_xla_walks_every_tile(rows, mode):
    # First without XLA, whose trace must not be reused.
    assert_matches_reference(problem(("q",), rows=2), "logq")
    assert_matches_reference(problem(("q",), rows=rows), "logq", mode=mode)


@settings(max_examples=60)
@given(
    loss=st.sampled_from(LOSSES),
    features=st.sets(st.sampled_from(problems.FEATURES)),
    rows=st.integers(1, 40),
    seed=st.integers(0, 2**16),
)
def test_random_batches(loss, features, rows, seed):
    assert_matches_reference(problem(features, seed, rows), loss)


@pytest.mark.parametrize("loss", ["logq", "weighted"])
def test_float32_over_several_default_tiles(loss):
    batch = problem(("q", "hits", "extra"), rows=400)
    assert_matches_reference(batch, loss, dtype=np.float32, tolerance=2e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("scale", "temperature"), [(100.0, 1.0), (1.0, 1e-3)])
def test_extreme_scores(loss, scale, temperature):
    batch = problem(("q", "hits"))
    batch.inputs = {name: value * scale for name, value in batch.inputs.items()}
    batch.inputs["temperature"] = np.array(temperature)
    assert_matches_reference(batch, loss, dtype=np.float32, tolerance=2e-3)


@pytest.mark.parametrize("shape", [(1, 11), (11,), (11, 1), (1, 1)])
def test_masks_broadcast(shape):
    batch = problem(("q",))
    batch.options["mask"] = np.arange(np.prod(shape)).reshape(shape) % 3 != 1
    assert_matches_reference(batch, "no_positive")


def test_more_hard_negatives_than_there_are(small_tiles):
    batch = problem(("q", "hard", "hits"))
    batch.options["num_hard"] = 50
    assert_matches_reference(batch, "no_positive")


@pytest.mark.parametrize("hits", [(), ("hits",)])
def test_merging_is_exact_when_copies_of_an_id_differ(hits, small_tiles):
    batch = problem(("q", "merge", *hits))
    batch.inputs["candidates"][::3] += np.random.default_rng(0).normal(size=(4, 5))
    assert_matches_reference(batch, "logq")


def test_columns_with_equal_checksums_may_yet_differ(small_tiles):
    batch = problem(("merge",))
    batch.inputs["candidates"][::3] = batch.inputs["candidates"][::3, ::-1]
    assert_matches_reference(batch, "logq")


def test_a_history_with_the_rows_own_item_drops_its_merged_copies(small_tiles):
    batch = problem(("merge", "exclude"))
    batch.options["exclude"][::2, 0] = batch.options["ids"][::2]
    assert_matches_reference(batch, "logq")


def test_tied_heads_share_the_gradient():
    plain, tied = problem(("q",)), problem(("q",))
    tied.inputs["queries"] = np.stack([plain.inputs["queries"]] * 2, 1)
    one, two = (problems.value_and_gradients(b, make_loss("logq"))[1] for b in (plain, tied))
    np.testing.assert_allclose(two["queries"], np.stack([one["queries"] / 2] * 2, 1))
    np.testing.assert_allclose(two["candidates"], one["candidates"])


def test_per_query_negatives_alone():
    batch = problem(("negatives", "q"))
    batch.options["in_batch"] = False
    assert_matches_reference(batch, "refined")


def test_gradients_for_weights_and_probabilities(small_tiles):
    batch = problem(("q", "merge"))
    arguments = batch.arguments()
    sources = [arguments["sample_weight"], arguments["candidate_sampling_probability"]]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        loss = RetrievalLoss(temperature=0.8, **batch.settings())(**arguments)
    by_weight, by_q = tape.gradient(loss, sources)
    np.testing.assert_allclose(by_weight, batch.expected("logq") / batch.weights)
    q = batch.options["q"]
    direction = q * np.random.default_rng(0).normal(size=len(q))
    slope = reference.slope(lambda q: batch.expected("logq", q=q).sum(), q, direction)
    np.testing.assert_allclose(np.sum(by_q * direction), slope, rtol=1e-6)


def test_a_graph_differentiated_from_outside():
    batch = problem(("q", "hits"))
    expected = problems.value_and_gradients(batch, make_loss("logq"))[1]["queries"]
    arguments = batch.arguments()
    function = tf.function(RetrievalLoss(temperature=0.8, **batch.settings()))
    with tf.GradientTape() as tape:
        tape.watch(arguments["query_embeddings"])
        loss = function(**arguments)
    np.testing.assert_allclose(tape.gradient(loss, arguments["query_embeddings"]), expected)


def test_second_order_and_forward_mode_gradients_raise():
    arguments = problem().arguments()
    queries, layer = arguments["query_embeddings"], RetrievalLoss()

    def second_order():
        with tf.GradientTape() as outer:
            outer.watch(queries)
            with tf.GradientTape() as inner:
                inner.watch(queries)
                loss = layer(**arguments)
            penalty = tf.reduce_sum(inner.gradient(loss, queries) ** 2)
        return outer.gradient(penalty, queries)

    def forward_mode():
        with tf.autodiff.ForwardAccumulator(queries, tf.ones_like(queries)) as accumulator:
            loss = layer(**arguments)
        return accumulator.jvp(loss)

    for attempt in (second_order, tf.function(second_order), forward_mode):
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="second-order"):
            attempt()
    assert np.isnan(tf.function(second_order, jit_compile=True)()).all()
