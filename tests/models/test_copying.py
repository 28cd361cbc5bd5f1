"""A recommender's tower is a copy in memory: it needs no config, and later training leaves it."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.frameworks import embedding, keras, to_numpy
from tests.models import towers
from tests.models.towers import INPUTS, ITEM_TABLE, ITEMS, USERS, trained
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models import TwoTower

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]


class WithoutConfig(keras.Model):
    def __init__(self, table, settings):
        super().__init__()
        self.parts = {"table": table, "rest": [keras.layers.BatchNormalization()]}
        self.dense = keras.Sequential([keras.layers.Dense(settings.width)])
        self.last = lambda vectors: self.dense(vectors)
        self.shift = self.add_weight(name="shift", shape=(3,), initializer="ones")

    def call(self, x, training=False):
        vectors = self.parts["rest"][0](self.parts["table"](x["user"]), training=training)
        return self.last(vectors) * self.shift


class Doubled(keras.Sequential):
    def call(self, x, training=None, mask=None):
        return 2 * super().call(x, training=training, mask=mask)


def subclassed():
    table = IdEmbedding(list("abcdefg"), 3, features=ITEM_TABLE)
    return WithoutConfig(table, table), {"user": USERS[:3]}


def attention():
    ids = keras.Input((3,), dtype="int32")
    vectors = keras.layers.GRU(3, return_sequences=True)(embedding(ITEM_TABLE)(ids))
    return keras.Model(
        ids, (vectors + keras.layers.MultiHeadAttention(1, 2)(vectors, vectors))[:, -1]
    ), INPUTS


def adapted_later():
    norm, x = keras.layers.Normalization(), ITEM_TABLE[:3] + 5
    tower = keras.Sequential([keras.Input((3,)), norm, keras.layers.Dense(3)])
    norm.adapt(x)
    return tower, x


def text(layer, x, *more):
    layer.adapt(x)
    given = keras.Input((), dtype="string")
    return keras.Sequential([given, layer, *more]), np.array(x)


TOWERS = {
    "subclassed": subclassed,
    "sequential": lambda: (Doubled([embedding(ITEM_TABLE)]), USERS[:3]),
    "attention": attention,
    "normalization": adapted_later,
    "tf_idf": lambda: text(
        keras.layers.TextVectorization(output_mode="tf_idf"),
        ["a b", "b c", "c c d"],
        keras.layers.Dense(3),
    ),
    "lookup": lambda: text(keras.layers.StringLookup(), ["a\nb", "z", ""], embedding(ITEM_TABLE)),
}
ON_TENSORFLOW = pytest.mark.backends("tensorflow")


@pytest.mark.parametrize(
    "kind",
    [
        "subclassed",
        "sequential",
        "normalization",
        pytest.param("attention", marks=pytest.mark.slow),
        pytest.param("tf_idf", marks=ON_TENSORFLOW),
        pytest.param("lookup", marks=ON_TENSORFLOW),
    ],
)
def test_it_answers_as_the_live_tower_did(kind, tmp_path):
    tower, x = TOWERS[kind]()
    model = trained(TwoTower(tower, embedding(ITEM_TABLE), None), x, ITEMS[1:4])
    scores = model.embed_queries(x) @ model.embed_items(range(7)).T
    recommenders = [model.recommender(range(7), k=7)]
    if kind not in ("subclassed", "sequential"):
        for each in (model, recommenders[0]):
            each.save(tmp_path / "saved.keras")
            loaded = keras.models.load_model(tmp_path / "saved.keras")
            recommenders.append(loaded.recommender(range(7), k=7) if each is model else loaded)
    model.fit(x, ITEMS[1:4], verbose=0)
    assert not np.allclose(model.embed_queries(x) @ model.embed_items(range(7)).T, scores)
    for recommender in recommenders:
        assert_allclose(to_numpy(recommender(x)[0]), -np.sort(-scores), atol=1e-5)


@pytest.mark.backends("torch")
def test_a_torch_module():
    import torch

    model = towers.trained(
        TwoTower(
            keras.Sequential([keras.layers.TorchModuleWrapper(torch.nn.Linear(3, 3))]),
            embedding(ITEM_TABLE),
        ),
        ITEM_TABLE,
        ITEMS[:7],
    )
    recommender = model.recommender(range(7))
    before = recommender.predict(ITEM_TABLE, verbose=0)
    model.fit(ITEM_TABLE, ITEMS[:7], verbose=0)
    assert_equal(recommender.predict(ITEM_TABLE, verbose=0), before)


@pytest.mark.backends("torch")
def test_a_torch_module_keeps_its_mode_and_serves_without_dropout():
    import torch

    module = torch.nn.Sequential(torch.nn.Dropout(0.9))
    model = TwoTower(module, embedding(ITEM_TABLE))
    assert_equal(model.embed_queries(ITEM_TABLE), ITEM_TABLE)
    assert module[0].training


@pytest.mark.parametrize("kind", ["partial", "closure over a list"])
def test_a_layer_that_is_reached_through_a_function_is_copied_too(kind):
    class Tower(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.rows = embedding(ITEM_TABLE)
            parts = [self.rows]
            self.run = functools.partial(self.rows) if kind == "partial" else lambda x: parts[0](x)

        def call(self, x):
            return self.run(x)

    model = TwoTower(Tower(), embedding(ITEM_TABLE))
    model.adapt(USERS, ITEMS)
    recommender = model.recommender(range(7))
    before = recommender.predict(USERS, verbose=0)
    model.query_tower.rows.set_weights([-ITEM_TABLE])
    assert_equal(recommender.predict(USERS, verbose=0), before)
