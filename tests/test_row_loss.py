"""A loss of one's own. The suites over all losses also run two such subclasses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks, reference
from tests.frameworks import constant, keras, on_tensorflow, result, softplus, stack, tf
from tests.problems import Weighted, problem
from tests.workflows import toy
from tfrs_logq import losses
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.both_keras

Variable = getattr(keras, "Variable", None) or tf.Variable


JIT = frameworks.NAME == "jax"


def towers():
    tables = {"users": toy.USER_TABLE, "items": toy.ITEM_TABLE}
    return [frameworks.embedding(table, name=name) for name, table in tables.items()]


def from_formula(formula, base=losses.RowLoss, **kwargs):
    return type("Mine", (base,), {"row_loss": lambda self, rows: formula(rows)})(**kwargs)


def test_the_worked_value():
    layer = RetrievalLoss(Weighted(reduction="none"), temperature=0.5)
    value = result(
        lambda *embeddings: layer(*embeddings, candidate_sampling_probability=[0.4, 0.3, 0.2, 0.1]),
        [[1.0, 0], [1, 0], [0, 1]],
        [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]],
    )
    assert_allclose(value, [-0.26561, 0.69297, -0.02027], atol=1e-5)


def test_name_and_config():
    copy = keras.utils.deserialize_keras_object(
        keras.utils.serialize_keras_object(Weighted(reduction="none", temperature=0.5))
    )
    assert (type(copy), copy.name, copy.reduction) == (Weighted, "weighted", "none")
    assert copy.get_config()["temperature"] == 0.5


class Margin(losses.RowLoss):
    def __init__(self):
        super().__init__()
        self.scale = Variable(1.5, dtype="float32")

    def row_loss(self, rows):
        return softplus(rows.log_sum - self.scale * rows.positive)


class AddLoss(keras.Model):
    def __init__(self, head):
        super().__init__()
        (self.users, self.items), self.head = towers(), head

    def call(self, batch):
        queries = self.users(batch["user"])
        self.add_loss(self.head(queries, self.items(batch["item"]), candidate_ids=batch["item"]))
        return queries


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [JIT, on_tensorflow(True)])
def test_a_variable_in_the_formula_trains(jit_compile):
    loss = Margin()
    model = AddLoss(RetrievalLoss(loss))
    model.compile(keras.optimizers.SGD(0.1), jit_compile=jit_compile)
    model.fit({"user": toy.USERS, "item": toy.ITEMS}, shuffle=False, verbose=0)

    def total(tables, scale=1.5):
        rows = reference.rows("logq", tables[0][toy.USERS], tables[1][toy.ITEMS])
        return sum(np.log1p(np.exp(row[2]).sum() / np.exp(scale * row[0][0])) for row in rows)

    slope = reference.slope(lambda s: total((toy.USER_TABLE, toy.ITEM_TABLE), s), 1.5, 1.0)
    assert_allclose(loss.scale.numpy(), 1.5 - 0.1 * slope, rtol=1e-5)
    assert_allclose(toy.tables(model), toy.descend(lambda _, t: total(t), 0.1, 9), atol=1e-5)


@pytest.mark.usefixtures("wide")
def test_the_formula_never_sees_an_empty_row():
    seen = []

    def formula(rows):
        frameworks.on_host(seen.append, stack(list(rows)))
        return rows.log_sum

    batch = problem(("q", "mask", "padding"))
    batch.options["mask"][0] = np.arange(11) == 0
    layer = RetrievalLoss(from_formula(formula, reduction="none"))
    value = result(lambda: layer(**batch.arguments()))
    (rows,) = seen
    assert 0 < np.count_nonzero(value) < 11
    assert {tuple(row) for row in rows.T} == {tuple(row) for row in rows.T[value != 0]}


@pytest.mark.usefixtures("wide")
def test_an_override_of_a_built_in_formula_is_what_runs():
    batch = problem(("q",))
    loss = from_formula(lambda rows: Weighted().row_loss(rows), base=losses.LogQSoftmax)
    name = "candidate_embeddings"
    gradients = [
        frameworks.value_and_gradients(RetrievalLoss(chosen), batch.arguments(), [name])[1][name]
        for chosen in (loss, Weighted(reduction="none"))
    ]
    assert_allclose(*gradients)


@pytest.mark.parametrize(
    ("formula", "got"),
    [
        (lambda rows: rows.log_sum[0], r"shape \(\)"),
        (lambda rows: rows.log_sum[:, None], r"shape \(3, 1\)"),
        (lambda rows: rows.log_sum[:1], r"\[1\] for 3 rows"),
        (lambda rows: rows.log_sum > 0, r"(tf\.|torch\.|dtype\(')bool"),
        (lambda rows: None, "None"),
    ],
)
def test_a_formula_of_the_wrong_shape(formula, got):
    loss, message = from_formula(formula), r"Mine.row_loss must return .* \[B\], got " + got
    with pytest.raises(ValueError, match=message):
        RetrievalLoss(loss)(*np.ones([2, 3, 2], "float32"))
    with pytest.raises(ValueError, match=message):
        loss(np.eye(3, dtype="float32"), np.ones([3, 3], "float32"))


def test_the_base_class_has_no_formula():
    with pytest.raises(TypeError, match="must define `row_loss"):
        losses.RowLoss()


class Stacked(keras.Model):
    def __init__(self):
        super().__init__()
        self.users, self.items = towers()

    def call(self, batch):
        return stack([self.users(batch["user"]), self.items(batch["item"])], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "ids", "jit_compile"),
    [
        on_tensorflow("refined", toy.STRING_IDS, False),
        on_tensorflow("weighted", toy.BIG_IDS, True),
        pytest.param("weighted", np.arange(5), JIT, marks=pytest.mark.backends("jax", "torch")),
    ],
)
def test_compile_on_stacked_embeddings(loss, ids, jit_compile):
    make = Weighted if loss == "weighted" else losses.RefinedSoftmax
    model = Stacked()
    model.compile(
        keras.optimizers.SGD(0.1),
        make(frequency=toy.item_frequency(ids), temperature=0.5),
        jit_compile=jit_compile,
    )
    inputs = {"user": toy.USERS, "item": toy.ITEMS}
    rows = inputs, ids[toy.ITEMS], toy.WEIGHTS
    if frameworks.NAME == "tensorflow":
        model.fit(toy.batches(rows), verbose=0)
    else:
        model.fit(*rows[:2], sample_weight=rows[2], batch_size=4, shuffle=False, verbose=0)
    expected = toy.descend(
        lambda r, t: toy.WEIGHTS[r] @ toy.row_losses(loss, r, t, temperature=0.5), 0.1
    )
    assert_allclose(toy.tables(model), expected, atol=2e-5)


def test_compile_on_stacked_embeddings_with_a_mask():
    users, items = (keras.Input((1,), dtype="int64") for _ in range(2))
    towers = (toy.embedding(table, mask_zero=True) for table in (toy.USER_TABLE, toy.ITEM_TABLE))
    parts = [tower(ids) for tower, ids in zip(towers, (users, items), strict=True)]
    model = keras.Model([users, items], keras.layers.Concatenate(axis=1)(parts))
    model.compile(loss=losses.RefinedSoftmax(frequency=toy.item_frequency(np.arange(5))))
    value = model.evaluate([np.c_[toy.USERS], np.c_[toy.ITEMS]], toy.ITEMS, verbose=0)
    assert_allclose(value, toy.row_losses("refined", toy.USERS * toy.ITEMS > 0).sum(), rtol=1e-5)


def test_an_override_of_call_may_take_anything():
    class OfParts(losses.LogQSoftmax):
        def call(self, y_true, y_pred):
            return super().call(y_true, y_pred["scores"])

    assert_allclose(OfParts()([[1, 0]], {"scores": constant([[0.0, 0.0]])}), np.log(2), rtol=1e-6)


@pytest.mark.keras3
@pytest.mark.backends("tensorflow")
def test_a_variable_that_keras_3_would_not_train_raises():
    loss = Weighted()
    loss.scale = tf.Variable(1.0)
    with pytest.raises(ValueError, match=r"keras\.Variable"):
        RetrievalLoss(loss)
