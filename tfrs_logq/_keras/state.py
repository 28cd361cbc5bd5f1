"""State that every way of saving carries whole.

It lives in plain numeric `tf.Variable`s. Unlike Keras 3 weights they may change size when restored,
and unlike hash tables and strings they work under XLA and across workers. The names given to
`_add_state` are part of the stored format.
"""

import base64
import contextlib
import dataclasses
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import replicas
from tfrs_logq._core.checks import Checks
from tfrs_logq._keras import internals, lock
from tfrs_logq._keras.base import Layer, variable_scope

FORMAT_VERSION = 1

_NO_IDS_YET, _INTEGERS, _STRINGS = 0, 1, 2


def id_kind(ids: tf.Tensor) -> tf.Tensor:
    return tf.constant(_STRINGS if ids.dtype == tf.string else _INTEGERS, tf.int64)


def require_id_kind(checks: Checks, name: str, ids: tf.Tensor, held: tf.Variable) -> None:
    """An integer never matches a string, so a mix-up would pass for an unseen id."""
    given, other = ("strings", "integer") if ids.dtype == tf.string else ("integers", "string")
    checks.require(
        tf.equal(held, _NO_IDS_YET) | tf.equal(held, id_kind(ids)),
        f"`{name}` holds {given}, but this layer holds {other} ids.",
    )


@dataclasses.dataclass
class _Leaf:
    """As much of a Keras 3 variable as a state tree asks for."""

    path: str
    value: tf.Variable
    trainable: bool = False

    def numpy(self) -> np.ndarray:
        return self.value.numpy()

    def assign(self, value: Any) -> None:
        self.value.assign(value)


@dataclasses.dataclass
class _Leaves:
    """Out of sight of Keras's tracking."""

    items: list[_Leaf] = dataclasses.field(default_factory=list)


class StatefulLayer(Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._state_names: tuple[str, ...] = ()
        self._leaves = _Leaves()
        self._server: str | None = None
        self._format_version = self._add_state("format_version", np.int64(FORMAT_VERSION))
        if replicas.on_parameter_servers():
            self._server = self._format_version.device

    def _add_state(self, name: str, value: Any, resizable: bool = False) -> tf.Variable:
        """A variable, which the caller must store as the attribute `_<name>`."""
        self._state_names = (*self._state_names, name)
        path = f"{variable_scope(self.name)}/{name}"
        with contextlib.ExitStack() as stack:
            if self._server is not None:
                # This also keeps a partitioner from splitting it.
                strategy = tf.distribute.get_strategy()
                stack.enter_context(strategy.extended.colocate_vars_with(self._format_version))
            shape = [None] if resizable else None
            variable = tf.Variable(value, trainable=False, name=path, shape=shape)
        if resizable and self._server is not None:
            internals.hide_shape_from_workers(variable)
        self._leaves.items.append(_Leaf(path, variable))
        return variable

    @property
    def variables(self) -> list[Any]:
        # Keras's other uses of this list take the shapes for fixed, and updates for its own.
        return super().variables + (self._leaves.items if internals.serves_state_tree() else [])

    def _exclusive(self, *inputs: tf.Tensor) -> contextlib.AbstractContextManager[object]:
        """For a block that reads the state and `inputs`, and then writes the state."""
        return lock.exclusive(f"{type(self).__name__}/{self.name}", self._server, *inputs)

    def _beside_state(self) -> contextlib.AbstractContextManager[object]:
        """For work on a whole variable, which should not travel to a worker in each step."""
        is_remote = self._server is not None and not internals.is_exporting()
        return tf.device(self._server) if is_remote else contextlib.nullcontext()

    def _require_usable_state(self) -> None:
        if self._server is None and not tf.executing_eagerly() and replicas.on_parameter_servers():
            raise ValueError(
                f"{type(self).__name__} {self.name!r} was made outside `strategy.scope()`, so the "
                "workers of a ParameterServerStrategy cannot reach its state. Make it inside."
            )
        self._check_restored_format()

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
