"""A nine-row log, its embeddings, and what the reference says of it."""

import contextlib

import numpy as np

from tests import reference
from tests.frameworks import embedding as embedding
from tests.frameworks import keras as keras
from tests.frameworks import tf
from tfrs_logq import frequency, losses

IS_KERAS_3 = hasattr(keras, "ops")

USERS = np.array([0, 1, 2, 3, 1, 0, 3, 2, 1])
ITEMS = np.array([0, 1, 2, 1, 3, 4, 0, 0, 2])
WEIGHTS = np.array([1, 2, 0.5, 0, 1, 3, 1, 0.25, 2], np.float32)
COUNTS = np.array([40, 25, 20, 10, 5])
Q = COUNTS / COUNTS.sum()
# Eighths, which float16 and bfloat16 hold exactly.
USER_TABLE = np.round(8 * np.sin(np.arange(1, 13).reshape(4, 3) ** 2)) / 8
ITEM_TABLE = np.round(8 * np.cos(np.arange(1, 16).reshape(5, 3) ** 2)) / 8
# Float32 would merge these neighbours.
BIG_IDS = 2**40 + np.arange(5)
STRING_IDS = np.array(["007", "7", "", "naïve", "a longer id"], object)

LOSSES = {
    "logq": losses.LogQSoftmax,
    "no_positive": losses.NoPositiveSoftmax,
    "refined": losses.RefinedSoftmax,
    "bilateral": lambda **kwargs: losses.BilateralSoftmax(0.5, 2.0, 1.25, **kwargs),
}


def item_frequency(ids=BIG_IDS):
    return frequency.ItemFrequency.from_counts(ids, COUNTS)


def scores(queries, candidates):
    if IS_KERAS_3:
        return keras.ops.matmul(queries, keras.ops.transpose(candidates))
    return tf.matmul(queries, candidates, transpose_b=True)


def id_input(name, dtype="int64"):
    return keras.Input((), dtype=dtype, name=name)


def batches(data, size=4):
    return tf.data.Dataset.from_tensor_slices(data).batch(size)


def features():
    return {"user": USERS, "item": ITEMS, "id": BIG_IDS[ITEMS]}


def reference_losses(loss, queries, candidates, **options):
    """`reference.row_losses`, with the settings in `LOSSES`."""
    settings = {"t1": 0.5, "t2": 2.0, "w": 1.25} if loss == "bilateral" else {}
    return reference.row_losses(loss, queries, candidates, **settings, **options)


def row_losses(loss, rows=slice(None), tables=(USER_TABLE, ITEM_TABLE), corrected=True, **options):
    """The reference's losses for one batch of the log: with q and hit removal, or with neither."""
    items = ITEMS[rows]
    if corrected:
        options = {"q": Q[items], "ids": items, "remove_hits": True, **options}
    return reference_losses(loss, tables[0][USERS[rows]], tables[1][items], **options)


def gradient(function, point):
    """By central differences, in float64."""
    directions = np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([reference.slope(function, point, d) for d in directions], point.shape)


def descend(loss_of, rate, size=4):
    """The two tables after an epoch of plain SGD on `loss_of(rows, tables)`."""
    both = np.concatenate([USER_TABLE, ITEM_TABLE])
    for start in range(0, len(USERS), size):
        rows = slice(start, start + size)
        both = both - rate * gradient(lambda t, rows=rows: loss_of(rows, (t[:4], t[4:])), both)
    return both


def tables(model):
    """A model's two tables, in the form that `descend` gives."""
    return np.concatenate([model.get_layer(name).get_weights()[0] for name in ("users", "items")])


@contextlib.contextmanager
def policy(name):
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy("float32")
