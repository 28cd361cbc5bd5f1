"""Small towers and a small log, on any Keras."""

import numpy as np

from tests import reference
from tests.frameworks import embedding, keras
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower

_random = np.random.default_rng(0)
USER_TABLE, ITEM_TABLE = _random.normal(size=(2, 7, 3)).astype("float32")
USERS, ITEMS = np.array([0, 1, 2, 3, 4, 5, 6, 0]), np.array([1, 1, 2, 3, 1, 4, 5, 2])
COUNTS = np.bincount(ITEMS, minlength=7)
# Padded at the end, at the front, and not at all. 6 is the other padding id.
INPUTS = np.array([[1, 2, 0], [0, 0, 3], [4, 1, 5]])
TARGETS = np.array([[2, 3, 0], [0, 3, 1], [1, 5, 2]])


def frequency():
    return ItemFrequency.from_counts(range(1, 6), COUNTS[1:6])


def trained(model, x, y, **options):
    model.compile(keras.optimizers.Adam(0.1))
    model.fit(x, y, verbose=0, shuffle=False, **options)
    return model


def plain(*arguments, **options):
    """Two tables that training leaves as they are."""
    model = TwoTower(embedding(USER_TABLE), embedding(ITEM_TABLE), *arguments, **options)
    model.compile(keras.optimizers.SGD(0.0))
    return model


def rows(queries, items, table=ITEM_TABLE, **options):
    q = COUNTS[items] / COUNTS.sum()
    given = {"q": q, "ids": items, "remove_hits": True, **options}
    return reference.row_losses("logq", queries, table[items], **given)


def functional(layers, shape=(), key=None):
    x = given = keras.Input(shape, dtype="int32", name=key)
    for layer in layers:
        x = layer(x)
    return keras.Model({key: given} if key else given, x)


def sharing(kind):
    """A sequence tower and an item tower around one embedding."""
    shared = embedding(ITEM_TABLE, mask_zero=True, name="shared")
    query, item = [shared, keras.layers.Dense(3)], [shared, keras.layers.Dense(3)]
    if kind == "functional":
        return functional(query, (3,)), functional(item)
    if kind == "sequential":
        return keras.Sequential(query), keras.Sequential(item)
    return functional(query, (3,)), shared
