"""State in Keras variables. `_tensorflow/variables.py` documents each name."""

import contextlib
import dataclasses
from typing import Any

import keras
import numpy as np

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.common import context
from tfrs_logq._frameworks.records import Array

if xp.NAME == "jax":
    from tfrs_logq._frameworks.jax import storage
else:
    from tfrs_logq._frameworks.torch import storage  # type: ignore[no-redef]

Native = keras.Variable


@dataclasses.dataclass(eq=False)
class Cell:
    """A variable that Keras counts among a layer's `variables`, but not among its weights."""

    variable: keras.Variable
    # What was last loaded. JAX's `fit` takes the variable's value away while it runs.
    loaded: np.ndarray
    resizable: bool


class Store:
    def __init__(self) -> None:
        self._cells: list[Cell] = []

    def add(self, layer: object, path: str, value: np.ndarray, resizable: bool) -> Cell:
        scope, name = path.split("/")
        stored = storage.encoded(value)
        with keras.name_scope(scope):
            variable = Native(
                stored, dtype=stored.dtype.name, trainable=False, autocast=False, name=name
            )
        self._cells.append(Cell(variable, value, resizable))
        storage.track(layer, variable)
        return self._cells[-1]

    def unlisted(self) -> list[Any]:
        return [cell.variable for cell in self._cells]

    def require_reachable(self, owner: str) -> None:
        """Each process holds all of its state."""

    def nearby(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def exclusive(self, name: str, *inputs: Array) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


def read(cell: Cell) -> Array:
    return storage.decoded(storage.value(cell.variable), cell.loaded.dtype.name)


def take(cell: Cell, positions: Array) -> Array:
    return storage.decoded(xp.take(storage.value(cell.variable), positions), cell.loaded.dtype.name)


def shape(cell: Cell) -> tuple[int | None, ...]:
    return (None,) if cell.resizable else cell.loaded.shape


def to_numpy(cell: Cell) -> np.ndarray:
    if cell.variable._value is None:
        return cell.loaded
    stored = xp.to_numpy(cell.variable._value)
    return stored.view(cell.loaded.dtype).reshape(-1 if cell.resizable else cell.loaded.shape)


def load(cell: Cell, value: np.ndarray) -> None:
    cell.loaded = value.astype(cell.loaded.dtype)
    stored = storage.encoded(cell.loaded)
    # Keras has no way to change a variable's size.
    cell.variable._shape = stored.shape
    storage.replace(cell.variable, stored)


def assign(cell: Cell, value: Array) -> None:
    if not context.only_infers_shapes():
        storage.assign(cell.variable, storage.encoded(value), context.is_stateless())


def scatter(cell: Cell, positions: Array, values: Array) -> None:
    if not context.only_infers_shapes():
        storage.scatter(cell.variable, positions, storage.encoded(values), context.is_stateless())
