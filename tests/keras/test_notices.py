"""Where a warning on a tensor is given, and that it harms nothing elsewhere."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf

from tests.workflows.toy import keras
from tfrs_logq._inputs.warnings import WarnOnce

pytestmark = [pytest.mark.filterwarnings("error:negative"), pytest.mark.both_keras]

GOOD, BAD = np.ones((2, 1), np.float32), -np.ones((2, 1), np.float32)


class Watchful(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.notices = keras.layers.Dense(1), WarnOnce()

    def call(self, x):
        self.notices.warn(tf.reduce_any(x < 0), "negative")
        return self.dense(x)


@pytest.mark.parametrize("eagerly", [False, True])
def test_fit_warns_once_for_each_owner(eagerly):
    for _ in range(2):
        model = Watchful()
        model.compile("sgd", "mse", run_eagerly=eagerly)
        model.fit(GOOD, GOOD, verbose=0)
        assert model.notices.wanted("negative")
        with pytest.warns(UserWarning, match="negative") as caught:
            model.fit(BAD, BAD, epochs=3, verbose=0)
        assert [str(w.message) for w in caught].count("negative") == 1
        assert not model.notices.wanted("negative")


def test_a_known_condition_warns_in_any_graph_and_copies_remember():
    notices = WarnOnce()
    notices.warn(False, "negative")
    with pytest.warns(UserWarning, match="negative"):
        tf.function(lambda: notices.warn(True, "negative"), jit_compile=True)()
    for twin in (notices, copy.deepcopy(notices), pickle.loads(pickle.dumps(notices))):
        twin.warn(True, "negative")
        assert twin.wanted("other")


def test_graphs_that_python_cannot_follow_get_no_callback(tmp_path):
    notices = WarnOnce()

    def step(x):
        with tf.GradientTape():
            notices.warn(tf.reduce_any(x < 0), "negative")
        return x

    spec = tf.TensorSpec([2, 1])
    tf.function(step, jit_compile=True)(BAD)
    tf.function(step).get_concrete_function(spec)(BAD)
    list(tf.data.Dataset.from_tensors(BAD).map(step))
    with tf.Graph().as_default() as graph:
        step(tf.constant(BAD))
    assert "PyFunc" not in str(graph.as_graph_def())

    module = tf.Module()
    module.step = tf.function(step, input_signature=[spec])
    module.step(GOOD)
    tf.saved_model.save(module, str(tmp_path))
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()
    with pytest.warns(UserWarning, match="negative"):
        module.step(BAD)
