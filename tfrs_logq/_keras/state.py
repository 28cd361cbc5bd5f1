"""State that every way of saving carries whole.

It lives in plain numeric `tf.Variable`s. Unlike Keras 3 weights they may change size when restored,
and unlike hash tables and strings they work under XLA and across workers. The names given to
`_add_state` are part of the stored format.
"""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core.checks import Checks
from tfrs_logq._keras.base import Layer, variable_scope

FORMAT_VERSION = 1

_NO_IDS_YET, _INTEGERS, _STRINGS = 0, 1, 2


def id_kind(ids: tf.Tensor) -> tf.Tensor:
    return tf.constant(_STRINGS if ids.dtype == tf.string else _INTEGERS, tf.int64)


def require_id_kind(checks: Checks, name: str, ids: tf.Tensor, held: tf.Variable) -> None:
    """An integer never matches a string, so a mix-up would pass for an unseen id."""
    given, other = ("strings", "integer") if ids.dtype == tf.string else ("integers", "string")
    checks.require(
        (held == _NO_IDS_YET) | (held == id_kind(ids)),
        f"`{name}` holds {given}, but this layer holds {other} ids.",
    )


class StatefulLayer(Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._state_names: tuple[str, ...] = ()
        self._format_version = self._add_state("format_version", np.int64(FORMAT_VERSION))

    def _add_state(self, name: str, value: Any, resizable: bool = False) -> tf.Variable:
        """A variable, which the caller must store as the attribute `_<name>`."""
        self._state_names = (*self._state_names, name)
        name = f"{variable_scope(self.name)}/{name}"
        return tf.Variable(value, trainable=False, name=name, shape=[None] if resizable else None)

    def _check_restored_format(self) -> None:
        """A checkpoint writes straight into the variables, so it can be refused only on use."""
        if tf.executing_eagerly():
            self._require_known_format(self._format_version.numpy())
        elif tf.compat.v1.executing_eagerly_outside_functions():
            with tf.init_scope():
                self._check_restored_format()

    def _require_known_format(self, version: Any) -> None:
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The state of {type(self).__name__} {self.name!r} has format {version}, but this "
                f"release reads up to {FORMAT_VERSION}. Upgrade tfrs-logq."
            )

    def _state(self) -> dict[str, np.ndarray]:
        with tf.init_scope():
            return {name: getattr(self, f"_{name}").numpy() for name in self._state_names}

    def save_own_variables(self, store: Any) -> None:
        for name, value in self._state().items():
            store[name] = value

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        stored = {name: np.asarray(store[name]) for name in list(store.keys())}
        owner = f"{type(self).__name__} {self.name!r}"
        self._require_known_format(stored.get("format_version", FORMAT_VERSION))
        variables = {name: getattr(self, f"_{name}") for name in self._state_names}
        for name, variable in variables.items():
            shape = stored[name].shape if name in stored else "nothing"
            if name not in stored or not variable.shape.is_compatible_with(shape):
                raise ValueError(
                    f"{owner} expects `{name}` of shape {variable.shape}, but the file has "
                    f"{shape}. Build the layer with the arguments that it was saved with."
                )
        for name, variable in variables.items():
            variable.assign(stored[name].astype(variable.dtype.as_numpy_dtype))


class TableLayer(StatefulLayer):
    """A stateful layer whose config carries its state, so that a loss's config can too."""

    def get_config(self) -> dict[str, Any]:
        archive = io.BytesIO()
        np.savez_compressed(archive, **self._state())  # type: ignore[arg-type]
        return {**super().get_config(), "state": base64.b64encode(archive.getvalue()).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        state = config.pop("state", None)
        layer = cls(**config)
        if state is not None:
            layer.load_own_variables(np.load(io.BytesIO(base64.b64decode(state))))
        return layer
