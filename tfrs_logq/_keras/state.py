"""Layer state that every way of saving keeps. The names given to `_add_state` are its format."""

import base64
import contextlib
import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._keras.base import Layer, variable_scope

FORMAT_VERSION = 1

_NO_IDS_YET, _INTEGERS, _STRINGS = 0, 1, 2


def id_kind(is_text: bool) -> int:
    return _STRINGS if is_text else _INTEGERS


def require_id_kind(checks: Checks, name: str, is_text: bool, variable: Array) -> None:
    """An integer never matches a string, so a mix-up would pass for an unseen id."""
    given, other = ("strings", "integer") if is_text else ("integers", "string")
    held = variables.read(variable)
    checks.require(
        xp.equal(held, _NO_IDS_YET) | xp.equal(held, id_kind(is_text)),
        f"`{name}` holds {given}, but this layer holds {other} ids.",
    )


class StatefulLayer(Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._state_names: tuple[str, ...] = ()
        self._store = variables.Store(self)
        self._format_version = self._add_state("format_version", np.int64(FORMAT_VERSION))

    def _add_state(self, name: str, value: Any, resizable: bool = False) -> Array:
        """A variable, which the caller must store as the attribute `_<name>`."""
        self._state_names = (*self._state_names, name)
        path = f"{variable_scope(self.name)}/{name}"
        return self._store.add(path, np.asarray(value), resizable)

    @property
    def variables(self) -> list[Any]:
        return super().variables + self._store.unlisted()

    @property
    def _title(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    def _exclusive(self, *inputs: Array) -> contextlib.AbstractContextManager[object]:
        """A lock for a block that reads the state and `inputs`, and then writes the state."""
        return self._store.exclusive(f"{type(self).__name__}/{self.name}", *inputs)

    def _require_usable_state(self) -> None:
        self._store.require_reachable(self._title)
        # A TensorFlow checkpoint writes straight into the variables, so it is refused only on use.
        if variables.is_native(self._format_version) and context.can_read_variables():
            self._require_known_format(variables.to_numpy(self._format_version))

    def _require_known_format(self, version: Any) -> None:
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The state of {self._title} has format {version}, but this release reads up to "
                f"{FORMAT_VERSION}. Upgrade tfrs-logq."
            )

    def _state(self) -> dict[str, np.ndarray]:
        return {name: variables.to_numpy(getattr(self, f"_{name}")) for name in self._state_names}

    def save_own_variables(self, store: Any) -> None:
        for name, value in self._state().items():
            store[name] = value

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        stored = {name: np.asarray(store[name]) for name in list(store.keys())}
        self._require_known_format(stored.get("format_version", FORMAT_VERSION))
        held = {name: getattr(self, f"_{name}") for name in self._state_names}
        for name, variable in held.items():
            expected = variables.shape(variable)
            if name not in stored or not _fits(stored[name].shape, expected):
                found = stored[name].shape if name in stored else "nothing"
                raise ValueError(
                    f"{self._title} expects `{name}` of shape {expected}, but the file has "
                    f"{found}. Build the layer with the arguments that it was saved with."
                )
        for name, variable in held.items():
            variables.load(variable, stored[name])


def _fits(shape: tuple[int, ...], expected: tuple[int | None, ...]) -> bool:
    return shape == expected or (expected == (None,) and len(shape) == 1)


class TableLayer(StatefulLayer):
    """A stateful layer whose config carries its state, so that a loss's config can too."""

    def get_config(self) -> dict[str, Any]:
        archive = io.BytesIO()
        # An `.npz` file. NumPy's own level of compression takes many seconds on a large table.
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entries:
            for name, value in self._state().items():
                with entries.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, value)
        return {**super().get_config(), "state": base64.b64encode(archive.getvalue()).decode()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        state = config.pop("state", None)
        layer = cls(**config)
        if state is not None:
            layer.load_own_variables(np.load(io.BytesIO(base64.b64decode(state))))
        return layer
