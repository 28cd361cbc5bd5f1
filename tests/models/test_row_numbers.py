"""A number that goes straight into a table has to be one of its rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests import frameworks
from tests.frameworks import embedding, keras
from tests.models import towers
from tests.models.towers import INPUTS, ITEM_TABLE, ITEMS, TARGETS, USER_TABLE, USERS, plain
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


@pytest.fixture(scope="module")
def model():
    model = plain(towers.frequency())
    model.fit(USERS, ITEMS, verbose=0)
    return model


@pytest.mark.parametrize("wrong", [-1, 7, 1.5, np.nan])
def test_every_door_refuses_it(model, wrong):
    recommender, ids = model.recommender(range(7)), [1, wrong]
    attempts = [
        ("x", lambda: recommender(ids)),
        ("x", lambda: recommender(frameworks.constant(np.array(ids)))),
        ("x", lambda: model.embed_queries(ids)),
        ("x", lambda: model.predict(ids, verbose=0)),
        ("x", lambda: model.fit(ids, [1, 2])),
        ("y", lambda: model.fit([1, 2], ids)),
        ("y", lambda: model.evaluate([1, 2], {"item_ids": ids})),
        ("y", lambda: model.train_on_batch([1, 2], ids)),
        ("validation_data", lambda: model.fit([1, 2], [1, 2], validation_data=(ids, [1, 2]))),
        ("catalogue", lambda: model.recommender(ids)),
    ]
    for name, attempt in attempts:
        with pytest.raises(ValueError, match=f"`{name}` goes .* 0 to 6. It holds {wrong}"):
            attempt()


def test_a_missing_value_is_refused(model):
    with pytest.raises(ValueError, match="`x`"):
        model.embed_queries(pd.Series([1, None], dtype="Int64"))


@pytest.mark.keras3  # The Embedding of Keras 2 raises for -1 itself.
def test_only_a_history_may_hold_the_padding_id():
    x, y = (np.where(ids == 0, -1, ids) for ids in (INPUTS, TARGETS))
    model = plain(padding_id=-1)
    model.fit(x, y, verbose=0)
    with pytest.raises(ValueError, match="It holds -2"):
        model.fit(x - (x < 0), y)
    with pytest.raises(ValueError, match="It holds -1"):
        plain(padding_id=-1).fit([-1, 0, 1], y)


def test_a_wrong_batch_of_a_generator_spoils_no_weight():
    model = TwoTower(embedding(USER_TABLE), embedding(ITEM_TABLE), None)
    model.compile(keras.optimizers.SGD(1.0))
    batches = ((USERS - 1, ITEMS) for _ in range(2))
    if frameworks.NAME == "jax":
        assert np.isnan(model.fit(batches, steps_per_epoch=1, verbose=0).history["loss"]).all()
    else:
        with pytest.raises(Exception, match="whole numbers from 0 to 6"):
            model.fit(batches, steps_per_epoch=1, verbose=0)
    assert_equal(model.embed_queries(range(7)), USER_TABLE)
    assert_equal(model.embed_items(range(7)), ITEM_TABLE)


def test_an_input_of_half_precision_would_round_ids():
    given = keras.Input((), dtype="float16")
    tower = keras.Model(given, embedding(np.arange(3000, dtype="float32")[:, None])(given))
    model = TwoTower(tower, keras.layers.Embedding(2, 1))
    assert_allclose(model.embed_queries([2047]), [[2047]])
    with pytest.raises(ValueError, match=r'would be rounded.*dtype="int32"'):
        model.embed_queries([2049])
