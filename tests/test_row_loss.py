"""A loss of one's own. The suites over all losses also run two such subclasses."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import reference
from tests.problems import Weighted, problem
from tests.workflows import models, toy
from tfrs_logq import losses
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.both_keras

Variable = getattr(tf.keras, "Variable", tf.Variable)


def from_formula(formula, base=losses.RowLoss, **kwargs):
    return type("Mine", (base,), {"row_loss": lambda self, rows: formula(rows)})(**kwargs)


def test_the_worked_value():
    value = RetrievalLoss(Weighted(reduction="none"), temperature=0.5)(
        [[1.0, 0], [1, 0], [0, 1]],
        [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]],
        candidate_sampling_probability=[0.4, 0.3, 0.2, 0.1],
    )
    assert_allclose(value, [-0.26561, 0.69297, -0.02027], atol=1e-5)


def test_name_and_config():
    copy = tf.keras.utils.deserialize_keras_object(
        tf.keras.utils.serialize_keras_object(Weighted(reduction="none", temperature=0.5))
    )
    assert (type(copy), copy.name, copy.reduction) == (Weighted, "weighted", "none")
    assert copy.get_config()["temperature"] == 0.5


class Margin(losses.RowLoss):
    def __init__(self):
        super().__init__()
        self.scale = Variable(1.5, dtype="float32")

    def row_loss(self, rows):
        return tf.nn.softplus(rows.log_sum - self.scale * rows.positive)


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_variable_in_the_formula_trains(jit_compile):
    loss = Margin()
    model = models.AddLoss(RetrievalLoss(loss))
    model.compile(tf.keras.optimizers.SGD(0.1), jit_compile=jit_compile)
    model.fit(toy.batches(toy.features(), 9), verbose=0)

    def total(tables, scale=1.5):
        rows = reference.rows("logq", tables[0][toy.USERS], tables[1][toy.ITEMS])
        return sum(np.log1p(np.exp(row[2]).sum() / np.exp(scale * row[0][0])) for row in rows)

    slope = reference.slope(lambda s: total((toy.USER_TABLE, toy.ITEM_TABLE), s), 1.5, 1.0)
    assert_allclose(loss.scale.numpy(), 1.5 - 0.1 * slope, rtol=1e-5)
    assert_allclose(toy.tables(model), toy.descend(lambda _, t: total(t), 0.1, 9), atol=1e-5)


def test_the_formula_never_sees_an_empty_row():
    seen = []

    def formula(rows):
        seen.append(np.stack(rows))
        return rows.log_sum

    batch = problem(("q", "mask", "padding"))
    batch.options["mask"][0] = np.arange(11) == 0
    value = RetrievalLoss(from_formula(formula, reduction="none"))(**batch.arguments()).numpy()
    (rows,) = seen
    assert 0 < np.count_nonzero(value) < 11
    assert {tuple(row) for row in rows.T} == {tuple(row) for row in rows.T[value != 0]}


def test_an_override_of_a_built_in_formula_is_what_runs():
    batch = problem(("q",))
    loss = from_formula(lambda rows: Weighted().row_loss(rows), base=losses.LogQSoftmax)
    arguments = batch.arguments()
    gradients = []
    for chosen in (loss, Weighted(reduction="none")):
        with tf.GradientTape() as tape:
            tape.watch(arguments["candidate_embeddings"])
            value = RetrievalLoss(chosen)(**arguments)
        gradients.append(tape.gradient(value, arguments["candidate_embeddings"]))
    assert_allclose(*gradients)


@pytest.mark.parametrize(
    ("formula", "got"),
    [
        (lambda rows: tf.reduce_sum(rows.log_sum), r"shape \(\)"),
        (lambda rows: rows.log_sum[:, None], r"shape \(3, 1\)"),
        (lambda rows: rows.log_sum[:1], r"\[1\] for 3 rows"),
        (lambda rows: rows.log_sum > 0, "tf.bool"),
        (lambda rows: None, "None"),
    ],
)
def test_a_formula_of_the_wrong_shape(formula, got):
    loss, message = from_formula(formula), r"Mine.row_loss must return .* \[B\], got " + got
    with pytest.raises(ValueError, match=message):
        RetrievalLoss(loss)(tf.ones([3, 2]), tf.ones([3, 2]))
    with pytest.raises(ValueError, match=message):
        loss(tf.eye(3), tf.ones([3, 3]))


def test_the_base_class_has_no_formula():
    with pytest.raises(TypeError, match="must define `row_loss"):
        losses.RowLoss()


class Stacked(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.users, self.items = models.towers()

    def call(self, batch):
        return tf.stack([self.users(batch["user"]), self.items(batch["item"])], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "ids", "jit_compile"),
    [("refined", toy.STRING_IDS, False), ("weighted", toy.BIG_IDS, True)],
)
def test_compile_on_stacked_embeddings(loss, ids, jit_compile):
    make = Weighted if loss == "weighted" else losses.RefinedSoftmax
    model = Stacked()
    model.compile(
        tf.keras.optimizers.SGD(0.1),
        make(frequency=toy.item_frequency(ids), temperature=0.5),
        jit_compile=jit_compile,
    )
    inputs = {"user": toy.USERS, "item": toy.ITEMS}
    model.fit(toy.batches((inputs, ids[toy.ITEMS], toy.WEIGHTS)), verbose=0)
    expected = toy.descend(
        lambda r, t: toy.WEIGHTS[r] @ toy.row_losses(loss, r, t, temperature=0.5), 0.1
    )
    assert_allclose(toy.tables(model), expected, atol=2e-5)


def test_compile_on_stacked_embeddings_with_a_mask():
    users, items = (tf.keras.Input((1,), dtype="int64") for _ in range(2))
    towers = (toy.embedding(table, mask_zero=True) for table in (toy.USER_TABLE, toy.ITEM_TABLE))
    parts = [tower(ids) for tower, ids in zip(towers, (users, items), strict=True)]
    model = tf.keras.Model([users, items], tf.keras.layers.Concatenate(axis=1)(parts))
    model.compile(loss=losses.RefinedSoftmax(frequency=toy.item_frequency(np.arange(5))))
    value = model.evaluate([np.c_[toy.USERS], np.c_[toy.ITEMS]], toy.ITEMS, verbose=0)
    assert_allclose(value, toy.row_losses("refined", toy.USERS * toy.ITEMS > 0).sum(), rtol=1e-5)


def test_an_override_of_call_may_take_anything():
    class OfParts(losses.LogQSoftmax):
        def call(self, y_true, y_pred):
            return super().call(y_true, y_pred["scores"])

    assert_allclose(OfParts()([[1, 0]], {"scores": tf.zeros([1, 2])}), np.log(2), rtol=1e-6)


@pytest.mark.keras3
def test_a_variable_that_keras_3_would_not_train_raises():
    loss = Weighted()
    loss.scale = tf.Variable(1.0)
    with pytest.raises(ValueError, match=r"keras\.Variable"):
        RetrievalLoss(loss)
