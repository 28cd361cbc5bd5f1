"""The base layer, registration for saving, and the `training` argument."""

import importlib
import inspect
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfrs_logq._keras import internals, platform

Class = TypeVar("Class", bound=type)

IS_KERAS_3 = platform.IS_KERAS_3


def registered(cls: Class) -> Class:
    """Lets saved files name `cls` as `tfrs_logq>Name`, wherever its source lives."""
    tf.keras.utils.register_keras_serializable(package="tfrs_logq")(cls)
    return cls


def register_lazily(module: str, name: str) -> None:
    """Lets a saved file name a class whose module is not imported until then."""

    class StandIn:
        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            return getattr(importlib.import_module(module), name).from_config(config)

    tf.keras.utils.get_custom_objects().setdefault(f"tfrs_logq>{name}", StandIn)


def serialize(value: Any) -> Any:
    if isinstance(value, tf.keras.layers.Layer):
        # Keras marks a layer as shared on meeting it again, too late for a config nested in ours.
        # Unmarked, a frequency with two owners would be loaded as two.
        tf.keras.utils.serialize_keras_object(value)
    return None if value is None else tf.keras.utils.serialize_keras_object(value)


def deserialize(config: Any) -> Any:
    return tf.keras.utils.deserialize_keras_object(config) if isinstance(config, dict) else config


def variable_scope(name: str) -> str:
    """A prefix for variables' names, which Keras 2's `.h5` files need to be distinct."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "unnamed"


def metric_list(name: str, metrics: Any) -> list[Any]:
    """`metrics` as a list, from one metric, several or None."""
    if metrics is None:
        return []
    listed = list(metrics) if isinstance(metrics, Sequence) else [metrics]
    if any(isinstance(item, type) or not hasattr(item, "update_state") for item in listed):
        raise ValueError(f"`{name}` must hold metric instances, got {metrics!r}.")
    return listed


def full_precision(dtype: Any = None) -> str:
    """float64 if `dtype` or, by default, the global policy asks for it. Otherwise float32."""
    policy = tf.keras.mixed_precision.global_policy() if dtype is None else dtype
    if isinstance(policy, dict):
        policy = policy["config"]["name"]
    name = np.dtype(policy).name if isinstance(policy, type) else getattr(policy, "name", policy)
    return "float64" if name == "float64" else "float32"


def explicit_training(layer: tf.keras.layers.Layer, training: Any) -> bool:
    """Whether `layer` should update its state in this call."""
    if isinstance(training, bool | np.bool_):
        return bool(training) and layer.trainable
    # Keras passes no `training` when it infers shapes, nor when it exports, which is for inference.
    if internals.only_infers_shapes() or internals.is_exporting():
        return False
    raise ValueError(
        f"{type(layer).__name__} has state, so it needs `training=True` or `training=False`, got "
        f"{training!r}. In `tfrs.Model.compute_loss`, pass `training=training` on. Under Keras 3, "
        "give the model's `call` a `training` argument. Keras 2's `Model.compute_loss` is never "
        "told, so there use the layer in `call`, with `add_loss`."
    )


class Layer(tf.keras.layers.Layer):
    """A layer whose inputs Keras leaves alone: in float16, a probability of 1e-9 is 0."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        call = vars(cls).get("call")
        if call is not None and hasattr(call, "__wrapped__"):
            # Keras 2 does not look through decorators, and saves only the arguments it can name.
            call.__signature__ = inspect.signature(call)

    def __init__(self, *, dtype: Any = None, **kwargs: Any) -> None:
        platform.require_tensorflow_backend(self)
        super().__init__(dtype=full_precision(dtype), autocast=False, **kwargs)
        self.built = True
        self.supports_masking = True
        internals.pass_arguments_unchanged(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras would take a list for a structure of separate scalar inputs.
        tensors = [_tensor(a) if isinstance(a, list) else a for a in args[:1]]
        return super().__call__(*tensors, *args[1:], **kwargs)

    def compute_mask(self, *args: Any, **kwargs: Any) -> None:
        """No output has the rows of a masked input, so a Keras mask ends here."""


def _tensor(nested: list[Any]) -> tf.Tensor | tf.RaggedTensor:
    is_uneven = len({len(row) for row in nested if isinstance(row, list)}) > 1
    return tf.ragged.constant(nested) if is_uneven else tf.convert_to_tensor(nested)
