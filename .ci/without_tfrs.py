"""Run where neither TFRS nor tf-keras is installed, as on macOS."""

import importlib.util
import math

import tensorflow as tf

import tfrs_logq

assert importlib.util.find_spec("tensorflow_recommenders") is None
assert "tasks" not in tfrs_logq.__all__

frequency = tfrs_logq.frequency.ItemFrequency.from_counts([1, 2], [1, 1])
ids, q = tfrs_logq.sampling.MixedNegatives(frequency, num_uniform=2)([1, 2])
loss = tfrs_logq.layers.RetrievalLoss()(tf.zeros([2, 3]), tf.zeros([4, 3]), None, q, ids)
assert math.isclose(loss, 2 * math.log(4), rel_tol=1e-5), loss

try:
    _ = tfrs_logq.tasks
except ImportError as error:
    assert "pip install --no-deps tensorflow-recommenders" in str(error), error
else:
    raise AssertionError("`tasks` must say that it needs TFRS.")
