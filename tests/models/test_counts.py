"""`frequency="auto"` counts the real item ids of each `fit`'s own training rows."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frameworks import keras, to_numpy
from tests.models import towers
from tests.models.towers import COUNTS, INPUTS, ITEMS, TARGETS, USER_TABLE, USERS, plain
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


def assert_counts(model, counts):
    expected = np.maximum(counts, 0.5) / np.sum(counts)
    assert_allclose(to_numpy(model.frequency(np.arange(len(counts)))), expected, rtol=1e-6)


def test_each_fit_counts_its_own_rows_also_after_loading(tmp_path):
    model = plain()
    with pytest.raises(ValueError, match="no counts until `fit`"):
        model.evaluate(USERS, ITEMS)
    model.fit(USERS, ITEMS, validation_split=0.25, verbose=0)
    assert_counts(model, [0, 3, 1, 1, 1, 0, 0])
    loss = model.fit(USERS, ITEMS, verbose=0).history["loss"]
    assert_allclose(loss, towers.rows(USER_TABLE[USERS], ITEMS).mean(), rtol=1e-5)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert_counts(loaded, COUNTS)
    loaded.fit(USERS, [6] * 7 + [0], verbose=0)
    assert_counts(loaded, [1, 0, 0, 0, 0, 0, 7])


def test_padding_of_the_targets_and_of_the_inputs_does_not_count():
    model = plain(padding_id=0, negatives="mixed", num_uniform=2)
    model.fit(INPUTS, {"item_ids": TARGETS}, verbose=0)
    assert_counts(model, [0, 2, 2, 1, 0, 1])


def test_item_0_is_not_taken_for_padding_unless_that_is_meant():
    def fit(**options):
        both = keras.layers.Embedding(7, 2), keras.layers.Embedding(7, 2, mask_zero=True)
        return towers.trained(TwoTower(*both, **options), USERS, ITEMS - 1)

    with pytest.raises(ValueError, match=r"drop `mask_zero`.*pass `padding_id=0`"):
        fit()
    assert_counts(fit(padding_id=0), [0, 2, 1, 1, 1])


def test_equal_counts_are_no_slip():
    model = TwoTower(keras.layers.Embedding(30, 2), keras.layers.Embedding(30, 2))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*same count")
        towers.trained(model, range(30), range(30))


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 4

    def __getitem__(self, number):
        return USERS[2 * number : 2 * number + 2], ITEMS[2 * number : 2 * number + 2]


def test_a_loader_is_counted_in_one_pass_and_a_generator_is_refused():
    model = plain()
    with pytest.raises(ValueError, match=r"generator.*ItemFrequency.*StreamingFrequency"):
        model.fit(Batches()[number] for number in range(4))
    model.fit(Batches(), verbose=0)
    assert_counts(model, COUNTS)
    assert_allclose(model.embed_queries(Batches()), USER_TABLE[USERS])


def test_a_generator_keeps_its_first_batch():
    batches = [Batches()[number] for number in range(4)]
    losses = [towers.rows(USER_TABLE[users], items) for users, items in batches]
    loss = plain(towers.frequency()).evaluate((batch for batch in batches), steps=4, verbose=0)
    assert_allclose(loss, np.mean(losses), rtol=1e-5)


def test_tf_data():
    tf = pytest.importorskip("tensorflow")
    data, model = tf.data.Dataset.from_tensor_slices((USERS, ITEMS)).batch(4), plain()
    with pytest.raises(ValueError, match=r"has no end.*StreamingFrequency"):
        model.fit(data.repeat(), steps_per_epoch=2)
    once = iter(list(data))
    used_up = tf.data.Dataset.from_generator(lambda: once, output_signature=data.element_spec)
    with pytest.raises(ValueError, match="read only once"):
        model.fit(used_up)
    model.fit(data.repeat().filter(lambda *_: True), steps_per_epoch=2, epochs=2, verbose=0)
    assert_counts(model, 2 * COUNTS)


def test_a_given_table_is_left_alone():
    model = plain(table := towers.frequency())
    model.fit(USERS, [1] * 8, verbose=0)
    assert model.frequency is table and plain(None).frequency is None
    assert_counts(model, COUNTS)
    with pytest.raises(ValueError, match="`frequency` must be one of"):
        plain("automatic")
