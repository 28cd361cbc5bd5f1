"""State in Keras variables, since under `fit` only an `assign` to one of those lasts.

JAX cuts a 64-bit argument of a compiled step to 32 bits, so state travels as pairs of words.
"""

import dataclasses
import functools
import weakref
from typing import Any

import jax
import keras
import numpy as np

from tfrs_logq._frameworks.common import variables as common
from tfrs_logq._frameworks.common.private import in_stateless_scope, in_symbolic_scope
from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.jax import private
from tfrs_logq._frameworks.records import Array

# Variables that a compiled function may hold as constants, by `id`.
_CAPTURED: weakref.WeakValueDictionary[int, keras.Variable] = weakref.WeakValueDictionary()


@dataclasses.dataclass(eq=False)
class Cell:
    """A variable that Keras counts among a layer's `variables`, but not among its weights."""

    words: keras.Variable
    # What was last loaded. `fit` takes the variable's value away while it runs.
    loaded: np.ndarray
    resizable: bool


class Store(common.Store):
    def __init__(self, layer: Any) -> None:
        self._cells: list[Cell] = []

    def add(self, path: str, value: np.ndarray, resizable: bool) -> Cell:
        (scope, name), words = path.split("/"), _as_words(value)
        with keras.name_scope(scope):
            variable = keras.Variable(
                words, dtype=words.dtype.name, trainable=False, autocast=False, name=name
            )
        self._cells.append(Cell(variable, value, resizable))
        return self._cells[-1]

    def unlisted(self) -> list[Any]:
        return [cell.words for cell in self._cells]


def _as_words(x: Array) -> Array:
    if x.dtype.itemsize < 8:
        return x
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x[..., None]).view(np.uint32)
    return jax.lax.bitcast_convert_type(x, np.uint32)


def _from_words(words: Array, dtype: str) -> Array:
    """Only inside `xp.wide()` are all 64 bits kept."""
    with xp.wide():
        whole = jax.lax.bitcast_convert_type(words, dtype)
    return xp.cast(whole, dtype)


def _words(variable: Cell) -> Array:
    if not isinstance(variable.words.value, jax.core.Tracer):
        _CAPTURED[id(variable.words)] = variable.words
    return variable.words.value


def read(variable: Cell) -> Array:
    return _from_words(_words(variable), variable.loaded.dtype.name)


def take(variable: Cell, positions: Array) -> Array:
    return _from_words(xp.take(_words(variable), positions), variable.loaded.dtype.name)


def find(variable: Cell, wanted: Array) -> Array:
    return _bisect(_words(variable), wanted, variable.loaded.dtype.name)


# Under `jit`, or every eager call would compile the loop anew.
@functools.partial(jax.jit, static_argnames="dtype")
def _bisect(words: Array, wanted: Array, dtype: str) -> Array:
    """By hand, since `read` would convert the whole table in each step."""
    last = len(words) - 1

    def narrow(turn: Array, found: Array) -> Array:
        probe = xp.minimum(found + (1 << (last.bit_length() - 1 - turn)), last)
        return xp.where(_from_words(xp.take(words, probe), dtype) <= wanted, probe, found)

    return xp.loop(narrow, xp.full(wanted.shape, 0, "int32"), last.bit_length())


def length(variable: Cell) -> int:
    return len(_words(variable))


def shape(variable: Cell) -> tuple[int | None, ...]:
    return (None,) if variable.resizable else variable.loaded.shape


def to_numpy(variable: Cell) -> np.ndarray:
    words, loaded = private.held_value(variable.words), variable.loaded
    if words is None:
        return loaded
    return np.asarray(words).view(loaded.dtype).reshape(-1 if variable.resizable else loaded.shape)


def load(variable: Cell, value: np.ndarray) -> None:
    variable.loaded = value.astype(variable.loaded.dtype)
    words = _as_words(variable.loaded)
    private.allow_shape(variable.words, words.shape)
    variable.words.assign(words)
    if _CAPTURED.pop(id(variable.words), None) is not None:
        # Or the table of a loss, which no model owns, would stay the old one in `fit`.
        jax.clear_caches()


def assign(variable: Cell, value: Array) -> None:
    _write(variable.words, _as_words(value))


def scatter(variable: Cell, positions: Array, values: Array) -> None:
    _write(variable.words, variable.words.value.at[positions].set(_as_words(values)))


def _write(variable: keras.Variable, words: Array) -> None:
    if in_symbolic_scope():
        return
    if isinstance(words, jax.core.Tracer) and not in_stateless_scope():
        raise ValueError(
            f"This call changes the state {variable.path!r}, which a function under `jax.jit` "
            "cannot keep. Use `layer.stateless_call`, and pass the returned variables on."
        )
    variable.assign(words)
