"""A check that a failing call changes nothing."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf


def snapshot(layer):
    store = {}
    layer.save_own_variables(store)
    return store


@contextlib.contextmanager
def unchanged(*layers):
    before = [snapshot(layer) for layer in layers]
    yield
    np.testing.assert_equal([snapshot(layer) for layer in layers], before)


@contextlib.contextmanager
def refused(message, *layers):
    errors = (ValueError, tf.errors.InvalidArgumentError)
    with unchanged(*layers), pytest.raises(errors, match=message):
        yield
