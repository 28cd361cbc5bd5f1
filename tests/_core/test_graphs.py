"""The kernel in TensorFlow's graphs and under its XLA."""

import numpy as np
import pytest
import tensorflow as tf

from tests import problems
from tests._core.test_kernel import EVERYTHING, MERGED
from tests.problems import assert_matches_reference, make_loss, problem
from tfrs_logq.layers import RetrievalLoss


@pytest.mark.parametrize(
    "features", [("merge", "q"), MERGED[0], MERGED[-1], EVERYTHING], ids="+".join
)
def test_in_compiled_tiles(features, compiled_tiles):
    assert_matches_reference(problem(features), "logq")


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "mode"), [(2, "static_xla"), (2, "xla"), (1100, "xla")])
def test_xla_walks_every_tile(rows, mode):
    # First without XLA, whose trace must not be reused.
    assert_matches_reference(problem(("q",), rows=2), "logq")
    assert_matches_reference(problem(("q",), rows=rows), "logq", mode=mode)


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
