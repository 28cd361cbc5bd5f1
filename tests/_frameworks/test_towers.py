"""An item tower gives one loss on every back end, and comes back from every way of saving."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests import frameworks, reference
from tests.frameworks import constant, embedding, keras
from tfrs_logq import layers
from tfrs_logq._keras.platform import DIVIDES_ACTIVITY_BY_ROWS, IS_KERAS_3

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]

TABLE = np.sin(np.arange(18.0).reshape(6, 3) ** 2).astype("float32")
USERS, ITEMS, PADDING = np.array([0, 1, 2, 3, 4, 5, 0, 1]), np.array([0, 0, 1, 2, 0, 3, 5, 5]), 5
JIT = {"tensorflow": [False, True], "jax": [True], "torch": [False]}[frameworks.NAME]


class InCall(keras.Model):
    def __init__(self, tower, **options):
        super().__init__()
        self.users = embedding(TABLE, **options)
        self.head = layers.SampledSoftmax(tower, None, padding_id=PADDING)

    def call(self, x, training=None):
        queries = self.users(x[0])
        self.add_loss(self.head(queries, x[1], training=training))
        return queries


class InComputeLoss(InCall):
    def call(self, x):
        return self.users(x[0])

    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        value = self.head(y_pred, x[1], training=training)
        return value + sum(self.losses)


def logged_loss(model, jit):
    model.compile(keras.optimizers.SGD(0.0), jit_compile=jit)
    return model.fit((USERS, ITEMS), shuffle=False, verbose=0).history["loss"][0]


def expected_loss(table):
    given = TABLE[USERS[:6]], table[ITEMS[:6]]
    return reference.row_losses("logq", *given, ids=ITEMS[:6], remove_hits=True).sum()


@pytest.mark.parametrize("jit", JIT)
def test_batch_statistics_are_those_of_the_distinct_real_items(jit):
    norm = keras.layers.BatchNormalization(momentum=0.5)
    tower = keras.Sequential([keras.Input((), dtype="int64"), embedding(TABLE), norm])
    loss = logged_loss(InCall(tower), jit)
    mean, variance = TABLE[:4].mean(0, np.float64), TABLE[:4].var(0, np.float64)
    assert_allclose(loss, expected_loss((TABLE - mean) / np.sqrt(variance + 1e-3)), 1e-5)
    assert_allclose(norm.get_weights()[2:], [mean / 2, (1 + variance) / 2], 1e-5)


@pytest.mark.parametrize("jit", JIT)
@pytest.mark.parametrize("kind", [InCall, InComputeLoss] if IS_KERAS_3 else [InCall])
@pytest.mark.parametrize("decay", [0.0, 0.25])
def test_an_activity_regulariser_sees_each_real_item_once(jit, kind, decay):
    regulariser = keras.regularizers.L2(0.5)
    tower = embedding(TABLE, activity_regularizer=regulariser)
    options = {"embeddings_regularizer": keras.regularizers.L2(decay)} if decay else {}
    activity = 0.5 * np.sum(TABLE[:4] ** 2) / (4 if DIVIDES_ACTIVITY_BY_ROWS else 1)
    expected = expected_loss(TABLE) + activity + decay * np.sum(TABLE**2)
    if kind is InComputeLoss and frameworks.NAME == "jax":
        with pytest.raises(ValueError, match="Keras would drop it"):
            logged_loss(kind(tower, **options), jit)
    else:
        assert_allclose(logged_loss(kind(tower, **options), jit), expected, 1e-5)
    assert tower.activity_regularizer is regulariser


def test_whether_keras_divides_an_activity_regulariser_by_the_rows():
    layer = keras.layers.ActivityRegularization(l1=1.0)
    layer(constant(np.ones((4, 1), "float32")))
    assert frameworks.to_numpy(layer.losses[0]) == (1 if DIVIDES_ACTIVITY_BY_ROWS else 4)


@pytest.mark.backends("jax")
@pytest.mark.parametrize("regulariser", [lambda x: x.mean(), functools.partial(np.mean, axis=None)])
def test_a_regulariser_that_may_be_no_sum_is_refused_where_shapes_are_fixed(regulariser):
    tower = embedding(TABLE, activity_regularizer=regulariser)
    with pytest.raises(ValueError, match="Use `L1`, `L2` or `L1L2`"):
        layers.SampledSoftmax(tower, None)(TABLE[:2], [0, 0])


@keras.utils.register_keras_serializable("tests")
class TowerOwner(keras.Model):
    """Its `call` reaches one tower, as in keras-rs's examples."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        # A file's loader goes by these names, so it finds the tower's layers before `softmax`.
        self.users = keras.layers.Embedding(6, 3, name="users")
        self.embedding = keras.layers.Embedding(6, 4, name="embedding")
        dense = keras.layers.Dense(3, name="dense")
        self.items = keras.Sequential([self.embedding, dense], name="items")
        self.softmax = layers.SampledSoftmax(self.items, None, name="softmax")

    def call(self, users):
        return self.users(users)

    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        return self.softmax(y_pred, y, training=training)


def fresh():
    model = TowerOwner(name="owner")
    model(USERS)
    return model


def by_model_file(model, folder):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras")


def by_weights_of(name):
    def restored(model, folder):
        (model.save_weights if name.endswith(".h5") else model.save)(str(folder / name))
        other = fresh()
        other.load_weights(str(folder / name))
        return other

    return restored


def by_state_tree(model, folder):
    other, tree = fresh(), model.get_state_tree("numpy_array")
    other.set_state_tree({"trainable_variables": tree["trainable_variables"]})
    return other


def by_checkpoint(model, folder):
    import tensorflow as tf

    other = fresh()
    path = tf.train.Checkpoint(model=model).write(str(folder / "checkpoint"))
    tf.train.Checkpoint(model=other).read(path).expect_partial()
    return other


WAYS = {
    "model file": by_model_file,
    "weights": by_weights_of("model.weights.h5"),
    "weights of a model file": by_weights_of("model.keras"),
    **({"state tree": by_state_tree} if IS_KERAS_3 else {}),
    **({"checkpoint": by_checkpoint} if frameworks.NAME == "tensorflow" else {}),
}


@pytest.fixture(scope="module")
def trained():
    model = TowerOwner(name="owner")
    model.compile("adam")
    model.fit(USERS, ITEMS, verbose=0)
    return model


@pytest.mark.parametrize("way", WAYS)
def test_a_tower_that_only_compute_loss_reaches_comes_back(trained, way, tmp_path):
    other = WAYS[way](trained, tmp_path)
    losses = (each.softmax(TABLE[USERS], ITEMS) for each in (other, trained))
    assert_equal(*map(frameworks.to_numpy, losses))
    assert_equal(other.items.get_weights(), trained.items.get_weights())


@pytest.mark.keras3
def test_a_loaded_model_trains_on_as_the_saved_one(tmp_path):
    model = TowerOwner()
    model.compile("adam")
    model.fit(USERS, ITEMS, verbose=0)
    loaded = by_model_file(model, tmp_path)
    for each in (model, loaded):
        each.fit(USERS, ITEMS, shuffle=False, verbose=0)
    assert_allclose(*(each.items.get_weights()[0] for each in (model, loaded)), rtol=1e-6)
