"""Which input goes straight into which table."""

import pytest

from tests.frameworks import keras
from tfrs_logq._keras import feeds, specs
from tfrs_logq.layers import IdEmbedding

pytestmark = pytest.mark.both_keras

ONE, HISTORY = specs.Spec((), "int32"), specs.Spec((3,), "int32")


def found(tower, inputs):
    specs.dry_run(lambda x: tower(x, training=False), inputs)
    return {(feed.path, feed.table.name) for feed in feeds.find(tower, inputs)}


def table(name):
    return keras.layers.Embedding(9, 2, name=name)


class Mixed(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.users, self.shifted = keras.Sequential([table("users")]), table("shifted")
        self.items = IdEmbedding(5, 2, name="items")

    def call(self, x):
        return self.users(x["user"]) + self.shifted(x["day"] + 1) + self.items(x["seen"])[:, 0]


def test_a_table_and_a_sequential():
    assert found(table("a"), ONE) == {((), "a")}
    assert found(keras.Sequential([table("a"), keras.layers.Dense(2)]), HISTORY) == {((), "a")}
    assert found(keras.Sequential([keras.layers.Rescaling(2), table("a")]), HISTORY) == set()


def test_a_subclass_alone_and_in_a_graph():
    inputs = {"user": ONE, "day": ONE, "seen": HISTORY}
    expected, tower = {(("user",), "users"), (("seen",), "items")}, Mixed()
    assert found(tower, inputs) == expected
    assert "call" not in vars(tower.items)
    x = {key: keras.Input(spec.shape, dtype="int32", name=key) for key, spec in inputs.items()}
    assert found(keras.Model(x, Mixed()(x)), inputs) == expected


def test_a_list_of_inputs_and_a_cast():
    first, second = keras.Input((), dtype="int32"), keras.Input((), dtype="float32")
    tower = keras.Model([first, second], table("a")(first) + IdEmbedding(4, 2, name="b")(second))
    described = [(f.path, f.dtype, f.num_rows, f.padding_id) for f in feeds.find(tower, [ONE, ONE])]
    assert described == [((0,), "int32", 9, None), ((1,), "float32", 4, 4)]
