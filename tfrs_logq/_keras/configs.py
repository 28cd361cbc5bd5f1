"""Turns the parts of a config back into objects."""

import copy
from typing import Any

from tfrs_logq._keras import base, internals, temperature
from tfrs_logq._keras.platform import IS_KERAS_3, keras


def loss_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """From the config of a loss layer, which the task and `TwoTower` save as part of their own."""
    arguments = config | {"temperature": temperature.from_config(config.get("temperature"))}
    for name, value in config.items():
        if name in ("loss", "frequency", "item_tower", "catalogue"):
            arguments[name] = base.deserialize(value)
        elif name in ("loss_metrics", "batch_metrics"):
            arguments[name] = [base.deserialize(metric) for metric in value]
    return arguments


def tower(config: Any) -> Any:
    """One that may share layers with another, which neither Keras loads by itself."""
    if IS_KERAS_3:
        config = copy.deepcopy(config)
        _renumber(config, {})
        return base.deserialize(config)
    # Keras 2 forgets that a layer is shared, unless its class is a custom object.
    stock = {"Functional": keras.Model, "Sequential": keras.Sequential, **vars(keras.layers)}
    with keras.utils.custom_object_scope({**stock, **keras.utils.get_custom_objects()}):
        return base.deserialize(config)


def _renumber(part: Any, earlier_calls: dict[str, int]) -> None:
    """Keras 3 numbers a layer's calls in each graph from 0, but looks them up among all calls."""
    if isinstance(part, dict):
        if "output_layers" in part:
            earlier_calls = {
                layer["name"]: internals.calls_of_shared_layer(layer) for layer in part["layers"]
            }
        for value in part.values():
            _renumber(value, earlier_calls)
    elif isinstance(part, list):
        # A tensor is named as [layer, call, output].
        if [type(entry) for entry in part] == [str, int, int]:
            part[1] += earlier_calls.get(part[0], 0)
        for value in part:
            _renumber(value, earlier_calls)
