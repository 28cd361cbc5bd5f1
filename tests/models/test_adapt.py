"""`adapt` gives towers that were trained elsewhere a recommender, and trains nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.frameworks import embedding, keras, tf, to_numpy
from tests.models.export.towers import (
    HISTORIES,
    PAD,
    SKUS,
    TARGETS,
    assert_same_lists,
    names,
    table,
)
from tests.models.test_counts import assert_counts
from tests.models.towers import COUNTS, ITEM_TABLE, ITEMS, USER_TABLE, USERS, frequency
from tfrs_logq import serving
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


def uncompiled(*arguments):
    return TwoTower(embedding(USER_TABLE), embedding(ITEM_TABLE), *arguments, temperature=0.5)


@pytest.mark.parametrize("as_batches", [False, True])
def test_it_counts_and_recommends_with_the_weights_as_they_were(as_batches):
    class Batches(getattr(keras.utils, "PyDataset", keras.utils.Sequence)):
        parts = ((USERS[:5], ITEMS[:5]), (USERS[5:], ITEMS[5:]))
        __getitem__, __len__ = parts.__getitem__, parts.__len__

    model = uncompiled()
    with pytest.raises(ValueError, match="Call `fit` or `adapt` first"):
        model.recommender(range(7))
    model.adapt(*([Batches()] if as_batches else [USERS, ITEMS]))
    assert_counts(model, COUNTS)
    scores, best = map(to_numpy, model.recommender(range(7), k=7, popularity=1)([0, 1]))
    expected = USER_TABLE[:2] @ ITEM_TABLE.T + 0.5 * np.log((COUNTS / 8 + 1 / 7) / 2)
    assert_equal(best, np.argsort(-expected))
    assert_allclose(scores, -np.sort(-expected), atol=1e-5)


def test_a_table_of_ones_own_stays_as_it_is():
    model = uncompiled(frequency())
    model.adapt(USERS, [1] * 8)
    assert_counts(model, COUNTS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((USERS,), "`y` must be the item ids"),
        ((USERS, ITEMS[:3]), "one number of rows"),
        ((USERS, ITEMS + 5), "whole numbers from 0 to 6"),
        ((iter([(USERS, ITEMS)]),), "`adapt` reads all of `x`, which is a generator"),
        ((iter([USERS]), ITEMS), "`y` must be None"),
        ((USERS, {"item_ids": ITEMS, "genre": ITEMS}), "look each item's features up by id"),
        ((USERS, {"movie": ITEMS, "genre": ITEMS}), "look each item's features up by id"),
    ],
)
def test_bad_data_changes_nothing(data, message):
    model = uncompiled()
    model.adapt(USERS, ITEMS)
    with pytest.raises(ValueError, match=message):
        model.adapt(*data)
    assert_counts(model, COUNTS)


@pytest.mark.slow
def test_the_length_and_the_padded_side_are_the_latest_datas(tmp_path):
    items = table(SKUS)
    model = TwoTower(keras.Sequential([keras.Input([None], dtype="int32"), Weighted(items)]), items)
    model.adapt(HISTORIES, TARGETS)
    before = HISTORIES[:, 2::-1].copy()
    model.adapt(before, TARGETS)
    recommender = model.recommender(range(PAD))
    recommender.export(tmp_path, format="onnx")
    answers = serving.load(tmp_path).recommend_batch(list(map(names, before)))
    assert_same_lists(answers, recommender, before, before)


class Weighted(keras.layers.Layer):
    """Only the first and the last position count, so the length and the side both show."""

    def __init__(self, items):
        super().__init__()
        self.items = items

    def call(self, history):
        vectors = self.items(history)
        return vectors[:, 0] + 2 * vectors[:, -1]


@pytest.mark.keras2
def test_the_towers_of_a_tfrs_model_on_strings(tmp_path):
    def tower(ids):
        lookup = keras.layers.StringLookup(vocabulary=ids)
        return keras.Sequential([lookup, keras.layers.Embedding(len(ids) + 1, 4)])

    users, items = tower(["ann", "bo"]), tower(SKUS)
    scores = (users(tf.constant(["bo"])) @ tf.transpose(items(tf.constant(SKUS)))).numpy()[0]
    model = TwoTower(users, items)
    rows = ["ann", "bo", "bo"], ["sku1", "sku1", "sku2"]
    model.adapt(tf.data.Dataset.from_tensor_slices(rows).batch(2))
    assert_allclose(model.frequency(["sku1", "sku2"]), [2 / 3, 1 / 3])
    model.recommender(SKUS, k=3).export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    answer = served.serve(["bo"], [["sku0"]])
    assert [x.decode() for x in answer["ids"].numpy()[0]] == names(1 + np.argsort(-scores[1:])[:3])
    with pytest.raises(
        ValueError, match="`adapt` reads all of `x`, which is a dataset that has no"
    ):
        model.adapt(tf.data.Dataset.from_tensors(rows).repeat())
