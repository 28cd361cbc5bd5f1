"""`TwoTower` and its recommender: answers, files and exports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests import frameworks
from tests.frameworks import embedding, keras, to_numpy
from tests.models import towers
from tests.models.towers import INPUTS, ITEM_TABLE, ITEMS, TARGETS, USERS
from tests.workflows.processes import run_python
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


def trained(model, x, y):
    model.compile(keras.optimizers.Adam(0.1))
    model.fit(x, y, verbose=0, shuffle=False)
    return model


def test_the_worked_recommender_and_its_dial():
    table = np.zeros((41, 2), "float32")
    table[[10, 20, 30, 40]] = [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]]
    catalogue, counts = [10, 20, 30, 40], [4, 3, 2, 1]
    both = embedding(np.eye(2)), embedding(table, mask_zero=True)
    model = TwoTower(*both, ItemFrequency.from_counts(catalogue, counts), temperature=0.5)
    model.compile(keras.optimizers.SGD(1.0))
    model.evaluate([0, 1], [10, 20], verbose=0)
    plain = model.recommender([0, *catalogue], k=3)
    leaning = model.recommender(catalogue, k=2, popularity=-1)
    other_counts = model.recommender(catalogue, k=1, popularity=9, counts=[0, 0, 0, 5])
    model.fit([0, 1], [40, 20], verbose=0)

    scores, ids = map(to_numpy, plain([0, 1], exclude_ids=[[10, 99], [30, 20]]))
    assert_equal(ids, [[20, 30, 40], [10, 40, -1]])
    assert_equal(scores, [[0.5, 0, -1], [0, 0, -np.inf]])
    assert_equal(to_numpy(plain([0], eligible=[False, True, False, True])[1]), [[20, 40, -1]])
    assert_allclose(leaning.predict([0], verbose=0)[0], [[1.56197, 1.14549]], atol=1e-5)
    assert_equal(to_numpy(other_counts([0])[1]), [[40]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["functional", "sequential", "embedding"])
def test_a_shared_layer_is_still_one_after_loading(kind, tmp_path):
    model = trained(TwoTower(*towers.sharing(kind), towers.frequency()), INPUTS, TARGETS)
    loaded = model
    for _ in range(2):
        loaded.save(tmp_path / "model.keras")
        loaded = keras.models.load_model(tmp_path / "model.keras")
    shared = loaded.item_tower if kind == "embedding" else loaded.item_tower.get_layer("shared")
    assert shared is loaded.query_tower.get_layer("shared")
    for each in (model, loaded):
        each.fit(INPUTS, TARGETS, verbose=0, shuffle=False)
    for ours, expected in zip(loaded.get_weights(), model.get_weights(), strict=True):
        assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize("declared", [{"shape": [None]}, {"shape": [3], "batch_size": 4}])
def test_a_sequential_with_an_input_loads_and_serves(declared, tmp_path):
    given = keras.Input(**declared, dtype="int32")
    items = keras.Sequential([keras.Input([], dtype="int32"), keras.layers.Embedding(7, 3)])
    model = TwoTower(keras.Sequential([given, embedding(ITEM_TABLE)]), items, None, padding_id=0)
    x = np.array([[1, 2, 0], [3, 0, 0], [4, 5, 6], [2, 2, 1]])
    model.compile("sgd")
    model.evaluate(x, x, verbose=0)
    model.save(tmp_path / "model.keras")
    recommender = keras.models.load_model(tmp_path / "model.keras").recommender(range(1, 7), k=6)
    scores = ITEM_TABLE[[2, 3, 6, 1]] @ items.get_weights()[0][1:].T
    assert_equal(to_numpy(recommender(x)[1]), 1 + np.argsort(-scores))


@pytest.mark.backends("tensorflow")
def test_a_catalogue_of_the_other_kind_of_id_is_named():
    model = trained(TwoTower(*(embedding(ITEM_TABLE) for _ in range(2)), None), ITEMS, ITEMS)
    with pytest.raises(ValueError, match=r"`catalogue` must hold ids like .* int\d\d, got string"):
        model.recommender(["a", "b"])


def test_weights_load_into_a_model_that_has_seen_no_data(tmp_path):
    def make():
        return TwoTower(
            keras.layers.Embedding(7, 3), keras.Sequential([keras.layers.Embedding(7, 3)]), None
        )

    model, fresh = trained(make(), USERS, ITEMS), make()
    model.save_weights(tmp_path / "model.weights.h5")
    fresh.load_weights(tmp_path / "model.weights.h5")
    assert_equal(fresh.embed_items(range(7)), model.embed_items(range(7)))
    assert_equal(*(to_numpy(each.recommender(range(7))([3])[1]) for each in (model, fresh)))


def test_a_tower_of_an_unregistered_class_is_copied():
    class Doubled(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.table = keras.layers.Embedding(7, 3)

        def call(self, x):
            return 2 * self.table(x["user"])

    x = {"user": USERS}
    model = trained(TwoTower(Doubled(), keras.layers.Embedding(7, 3), None), x, ITEMS)
    expected = np.argsort(-model.embed_queries(x) @ model.embed_items(range(7)).T)
    assert_equal(to_numpy(model.recommender(range(7), k=7)(x)[1]), expected)


RELOAD = """
import json, sys
from tests.frameworks import keras, to_numpy
import tfrs_logq
model, recommender = (keras.models.load_model(path) for path in sys.argv[1:])
x = [[1, 2, 0], [0, 0, 3]]
answers = [each(x, exclude_ids=x)[1] for each in (recommender, model.recommender(range(7), 3, 0.5))]
print(json.dumps([to_numpy(ids).tolist() for ids in answers]))
"""


@pytest.mark.slow
def test_the_files_answer_in_a_new_process_and_on_another_back_end(tmp_path, monkeypatch):
    model = trained(TwoTower(*towers.sharing("functional"), towers.frequency()), INPUTS, TARGETS)
    recommender, paths = (
        model.recommender(range(7), 3, 0.5),
        [tmp_path / f"{n}.keras" for n in "mr"],
    )
    for each, path in zip((model, recommender), paths, strict=True):
        each.save(path)
    if hasattr(keras, "ops"):
        following = {"tensorflow": "jax", "jax": "torch", "torch": "jax"}
        monkeypatch.setenv("KERAS_BACKEND", following[frameworks.NAME])
    expected = to_numpy(recommender(INPUTS[:2], exclude_ids=INPUTS[:2])[1]).tolist()
    assert run_python("-c", RELOAD, *paths) == [expected, expected]


SERVE = """
import json, sys
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
answer = serve(user=tf.constant(["ann", "bo"]), exclude_ids=tf.constant([["x", "?"], ["y", "z"]]))
assert "tfrs_logq" not in sys.modules
print(json.dumps([[name.decode() for name in row] for row in answer["ids"].numpy()]))
"""


@pytest.mark.slow
@pytest.mark.backends("tensorflow")
def test_an_export_with_strings_answers_without_this_package(tmp_path, capsys):
    def tower(names, key=None):
        lookup, given = keras.layers.StringLookup(), keras.Input((), dtype="string", name=key)
        lookup.adapt(names)
        return keras.Model(
            {key: given} if key else given, keras.layers.Embedding(4, 3)(lookup(given))
        )

    users, items = np.array(["ann", "bo", "cy"]), np.array(["x", "y", "z"])
    model = trained(TwoTower(tower(users, "user"), tower(items), None), {"user": users}, items)
    model.save(tmp_path / "model.keras")
    recommender = keras.models.load_model(tmp_path / "model.keras").recommender(items, k=2)
    with pytest.raises(ValueError, match=r"`format` must be .*'onnx'"):
        recommender.export(tmp_path / "out", format="onnx")
    recommender.export(tmp_path / "out", verbose=False)
    assert "Endpoint" not in capsys.readouterr().out
    scores = model.embed_queries({"user": users}) @ model.embed_items(items).T
    for_ann = items[1:][np.argsort(-scores[0, 1:])].tolist()
    assert run_python("-c", SERVE, tmp_path / "out") == [for_ann, ["x", ""]]
