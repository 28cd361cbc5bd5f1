"""A temperature that is a number or a variable."""

from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._frameworks import context, variables, xp
from tfrs_logq._keras.base import deserialize, serialize
from tfrs_logq._keras.platform import IS_KERAS_3, keras


def checked(temperature: Any) -> Any:
    """None, a float, or a scalar tensor or variable that Keras will track."""
    if temperature is None:
        return None
    if not hasattr(temperature, "shape") or isinstance(temperature, np.generic):
        return _arguments.positive_number("temperature", temperature)
    if set(temperature.shape) - {1}:
        raise ValueError(f"`temperature` must be a scalar, got shape {temperature.shape}.")
    if not is_variable(temperature):
        if xp.known(temperature) is None:
            return temperature
        return _arguments.positive_number("temperature", xp.to_numpy(temperature).item())
    if is_untrained_by_keras(temperature):
        raise ValueError(
            "`temperature` is a trainable `tf.Variable`, which Keras 3 would never train. Pass a "
            "`keras.Variable`, or the result of `add_weight`."
        )
    _arguments.positive_number("temperature", _value(temperature).item())
    return temperature


def is_variable(value: object) -> bool:
    return isinstance(value, (variables.Native, getattr(keras, "Variable", variables.Native)))


def is_untrained_by_keras(variable: Any) -> bool:
    return IS_KERAS_3 and xp.NAME == "tensorflow" and not _is_keras(variable) and variable.trainable


def _is_keras(variable: object) -> bool:
    return isinstance(variable, keras.Variable)


def to_config(temperature: Any) -> Any:
    if not is_variable(temperature):
        return temperature
    constraint = getattr(temperature, "constraint", None)
    return {
        "value": _value(temperature).item(),
        "shape": list(temperature.shape),
        "dtype": _value(temperature).dtype.name,
        "trainable": bool(getattr(temperature, "trainable", True)),
        # A plain function has no config, and must not stop the model from being saved.
        "constraint": serialize(constraint) if hasattr(constraint, "get_config") else None,
    }


def from_config(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    value = np.full(config["shape"], config["value"], config["dtype"])
    settings = {"dtype": config["dtype"], "trainable": config["trainable"], "name": "temperature"}
    constraint = deserialize(config["constraint"])
    if not IS_KERAS_3:
        return variables.Native(value, constraint=constraint, **settings)
    variable = keras.Variable(value, **settings)
    variable.constraint = constraint  # The constructor would silently ignore it.
    return variable


def number(temperature: Any) -> float:
    return temperature if isinstance(temperature, float) else _value(temperature).item()


def _value(variable: Any) -> np.ndarray:
    with context.outside_graph():
        return xp.to_numpy(xp.asarray(variable))
