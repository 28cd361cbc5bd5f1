"""A layer's state: read, restored, and unchanged by a call that fails."""

import contextlib

import numpy as np
import pytest

from tests.frameworks import keras, tf


def snapshot(layer):
    store = {}
    layer.save_own_variables(store)
    return store


def restore(source, target, folder):
    """Through a TensorFlow checkpoint or, on the other back ends, a file of weights."""
    if tf:
        path = tf.train.Checkpoint(layer=source).save(str(folder / "state"))
        tf.train.Checkpoint(layer=target).restore(path).assert_consumed()
        return
    saved, loaded = keras.Model(), keras.Model()
    saved.layer, loaded.layer = source, target
    saved.built = loaded.built = True
    saved.save_weights(folder / "state.weights.h5")
    loaded.load_weights(folder / "state.weights.h5")


@contextlib.contextmanager
def unchanged(*layers):
    before = [snapshot(layer) for layer in layers]
    yield
    np.testing.assert_equal([snapshot(layer) for layer in layers], before)


@contextlib.contextmanager
def refused(message, *layers):
    errors = (ValueError, tf.errors.InvalidArgumentError) if tf else ValueError
    with unchanged(*layers), pytest.raises(errors, match=message):
        yield
