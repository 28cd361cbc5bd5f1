"""The losses on a score matrix: with labels, with ids, and inside stock TFRS's task."""

import numpy as np
import pytest

from tests import frameworks, reference
from tests.frameworks import combinations, constant, result, stack, tf, thinned, transpose
from tests.problems import BILATERAL, make_loss, problem
from tests.reference import ALL_LOSSES as LOSSES
from tfrs_logq import losses
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import RetrievalLoss

REDUCTIONS = {
    "none": lambda rows, weights: rows,
    "sum": lambda rows, weights: rows.sum(),
    "sum_over_batch_size": lambda rows, weights: rows.mean(),
    "auto": lambda rows, weights: rows.mean(),
    "mean": lambda rows, weights: rows.mean(),
    "mean_with_sample_weight": lambda rows, weights: rows.sum() / weights.sum(),
}
MARKS = {"auto": "keras2", "mean": "keras3", "mean_with_sample_weight": "keras3"}
# Only Keras 2 knows "auto", which must not take a loss's one turn on JAX.
EACH_REDUCTION = [
    pytest.param(r, marks=getattr(pytest.mark, MARKS[r]) if r in MARKS else ())
    for r in REDUCTIONS
    if r != "auto" or frameworks.NAME == "tensorflow"
]
wide = pytest.mark.usefixtures("wide")


def assert_matches(batch, loss, reduction, function):
    """`function(queries, candidates)` gives the reference's value and gradient."""
    value, gradients = frameworks.value_and_gradients(
        lambda queries, candidates: function(queries, candidates),
        {name: constant(batch.inputs[name]) for name in ("queries", "candidates")},
        ["queries"],
    )

    def expected(queries):
        return REDUCTIONS[reduction](batch.expected(loss, queries=queries), batch.weights)

    queries = batch.inputs["queries"]
    np.testing.assert_allclose(value, expected(queries), rtol=1e-6)
    direction = np.random.default_rng(0).normal(size=queries.shape)
    slope = reference.slope(lambda point: expected(point).sum(), queries, direction)
    np.testing.assert_allclose(np.sum(gradients["queries"] * direction), slope, rtol=1e-5)


def scores(queries, candidates):
    return queries @ transpose(candidates) / 0.8


@wide
@combinations(
    loss=thinned(LOSSES[::-1], 2), reduction=thinned(EACH_REDUCTION[1:] + EACH_REDUCTION[:1], 2)
)
def test_with_labels(loss, reduction):
    batch = problem(("extra",))
    batch.options["ids"] = None
    function = make_loss(loss, reduction=reduction)
    labels = np.eye(11, 18)
    assert_matches(batch, loss, reduction, lambda *e: function(labels, scores(*e), batch.weights))


@wide
@combinations(loss=thinned(LOSSES[::-1], 3), reduction=thinned(EACH_REDUCTION[::-1], 3))
def test_with_ids(loss, reduction):
    batch = problem(("hits",))
    ids, counts = batch.options["ids"], np.array([5, 1, 9, 2, 3])
    batch.options["q"] = counts[ids] / 20
    frequency = ItemFrequency.from_counts(range(5), counts, dtype="float64")
    function = make_loss(loss, frequency=frequency, reduction=reduction)
    assert_matches(batch, loss, reduction, lambda *e: function(ids, scores(*e), batch.weights))


@wide
@combinations(
    loss=thinned(LOSSES, 3), reduction=thinned(EACH_REDUCTION, 3), corrected=[True, False]
)
def test_with_stacked_embeddings(loss, reduction, corrected):
    batch = problem(("hits",))
    ids, counts, frequency = batch.options["ids"], np.array([5, 1, 9, 2, 3]), None
    if corrected:
        batch.options["q"] = counts[ids] / 20
        frequency = ItemFrequency.from_counts(range(5), counts, dtype="float64")
    function = make_loss(loss, frequency=frequency, reduction=reduction, temperature=0.8)
    assert_matches(batch, loss, reduction, lambda *e: function(ids, stack(e, 1), batch.weights))


def test_a_temperature_divides_a_score_matrix_too():
    logits = [[1.0, 2.0, float(np.finfo(np.float32).min) / 100]]
    value = result(lambda: losses.LogQSoftmax(temperature=0.5)([[1, 0, 0]], logits))
    np.testing.assert_allclose(value, np.log(1 + np.exp(2)), rtol=1e-6)


def test_a_keras_mask_marks_padding_among_stacked_embeddings():
    stacked = constant(np.zeros([3, 2, 4], np.float32))
    stacked._keras_mask = constant([True, False, True])
    value = result(lambda: losses.LogQSoftmax(reduction="sum_over_batch_size")([1, 2, 3], stacked))
    np.testing.assert_allclose(value, np.log(2), rtol=1e-6)


@wide
@combinations(loss=thinned(LOSSES, 2), reduction=thinned(EACH_REDUCTION, 2))
def test_on_the_kernel(loss, reduction):
    batch = problem(("q", "hits"))
    layer = RetrievalLoss(make_loss(loss, reduction=reduction), temperature=0.8, **batch.settings())
    rest = {name: value for name, value in batch.arguments().items() if "embeddings" not in name}
    assert_matches(batch, loss, reduction, lambda *embeddings: layer(*embeddings, **rest))


@wide
def test_multi_hot_labels_are_a_querys_positives():
    batch = problem(("groups",))
    groups = batch.options["query_ids"]
    batch.inputs["queries"] = batch.inputs["queries"][groups]
    value = result(
        lambda labels, *embeddings: make_loss("bilateral", reduction="none")(
            labels, scores(*embeddings)
        ),
        *(groups[:, None] == groups, batch.inputs["queries"], batch.inputs["candidates"]),
    )
    np.testing.assert_allclose(value * batch.weights, batch.expected("bilateral"))


@pytest.mark.parametrize(
    ("loss", "features"),
    [*((loss, ("hits", "mask", "extra")) for loss in LOSSES), ("logq", ("q", "hits", "hard"))],
)
@pytest.mark.backends("tensorflow")
def test_in_the_stock_task(loss, features):
    import tensorflow_recommenders as tfrs

    batch = problem(features)
    task = tfrs.tasks.Retrieval(
        make_loss(loss, reduction="none"),
        temperature=0.8,
        remove_accidental_hits=True,
        num_hard_negatives=batch.options.get("num_hard"),
    )
    np.testing.assert_allclose(task(**batch.arguments(np.float32)), batch.expected(loss), atol=2e-5)


@pytest.mark.backends("tensorflow")
def test_no_positive_has_the_right_gradient_in_the_stock_task_with_q():
    import tensorflow_recommenders as tfrs

    batch = problem(("q",))
    arguments = batch.arguments(np.float32)
    with tf.GradientTape() as tape:
        tape.watch(arguments["query_embeddings"])
        value = tfrs.tasks.Retrieval(losses.NoPositiveSoftmax(), temperature=0.8)(**arguments)
    direction = np.random.default_rng(0).normal(size=(11, 5))
    slope = reference.slope(
        lambda point: batch.expected("no_positive", queries=point).sum(),
        batch.inputs["queries"],
        direction,
    )
    gradient = tape.gradient(value, arguments["query_embeddings"]).numpy()
    np.testing.assert_allclose(np.sum(gradient * direction), slope, rtol=1e-4)


@pytest.mark.parametrize("loss", thinned(LOSSES, 2))
def test_large_scores(loss):
    logits = np.array([[1e4, -1e4, 0], [1e4, -1e4, 0]], np.float32)
    expected = reference.row_losses(loss, logits, np.eye(3), **BILATERAL)
    value = result(make_loss(loss, reduction="none"), np.eye(2, 3), logits)
    np.testing.assert_allclose(value, expected, rtol=1e-6)


@wide
def test_second_order_gradients_are_right_on_a_score_matrix():
    curvature = frameworks.second_derivative(
        lambda score: losses.LogQSoftmax()([[0, 1]], score * constant(np.eye(1, 2))),
        constant(np.array(0.3)),
    )
    np.testing.assert_allclose(curvature, np.exp(0.3) / (1 + np.exp(0.3)) ** 2)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        ([4, 9], np.zeros((2, 2)), "build the loss with `frequency=`"),
        ([[4], [9]], np.zeros((2, 2)), r"`y_true` has shape \[2, 1\]"),
        ([[0.9, 0.1]], np.zeros((1, 2)), "only 0 and 1"),
        ([[1, 1]], np.zeros((1, 2)), "Only BilateralSoftmax"),
        ([[1, 0]], np.zeros(2), "`y_pred` must have shape"),
    ],
)
def test_bad_labels(y_true, y_pred, message):
    with pytest.raises(ValueError, match=message):
        losses.LogQSoftmax()(y_true, y_pred)


@pytest.mark.parametrize(
    ("y_true", "shape", "message"),
    [
        ([1.5, 2.0], (2, 2), "integers or strings"),
        ([1, 2], (2, 3, 4), r"\[B, 2, D\], got \[B, 3, D\]"),
        ([1, 2, 1], (2, 2, 4), "`y_true` has 3 entries"),
        ([1, 2], (2, 3), r"\[B, B\]"),
        ([1, 2, 1], (2, 2), "`y_true` has 3 entries"),
    ],
)
def test_bad_ids(y_true, shape, message):
    loss = losses.LogQSoftmax(frequency=ItemFrequency.from_counts([1, 2], [1, 1]))
    with pytest.raises(ValueError, match=message):
        loss(y_true, np.zeros(shape))


@pytest.mark.parametrize(
    "name", ["positive_temperature", "negative_temperature", "negative_weight"]
)
@pytest.mark.parametrize("value", [0, -1.0, np.nan, np.inf, "1"])
def test_bad_bilateral_settings(name, value):
    with pytest.raises(ValueError, match=name):
        losses.BilateralSoftmax(**{name: value})
