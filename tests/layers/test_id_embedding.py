import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.frameworks import NAME, constant, keras, result, to_numpy, value_and_gradients
from tfrs_logq._frameworks import xp
from tfrs_logq._keras import tables
from tfrs_logq.layers import IdEmbedding

pytestmark = pytest.mark.both_keras

TEXTS = ["", "a\nb", "nul\0", "nul", "日本\U0001f600", "\udc80\xff"]
FEATURES = np.random.default_rng(0).normal(size=(6, 3))


def in_model(layer, dtype="int32"):
    rows = keras.Input((None,), dtype=dtype)
    return keras.Model(rows, layer(rows))


@pytest.mark.parametrize(
    "ids",
    [TEXTS, [""], [2**63 - 1, -(2**63), 2**32, 0], [2**64 - 1, 1], np.array(["b", "a"]), range(3)],
)
def test_ids_come_back_exactly(ids):
    layer = IdEmbedding(ids, 2)
    assert layer.ids.tolist() == list(ids)
    assert (layer._num_rows, layer._has_own_ids) == (len(ids), True)


def test_a_number_stands_for_its_range():
    layer = IdEmbedding(3, 2)
    assert (layer.ids.tolist(), layer._has_own_ids) == ([0, 1, 2], False)
    assert [tuple(weight.shape) for weight in layer.weights] == [(3, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": ["a", "b", "a"]}, "distinct, got 'a' 2 times"),
        ({"ids": np.array([7, 1, 7])}, "distinct, got 7 2 times"),
        ({"ids": ["1", 2]}, "only texts or only integers"),
        ({"ids": np.array([1.0, 2.0])}, "only texts or only integers"),
        ({"ids": [2**63, -1]}, "64 bits"),
        ({"ids": {"a", "b"}}, "got a set"),
        ({"ids": "items.txt"}, "got a str"),
        ({"ids": []}, "N above 0"),
        ({"ids": 0}, "`ids` must be an integer of at least 1"),
        ({"width": 0}, "`width`"),
        ({"features": FEATURES[:5]}, r"shape \[6, F\], got \(5, 3\)"),
        ({"features": [["red"]] * 6}, "array of numbers"),
        ({"features": FEATURES * [[1], [1], [np.nan], [1], [1], [1]]}, "row 2 is not"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        IdEmbedding(**{"ids": 6, "width": 2, **arguments})


@pytest.mark.parametrize("normalize", [False, True])
def test_a_vector_is_the_row_plus_the_projected_features(normalize):
    layer = IdEmbedding(TEXTS, 4, features=FEATURES, normalize=normalize)
    start, projection = layer.get_weights()[:2]
    assert not start.any()
    table = np.random.default_rng(1).normal(size=(6, 4))
    layer.embeddings.assign(table.astype("float32"))
    expected = table + FEATURES @ projection
    if normalize:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    rows = np.array([[5, 0, 6], [6, 2, 2]])
    assert_allclose(result(layer, rows), np.vstack([expected, np.zeros(4)])[rows], atol=1e-6)
    assert len(layer.trainable_weights) == 2


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_the_next_layer_sees_the_padding_as_masked(dtype):
    layer = IdEmbedding(3, 2)
    rows = keras.Input((None,), dtype=dtype)
    pooled = keras.Model(rows, keras.layers.GlobalAveragePooling1D()(layer(rows)))
    mean = pooled.predict(np.array([[0, 3, 2]]), verbose=0)
    assert_allclose(mean[0], layer.get_weights()[0][[0, 2]].mean(0), atol=1e-7)


@pytest.mark.parametrize("row", [-1, 4, 1.5, np.nan])
def test_a_number_outside_the_table_raises_or_gives_nan(row):
    layer, rows = IdEmbedding(3, 2), np.array([[0, 3, row]])
    with pytest.raises(ValueError, match=f"from 0 to 2, or 3 for padding. It got {row}"):
        layer(rows)
    if NAME != "torch":
        model = in_model(layer, "float32")
        model.compile(jit_compile=True)
        assert np.isnan(model.predict(rows, verbose=0)[0, :, 0]).tolist() == [False, False, True]


def test_a_narrow_dtype_neither_wraps_nor_rounds():
    layer = IdEmbedding(2050, 1)
    assert_array_equal(to_numpy(layer(np.uint8([2, 255]))), layer.get_weights()[0][[2, 255]])
    with pytest.raises(ValueError, match="exact only up to 2047"):
        layer(constant(np.float16([2049])))


@pytest.mark.backends("tensorflow")
def test_ragged_rows_give_ragged_vectors():
    import tensorflow as tf

    layer = IdEmbedding(3, 2)
    vectors = layer(tf.ragged.constant([[2, 0], [1]]))
    assert vectors.row_lengths().numpy().tolist() == [2, 1]
    assert_array_equal(vectors.flat_values, layer.get_weights()[0][[2, 0, 1]])


def assert_same(copy, model):
    assert copy.layers[-1].ids.tolist() == model.layers[-1].ids.tolist()
    rows = np.arange(7)[None]
    assert_array_equal(to_numpy(copy(rows)), to_numpy(model(rows)))


@pytest.mark.parametrize("ids", [TEXTS, 2**40 + np.arange(6), 6])
def test_a_keras_file_holds_ids_and_features_outside_its_config(ids, tmp_path):
    model = in_model(IdEmbedding(ids, 4, features=FEATURES, normalize=True))
    model.save(path := str(tmp_path / "model.keras"))
    assert_same(keras.models.load_model(path), model)
    config = json.loads(zipfile.ZipFile(path).read("config.json"))["config"]["layers"][-1]
    assert not {"ids", "features"} & config["config"].keys()


def test_a_copy_from_the_config_is_refused_until_it_has_the_weights():
    model = in_model(IdEmbedding(TEXTS, 4, features=FEATURES))
    copy = keras.models.clone_model(model)
    with pytest.raises(ValueError, match="holds no `ids`"):
        _ = copy.layers[-1].ids
    with pytest.raises(ValueError, match="holds no `features`"):
        copy.layers[-1](np.array([0]))
    copy.set_weights(model.get_weights())
    assert_same(copy, model)


def test_a_weight_file_with_other_ids_is_refused_and_changes_nothing(tmp_path):
    model, same, other = (in_model(IdEmbedding(ids, 4)) for ids in (TEXTS, TEXTS, TEXTS[::-1]))
    model.save_weights(path := str(tmp_path / "model.weights.h5"))
    same.load_weights(path)
    assert_same(same, model)
    before = other.get_weights()
    with pytest.raises(ValueError, match="warm_start"):
        other.load_weights(path)
    assert_array_equal(other.get_weights()[0], before[0])


@pytest.mark.backends("tensorflow", "torch")
def test_the_frameworks_own_checkpoint_keeps_each_row_with_its_id(tmp_path):
    saved, fresh = (IdEmbedding(TEXTS[::s], 4, features=FEATURES[::s]) for s in (1, -1))
    if NAME == "torch":
        fresh.load_state_dict(saved.state_dict())
    else:
        import tensorflow as tf

        path = tf.train.Checkpoint(table=saved).write(str(tmp_path / "table"))
        tf.train.Checkpoint(table=fresh).read(path).assert_consumed()
    assert_same(in_model(fresh), in_model(saved))


@pytest.mark.parametrize("length", [1e-20, 1e-8, 0.001])
def test_a_very_short_vector_is_a_unit_vector_with_a_bounded_gradient(length):
    layer = IdEmbedding(1, 2, features=[[1.0]], normalize=True)
    layer.set_weights([np.zeros((1, 2)), np.float32([[length, 0]]), np.ones((1, 1))])
    value, gradients = value_and_gradients(
        lambda rows: layer(rows), {"rows": constant([0])}, [], variables={"row": layer.embeddings}
    )
    assert np.abs(gradients["row"]).max() <= 100.001
    if length > 1e-19:  # Below that, its square is 0 in float32.
        assert_allclose([value[0], gradients["row"][0]], [[1, 0], [0, 100]], atol=1e-3)


@pytest.mark.keras3
def test_a_mixed_precision_model_never_casts_the_whole_table(monkeypatch):
    layer, dtypes = IdEmbedding(3, 2), set()
    monkeypatch.setattr(tables, "value", lambda x: dtypes.add(xp.dtype(x.value)) or x.value)
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        keras.Sequential([layer, keras.layers.Dense(2)])(np.int32([[0, 3]]))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert dtypes == {"float32"}


def test_a_large_table_starts_as_an_embedding_does():
    def drawn(seed):
        keras.utils.set_random_seed(seed)
        return IdEmbedding(2**16 + 5, 64).get_weights()[0]

    first = drawn(0)
    assert (first == drawn(0)).all() and (first != drawn(1)).mean() > 0.99
    assert len(np.unique(first[:, :4], axis=0)) == len(first) and np.abs(first).max() <= 0.05
    assert_allclose([first.mean(), first.std()], [0, 0.1 / 12**0.5], atol=1e-4)
