"""The exports that are pinned in `tests/serving/fixtures`, which must not be written again."""

import numpy as np

from tests.frameworks import keras
from tests.models.export.towers import fitted, ids_input, pooled
from tfrs_logq.counting import Blend, Counts, Weights
from tfrs_logq.layers import IdEmbedding

VECTORS = np.float32([[1, 0], [0.5, 0.5], [0, 1], [-1, 0]])
TARGETS = np.int32([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])


def table(ids, vectors):
    layer = IdEmbedding(ids, 2)
    layer.embeddings.assign(vectors)
    return layer


def export_history(path, **options):
    """The query is the mean of the latest two items."""
    items = table(list("abcd"), VECTORS)
    model = fitted(pooled(items), items, np.int32([[0, 1], [2, 4]] * 5), TARGETS, temperature=0.5)
    model.recommender(range(4)).export(path, format="onnx", **options)


def export_blend(path):
    """The same tower, in format version 2. Item d follows item a, and sells best of late."""
    followers, strengths = np.int32([[3], [0], [0], [0]]), np.float32([[5], [0], [0], [0]])
    counts = Counts(np.float32([4, 3, 2, 2]), np.float32([0.5, 0.5, 1, 2]), followers, strengths)
    export_history(path, blend=Blend(counts, Weights(1, follows=2), Weights(1, own=-3)))


def export_features(path):
    """The query is the user's vector, plus `taste`, plus the latest three items times `dwell`."""
    items, users = table([10, 20, 30, 40], VECTORS), table(["ann", "260"], np.eye(2, dtype="f"))
    x = {
        "user": ids_input(),
        "history": ids_input(3),
        "dwell": keras.Input([3]),
        "taste": keras.Input([2]),
    }
    weighted = keras.layers.Dot(1)([items(x["history"]), x["dwell"]])
    tower = keras.Model(x, keras.layers.Add()([users(x["user"]), x["taste"], weighted]))
    rows = {
        "user": np.int32([0, 1] * 5),
        "history": np.int32([[0, 1, 2], [4, 4, 3]] * 5),
        "dwell": np.float32([[1, 2, 3], [0, 0, 1]] * 5),
        "taste": np.zeros((10, 2), "f"),
    }
    recommender = fitted(tower, items, rows, TARGETS).recommender(range(4), popularity=-1.0)
    told = {"per_position": {"dwell": 0}, "example": rows}
    recommender.export(path, format="onnx", seen=[[0, 1]], **told)
