"""Each private part of Keras that `models` relies on, so that an upgrade fails here and by name."""

import inspect

import numpy as np
import pytest

from tests.frameworks import keras, to_numpy
from tfrs_logq._keras import internals

pytestmark = pytest.mark.both_keras


def test_a_functional_model_shows_the_calls_on_its_inputs():
    given, dense = keras.Input((2,)), keras.layers.Dense(1)
    model = keras.Model(given, keras.layers.Dense(1)(dense(given)))
    assert internals.is_functional(model) and not internals.is_functional(keras.Sequential())
    assert internals.is_graph(model) and not internals.is_graph(keras.Model())
    [(layer, argument)] = internals.calls_on_inputs(model)
    assert layer is dense and argument is model.inputs[0]


def test_keras_runs_the_call_that_an_instance_holds():
    layer, ones = keras.layers.Activation("linear"), np.ones((1, 1), "float32")
    with internals.replacing_calls([layer], lambda _: lambda x: 2 * x):
        assert to_numpy(layer(ones)) == 2
    assert to_numpy(layer(ones)) == 1


def test_a_layer_lists_its_own_weights_and_attributes():
    layer = keras.layers.Layer()
    layer.part, own = keras.layers.Dense(1), layer.add_weight(name="own", shape=(2,))
    layer.part.build((None, 1))
    assert [id(weight) for weight in internals.own_weights(layer)] == [id(own)]
    held = internals.own_attributes(layer)
    assert held["part"] is layer.part
    assert not any(isinstance(value, list) for value in held.values())

    blank = internals.blank_like(layer)
    assert blank.name == layer.name and not blank.weights
    internals.add_frozen_like(blank, own, lambda _: np.float32([3, 4]))
    assert blank.get_weights()[0].tolist() == [3, 4] and not blank.trainable_weights


@pytest.mark.keras3
def test_an_operation_is_copied_without_its_calls():
    operation = keras.ops.square(keras.Input((1,)))._keras_history[0]
    assert operation._inbound_nodes and not internals.unconnected_copy(operation)._inbound_nodes


@pytest.mark.backends("tensorflow")
def test_a_lookup_tracks_its_table_and_saves_a_declared_vocabulary():
    lookup = keras.layers.StringLookup()
    lookup.adapt(["a"])
    assert internals.is_tracked(lookup, "lookup_table")
    internals.declare_vocabulary(lookup, ["[UNK]", "a"])
    assert lookup.get_config()["vocabulary"] == ["[UNK]", "a"]


@pytest.mark.backends("jax")
def test_the_jax_trainer_empties_the_variables_in_one_method():
    source = inspect.getsource(inspect.getmodule(keras.Model._purge_model_variables))
    assert source.count("._value = None") == inspect.getsource(
        keras.Model._purge_model_variables
    ).count("._value = None")
    assert "self._jax_state = None" in source
