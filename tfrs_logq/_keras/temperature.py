"""A temperature that is a number or a variable."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import checks
from tfrs_logq._keras.base import IS_KERAS_3, deserialize, serialize


def checked(temperature: Any) -> Any:
    """None, a float, or a scalar tensor or variable that Keras will track."""
    if temperature is None:
        return None
    if not hasattr(temperature, "shape") or isinstance(temperature, np.generic):
        return checks.positive_number("temperature", temperature)
    if tf.TensorShape(temperature.shape).num_elements() != 1:
        raise ValueError(f"`temperature` must be a scalar, got shape {temperature.shape}.")
    if not hasattr(temperature, "assign"):
        if tf.is_symbolic_tensor(temperature):
            return temperature
        return checks.positive_number("temperature", np.asarray(temperature).item())
    if is_untrained_by_keras(temperature):
        raise ValueError(
            "`temperature` is a trainable `tf.Variable`, which Keras 3 would never train. Pass a "
            "`keras.Variable`, or the result of `add_weight`."
        )
    checks.positive_number("temperature", _value(temperature))
    return temperature


def is_untrained_by_keras(variable: tf.Variable) -> bool:
    return IS_KERAS_3 and isinstance(variable, tf.Variable) and variable.trainable


def to_config(temperature: Any) -> Any:
    if not hasattr(temperature, "assign"):
        return temperature
    constraint = temperature.constraint
    return {
        "value": _value(temperature),
        "shape": list(temperature.shape),
        "dtype": tf.as_dtype(temperature.dtype).name,
        "trainable": bool(temperature.trainable),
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
        return tf.Variable(value, constraint=constraint, **settings)
    variable = tf.keras.Variable(value, **settings)
    variable.constraint = constraint  # The constructor would silently ignore it.
    return variable


def _value(variable: Any) -> float:
    with tf.init_scope():
        return float(variable.numpy().item())
