"""JAX cuts a 64-bit argument of a compiled step to 32 bits, so state travels as pairs of words."""

import weakref

import jax
import keras
import numpy as np

from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.records import Array

# Variables that a compiled function may hold as constants, by `id`.
_CAPTURED: weakref.WeakValueDictionary[int, keras.Variable] = weakref.WeakValueDictionary()


def encoded(x: Array) -> Array:
    if x.dtype.itemsize < 8:
        return x
    if isinstance(x, np.ndarray):
        return np.ascontiguousarray(x[..., None]).view(np.uint32)
    return jax.lax.bitcast_convert_type(x, np.uint32)


def decoded(stored: Array, dtype: str) -> Array:
    """Only inside `xp.wide()` are all 64 bits kept."""
    with xp.wide():
        whole = jax.lax.bitcast_convert_type(stored, dtype)
    return xp.cast(whole, dtype)


def track(layer: object, variable: keras.Variable) -> None:
    """`layer.variables` is all that JAX needs."""


def value(variable: keras.Variable) -> Array:
    if not isinstance(variable.value, jax.core.Tracer):
        _CAPTURED[id(variable)] = variable
    return variable.value


def replace(variable: keras.Variable, stored: np.ndarray) -> None:
    variable.assign(stored)
    if _CAPTURED.pop(id(variable), None) is not None:
        # Or the table of a loss, which no model owns, would stay the old one in `fit`.
        jax.clear_caches()


def assign(variable: keras.Variable, stored: Array, is_stateless: bool) -> None:
    if isinstance(stored, jax.core.Tracer) and not is_stateless:
        raise ValueError(
            f"This call changes the state {variable.path!r}, which a function under `jax.jit` "
            "cannot keep. Use `layer.stateless_call`, and pass the returned variables on."
        )
    variable.assign(stored)


def scatter(variable: keras.Variable, positions: Array, stored: Array, is_stateless: bool) -> None:
    assign(variable, variable.value.at[positions].set(stored), is_stateless)
