"""Keras's own losses on a score matrix with dropped columns: over the kept ones, or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks, reference
from tests.frameworks import (
    QUICKEST,
    combinations,
    compiled,
    constant,
    keras,
    result,
    stack,
    to_list,
    to_numpy,
)
from tests.problems import problem
from tfrs_logq import metrics
from tfrs_logq._frameworks import xp
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.both_keras

stock = keras.losses
LOGITS = {"from_logits": True}
OVER_KEPT_COLUMNS = [
    ("CategoricalCrossentropy", LOGITS),
    ("CategoricalCrossentropy", {**LOGITS, "label_smoothing": 0.1}),
    ("CategoricalFocalCrossentropy", LOGITS),
    ("BinaryCrossentropy", {**LOGITS, "label_smoothing": 0.2}),
    ("BinaryFocalCrossentropy", LOGITS),
    *((name, {}) for name in ("CategoricalHinge", "Hinge", "SquaredHinge", "Huber", "LogCosh")),
    *((name, {}) for name in ("MeanSquaredError", "MeanAbsoluteError", "KLDivergence")),
]
ZEROS = constant(np.zeros([3, 4], "float32"))


def test_the_worked_value_with_label_smoothing():
    loss = stock.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1, reduction="sum")
    layer = RetrievalLoss(loss, remove_accidental_hits=True)
    value = result(lambda x: layer(x, x, candidate_ids=[6, 2, 6]), ZEROS)
    assert_allclose(value, 2.4849, atol=1e-4)


@combinations(
    kind=OVER_KEPT_COLUMNS,
    features=[("hits", "q"), ("mask", "hard", "hits"), ("sampled_only", "exclude", "negatives")],
)
def test_the_loss_is_that_of_the_kept_columns(kind, features):
    name, settings = kind
    batch, mean = problem(features, rows=4 if frameworks.NAME == "jax" else 11), metrics.MeanLoss()
    loss = getattr(stock, name)(reduction="none", **settings)
    rows = [
        row and np.float32([[row[0][0] - np.log(row[1]), *(row[2] - np.log(row[3]))]])
        for row in reference.rows("logq", **batch.inputs, **batch.options)
    ]
    kept = [scores for scores in rows if scores is not None]
    expected = np.zeros(len(rows))
    expected[[scores is not None for scores in rows]] = result(
        lambda *kept: stack([loss(np.eye(1, x.shape[1]), x)[0] for x in kept]), *kept
    )
    layer = RetrievalLoss(loss, loss_metrics=[mean], temperature=0.8, **batch.settings())
    value = compiled(lambda given: layer(**given), QUICKEST, mean)(batch.arguments(np.float32))
    assert_allclose(value, batch.weights * expected, rtol=1e-4, atol=1e-5)
    assert_allclose(mean.result(), np.average(expected, weights=batch.weights), rtol=1e-4)


def squared_error(y_true, y_pred, sample_weight):
    return xp.sum((y_true - y_pred) ** 2)


@pytest.mark.parametrize(
    "loss",
    [
        stock.CosineSimilarity(),
        stock.CategoricalCrossentropy(),
        stock.CategoricalFocalCrossentropy(from_logits=True, label_smoothing=0.1),
        squared_error,
    ],
)
def test_any_other_that_would_weigh_a_dropped_column_is_refused(loss):
    layer, ones = RetrievalLoss(loss, remove_accidental_hits=True), ZEROS + 1
    assert np.isfinite(to_numpy(layer(ones, ones, candidate_ids=[1, 2, 3])))
    with pytest.raises(ValueError, match="gives weight to every column, but this call drops some"):
        layer(ones, ones, candidate_ids=[6, 2, 6])


@pytest.mark.keras3
def test_a_reduction_of_none_gives_rows():
    value = RetrievalLoss(stock.BinaryCrossentropy(from_logits=True, reduction=None))(ZEROS, ZEROS)
    assert_allclose(to_list(value), [np.log(2)] * 3, rtol=1e-6)
    assert tuple(value.shape) == (3,)
