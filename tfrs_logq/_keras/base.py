"""The base layer, registration for saving, and the `training` argument."""

import contextlib
import dataclasses
import importlib
import inspect
import re
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tfrs_logq._frameworks import Array, context, ids, xp
from tfrs_logq._keras import internals, platform
from tfrs_logq._keras.platform import keras

Class = TypeVar("Class", bound=type)
Value = TypeVar("Value")


def registered(cls: Class) -> Class:
    """Lets saved files name `cls` as `tfrs_logq>Name`, wherever its source lives."""
    keras.utils.register_keras_serializable(package="tfrs_logq")(cls)
    return cls


def register_lazily(module: str, name: str) -> None:
    """Lets a saved file name a class whose module is not imported until then."""

    class StandIn:
        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            return getattr(importlib.import_module(module), name).from_config(config)

    keras.utils.get_custom_objects().setdefault(f"tfrs_logq>{name}", StandIn)


def serialize(value: Any) -> Any:
    if isinstance(value, keras.layers.Layer):
        # Keras marks a layer as shared only when it serializes it again, so we serialize it twice.
        # Without the mark, a frequency table with two owners would be loaded as two tables.
        keras.utils.serialize_keras_object(value)
    return None if value is None else keras.utils.serialize_keras_object(value)


def deserialize(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    if "module" in config:
        return keras.utils.deserialize_keras_object(config)
    # Keras 2's SavedModel names a class without its module, and a loss may share a metric's name.
    kind = keras.losses if "reduction" in config["config"] else keras.metrics
    modules = (keras.constraints, kind, keras.layers, keras.models)
    built_in = {name: value for module in modules for name, value in vars(module).items()}
    return keras.utils.legacy.deserialize_keras_object(
        config, {**built_in, "Functional": keras.Model}
    )


def variable_scope(name: str) -> str:
    """A prefix for variables' names, which Keras 2's `.h5` files need to be distinct."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "unnamed"


def name_scope(name: str) -> contextlib.AbstractContextManager[object]:
    """Prefixes the variables that Keras 2 makes. Keras 3 numbers its own."""
    return contextlib.nullcontext() if platform.IS_KERAS_3 else keras.backend.name_scope(name)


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
    policy = keras.mixed_precision.global_policy() if dtype is None else dtype
    if isinstance(policy, dict):
        policy = policy["config"]["name"]
    name = np.dtype(policy).name if isinstance(policy, type) else getattr(policy, "name", policy)
    return "float64" if name == "float64" else "float32"


def explicit_training(layer: keras.layers.Layer, training: Any) -> bool:
    """Whether `layer` should update its state in this call."""
    if isinstance(training, bool | np.bool_):
        return bool(training) and layer.trainable
    # Keras passes no `training` when it infers shapes, nor does a SavedModel's default signature.
    if context.only_infers_shapes() or context.is_exporting():
        return False
    raise ValueError(
        f"{type(layer).__name__} has state, so it needs `training=True` or `training=False`, got "
        f"{training!r}. In `tfrs.Model.compute_loss`, pass `training=training` on. Under Keras 3, "
        "give the model's `call` a `training` argument. Keras 2's `Model.compute_loss` is never "
        "told, so there use the layer in `call`, with `add_loss`. `model.export` passes none "
        "either: give an `ExportArchive` the endpoint `lambda x: model(x, training=False)`."
    )


def is_training(layer: Any, training: Any, x: Array = None) -> bool:
    """`training` if given. A loss or a `tfrs.Model` gets none: then recorded gradients mean yes."""
    if isinstance(training, bool | np.bool_):
        return bool(training)
    # A PyTorch module has a mode of its own.
    return context.may_be_training(x) and getattr(layer, "training", True) is not False


class Layer(keras.layers.Layer):
    """A layer whose inputs Keras does not cast: in float16, a probability of 1e-9 would be 0."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        call = vars(cls).get("call")
        if call is not None and hasattr(call, "__wrapped__"):
            # Keras 2 does not look through decorators, and saves only the arguments it can name.
            call.__signature__ = inspect.signature(call)

    def __init__(self, *, dtype: Any = None, **kwargs: Any) -> None:
        platform.require_known_backend(self)
        super().__init__(dtype=full_precision(dtype), autocast=False, **kwargs)
        self.built = True
        self.supports_masking = True
        internals.pass_arguments_unchanged(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keras would take a list for a structure of separate scalar inputs.
        with xp.beside(next(iter([*args, *kwargs.values()]), None)):
            first = [_as_array(a) if isinstance(a, list) else a for a in args[:1]]
            return super().__call__(*first, *args[1:], **kwargs)

    def compute_mask(self, *args: Any, **kwargs: Any) -> None:
        """No output has the rows of a masked input, so a Keras mask ends here."""

    def _add_weight(self, name: str, shape: tuple[int, ...], start: Any, **options: Any) -> Any:
        """`start` is an initializer, or the value itself."""
        initializer = (lambda *_, **__: start) if isinstance(start, np.ndarray) else start
        with name_scope(variable_scope(self.name)):
            return self.add_weight(name=name, shape=shape, initializer=initializer, **options)

    def _settings(self, *names: str) -> dict[str, Any]:
        """The part of a config that the attributes `_<name>` hold."""
        return {name: getattr(self, f"_{name}") for name in names}


@dataclasses.dataclass(eq=False)
class Hidden(Generic[Value]):
    """An attribute that Keras neither tracks nor saves."""

    value: Value


def _as_array(nested: list[Any]) -> Any:
    name = "the first argument"
    value = ids.maybe_ragged(name, nested)
    return value if ids.is_ragged(value) else ids.as_array(name, value)
