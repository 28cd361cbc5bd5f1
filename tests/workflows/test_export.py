"""Serving without this package."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import models, toy
from tests.workflows.processes import run_python
from tests.workflows.toy import keras
from tfrs_logq import losses

pytestmark = pytest.mark.both_keras

SERVE = """
import json, sys
sys.modules["tfrs_logq"] = sys.modules["tensorflow_recommenders"] = None
import tensorflow as tf

scores, ids = tf.saved_model.load(sys.argv[1])(tf.range(4, dtype=tf.int64))
print(json.dumps([scores.numpy().tolist(), ids.numpy().tolist()]))
"""


@pytest.mark.slow
@pytest.mark.keras2
def test_a_trained_model_serves_through_brute_force(tmp_path):
    import tensorflow_recommenders as tfrs

    task = models.head_class("task")(losses.RefinedSoftmax(), frequency=toy.item_frequency())
    model = models.recommender(task)
    model.compile(keras.optimizers.SGD(0.1))
    model.fit(toy.batches(toy.features(), 9), verbose=0)
    index = tfrs.layers.factorized_top_k.BruteForce(model.users, k=3)
    index.index(model.items(np.arange(5)), tf.constant(toy.BIG_IDS))
    index(tf.range(4, dtype=tf.int64))
    tf.saved_model.save(index, str(tmp_path))

    scores, ids = run_python("-c", SERVE, tmp_path)
    trained = toy.descend(lambda rows, t: toy.row_losses("refined", rows, t).sum(), 0.1, 9)
    expected = trained[:4] @ trained[4:].T
    assert ids == toy.BIG_IDS[np.argsort(-expected)[:, :3]].tolist()
    assert_allclose(scores, -np.sort(-expected)[:, :3], atol=1e-5)
