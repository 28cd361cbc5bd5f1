"""Small recommenders, and what a served list is compared with."""

import numpy as np
from numpy.testing import assert_allclose

from tests.frameworks import keras, to_numpy
from tfrs_logq import models
from tfrs_logq.layers import IdEmbedding

SKUS = [f"sku{number}" for number in range(12)]
USERS = [260, -7, 2**40, 0, 31]
PAD, WIDTH, LENGTH = len(SKUS), 8, 4
HISTORIES = np.array([[0, 1, 2, 3], [4, PAD, PAD, PAD], [5, 6, PAD, PAD], [11, 7, 8, PAD]], "int32")
TARGETS = np.array([4, 4, 9, 10], "int32")


def table(ids, **options):
    spread = keras.initializers.RandomNormal(stddev=0.5, seed=len(ids))
    return IdEmbedding(ids, WIDTH, embeddings_initializer=spread, **options)


def ids_input(*shape, name=None):
    return keras.Input(shape, dtype="int32", name=name)


def pooled(items):
    return keras.Sequential([items, keras.layers.GlobalAveragePooling1D()])


def fitted(query_tower, item_tower, x, y=TARGETS, **options):
    model = models.TwoTower(query_tower, item_tower, **options)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(x, y, verbose=0)
    return model


def names(rows):
    return [SKUS[row] for row in rows if row != PAD]


def assert_same_lists(answers, recommender, x, excluded=None, ids=SKUS):
    scores, rows = map(to_numpy, recommender(x, exclude_ids=excluded))
    assert len(answers) == len(rows)
    for answer, own_scores, own_rows in zip(answers, scores, rows, strict=True):
        assert answer.ids == [ids[row] for row in own_rows if row >= 0]
        assert_allclose(answer.scores, own_scores[own_rows >= 0], 1e-4, 1e-5)
        assert not answer.is_fallback
