"""`TwoTower` and its recommender: answers, files and exports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests import frameworks
from tests.frameworks import embedding, keras, to_numpy
from tests.models import towers
from tests.models.towers import INPUTS, ITEM_TABLE, ITEMS, TARGETS, USERS, trained
from tests.workflows.processes import run_python
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models import TwoTower

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]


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


def test_dwell_times_beside_a_masked_history():
    """Keras's Concatenate gives this tower's output a mask that is all true."""
    x = {"ids": keras.Input((3,), dtype="int32", name="ids")}
    x["dwell"] = keras.Input((3, 1), name="dwell")
    table = embedding(np.float32([[0], [1], [-1]]), mask_zero=True)
    tower = keras.Model(x, keras.layers.Concatenate()([table(x["ids"]), x["dwell"]]))
    given = {"ids": np.array([[1, 2, 0]]), "dwell": np.float32([[[5], [7], [0]]])}
    model = TwoTower(tower, embedding(ITEM_TABLE[:, :2]), None, padding_id=0)
    assert_equal(model.embed_queries(given), [[-1, 7]])


@pytest.mark.parametrize("kind", ["positions", "pooled"])
def test_nothing_but_padding_gets_an_empty_list(kind):
    items = IdEmbedding(6, 3)
    last = [keras.layers.Dense(3)] + [keras.layers.GlobalMaxPooling1D()] * (kind == "pooled")
    tower = towers.functional([keras.layers.Embedding(7, 3), *last], (None,))
    model = trained(TwoTower(tower, items), np.array([[1, 2, 6], [3, 6, 6]]), np.array([3, 4]))
    recommender = model.recommender(range(6), k=2)
    scores, ids = map(to_numpy, recommender([[6, 6, 6], [6, 0, 6]]))
    assert_equal((ids[0], scores[0]), ([-1, -1], [-np.inf, -np.inf]))
    assert (ids[1] >= 0).all()
    with pytest.raises(ValueError, match="length 0"):
        recommender([[]])


@pytest.mark.parametrize("num_others", [1, 4])
def test_inputs_with_different_numbers_of_rows_raise(num_others):
    """One row would be broadcast, and JAX pads three rows and four to one size."""
    x = {name: keras.Input((), dtype="int32", name=name) for name in ("user", "other")}
    tower = keras.Model(x, keras.layers.Add()([embedding(ITEM_TABLE)(part) for part in x.values()]))
    model = trained(TwoTower(tower, embedding(ITEM_TABLE), None), dict.fromkeys(x, ITEMS), ITEMS)
    given = {"user": np.arange(3), "other": np.arange(num_others)}
    for answer in (model.recommender(range(7)), model.predict_on_batch):
        with pytest.raises(ValueError, match="one number of rows"):
            answer(given)


def test_a_data_frame_of_exclusions_and_a_range_that_is_too_long():
    model = towers.plain()
    model.fit(USERS.astype("uint64"), ITEMS.astype("uint64"), verbose=0)
    best = np.argsort(-towers.USER_TABLE[:2] @ ITEM_TABLE.T)
    recommender = model.recommender(range(7), k=1)
    assert_equal(
        to_numpy(recommender([0, 1], exclude_ids=pd.DataFrame(best[:, :2]))[1]), best[:, 2:3]
    )
    assert_equal(recommender.predict(USERS[:2], batch_size=1, verbose=0)[1], best[:, :1])
    with pytest.raises(ValueError, match="`catalogue` may list at most 500,000,000"):
        model.recommender(range(10**11))


@pytest.mark.backends("jax")
def test_many_batch_sizes_take_few_compilations_and_no_other_query_is_run():
    traces = []

    class Mean(keras.layers.Layer):
        def call(self, vectors):
            traces.append(vectors.shape)
            return keras.ops.sum(vectors, 1) / vectors.shape[1]

    table = ITEM_TABLE * (np.arange(7) > 0)[:, None]
    tower = keras.Sequential([embedding(table), Mean()])
    model = TwoTower(tower, embedding(ITEM_TABLE), None, padding_id=0)
    model.compile(keras.optimizers.SGD(0.0))
    model.evaluate(np.ones((2, 8), int), np.array([1, 2]), verbose=0)
    recommender, random = model.recommender(range(1, 7), k=1), np.random.default_rng(0)
    traces.clear()
    for length in (2, 3):
        for count in (1, 2, 3, 4):
            x = random.integers(1, 7, (count, length))
            scores = table[x].sum(1) / length @ ITEM_TABLE[1:].T
            assert_allclose(recommender(x)[0][:, 0], scores.max(1), atol=1e-5)
    assert len(traces) <= 4 and {shape[1] for shape in traces} == {2, 3}


@pytest.mark.backends("jax")
def test_an_odd_catalogue_under_data_parallel():
    with keras.distribution.DataParallel().scope():
        model = towers.plain()
        model.fit(USERS, ITEMS, batch_size=8, verbose=0)
        ids = model.recommender(range(7), k=7).predict(range(3), verbose=0)[1]
    assert_equal(ids, np.argsort(-towers.USER_TABLE[:3] @ ITEM_TABLE.T))


@pytest.mark.backends("tensorflow")
def test_an_export_names_its_inputs_and_takes_the_ids_of_training(tmp_path):
    import tensorflow as tf

    x = {name: keras.Input((), dtype="int64", name=name) for name in ("user", "day")}
    tower = keras.Model(x, embedding(ITEM_TABLE)(x["user"]) + embedding(ITEM_TABLE)(x["day"]))
    model = trained(TwoTower(tower, embedding(ITEM_TABLE)), dict.fromkeys(x, USERS), ITEMS)
    signature = dict.fromkeys(x, tf.TensorSpec([None], tf.int64))
    model.recommender(range(7)).export(tmp_path, verbose=False, input_signature=signature)
    served = tf.saved_model.load(str(tmp_path))
    serve = served.signatures["serving_default"]
    inputs = serve.structured_input_signature[1]
    assert {name: spec.dtype for name, spec in inputs.items()} == dict.fromkeys(
        ["user", "day", "exclude_ids"], tf.int64
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="whole numbers from 0 to 6"):
        serve(**{name: -tf.ones([1] * spec.shape.rank, tf.int64) for name, spec in inputs.items()})


@pytest.mark.backends("tensorflow")
def test_an_export_on_ragged_histories(tmp_path):
    import tensorflow as tf

    class Sum(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = self.add_weight(name="table", shape=(7, 3))

        def call(self, lists):
            return tf.reduce_sum(tf.gather(tf.convert_to_tensor(self.table), lists), 1)

    x = tf.ragged.constant([[1, 2], [3], []], tf.int64)
    model = trained(TwoTower(Sum(), embedding(ITEM_TABLE)), x, ITEMS[1:4])
    model.recommender(range(7), k=1).export(tmp_path, verbose=False)
    best = np.argmax(model.embed_queries(x) @ model.embed_items(range(7)).T, 1)
    served = tf.saved_model.load(str(tmp_path))
    answer = served.serve(x, tf.zeros((3, 0), tf.int64))
    assert_equal(answer["ids"].numpy()[:, 0], [*best[:2], -1])
    with pytest.raises(ValueError, match="`negative_ids` must be a dense"):
        model.fit(x, {"item_ids": ITEMS[1:4], "negative_ids": x})


RELOAD = """
import json, sys
from tests.frameworks import keras, to_numpy
import tfrs_logq
model, recommender = (keras.models.load_model(path) for path in sys.argv[1:])
x = [[1, 2, 0], [0, 0, 3]]
answers = [each(x, exclude_ids=x)[1] for each in (recommender, model.recommender(range(7), 3, 0.5))]
print(json.dumps([to_numpy(ids).tolist() for ids in answers]))
"""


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
    with pytest.raises(ValueError, match=r"`format` must be .*'tflite'"):
        recommender.export(tmp_path / "out", format="tflite")
    recommender.export(tmp_path / "out", verbose=False)
    assert "Endpoint" not in capsys.readouterr().out
    scores = model.embed_queries({"user": users}) @ model.embed_items(items).T
    for_ann = items[1:][np.argsort(-scores[0, 1:])].tolist()
    assert run_python("-c", SERVE, tmp_path / "out") == [for_ann, ["x", ""]]


@pytest.mark.backends("torch")
def test_a_state_dict_loads_into_another_model():
    first, second = (
        trained(TwoTower(keras.layers.Embedding(7, 3), keras.layers.Embedding(7, 3)), USERS, ITEMS)
        for _ in range(2)
    )
    second.load_state_dict(first.state_dict())
    assert_equal(second.get_weights(), first.get_weights())
