"""A temperature that is a number or a variable."""

import importlib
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
    temperature = variables.adopted(temperature)
    require_trainable("`temperature`", temperature)
    if not hasattr(temperature, "shape") or isinstance(temperature, np.generic):
        return _arguments.positive_number("temperature", temperature)
    if set(temperature.shape) - {1}:
        raise ValueError(f"`temperature` must be a scalar, got shape {temperature.shape}.")
    if not is_variable(temperature):
        if xp.known(temperature) is None:
            return temperature
        return _arguments.positive_number("temperature", xp.to_numpy(temperature).item())
    _arguments.positive_number("temperature", _value(temperature).item())
    return temperature


def is_variable(value: object) -> bool:
    return variables.is_native(value) or (IS_KERAS_3 and isinstance(value, keras.Variable))


def require_trainable(name: str, value: Any) -> None:
    """Raises if `value` is meant to change, but Keras would keep it as it is now."""
    if is_variable(value):
        is_lost = IS_KERAS_3 and variables.is_native(value) and value.trainable
    elif xp.is_array(value):
        is_lost = xp.needs_gradient(value) and xp.known(xp.all(value > 0)) is not None
    else:
        is_lost = hasattr(value, "assign_add")  # The variable of a framework that is not running.
    if is_lost:
        raise ValueError(
            f"{name} is a `tf.Variable` or a tensor with a gradient, which Keras would never "
            f"train. Use a `{'keras' if IS_KERAS_3 else 'tf'}.Variable`, as `add_weight` gives."
        )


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
        tf = importlib.import_module("tensorflow")
        return tf.Variable(value, constraint=constraint, **settings)
    variable = keras.Variable(value, **settings)
    variable.constraint = constraint  # The constructor would silently ignore it.
    return variable


def number(temperature: Any) -> float:
    is_plain = isinstance(temperature, float | None)
    return (temperature or 1.0) if is_plain else _value(temperature).item()


def _value(variable: Any) -> np.ndarray:
    with context.outside_graph():
        return xp.to_numpy(xp.asarray(variable))
