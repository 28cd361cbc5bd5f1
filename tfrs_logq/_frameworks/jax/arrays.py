"""JAX: eager, or traced with fixed shapes."""

import builtins
import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax import lax

from tfrs_logq._frameworks.common.arrays import FIRST_DERIVATIVES_ONLY, Function
from tfrs_logq._frameworks.jax import private
from tfrs_logq._frameworks.records import Array, Record, Size, map_arrays

# Arrays, dtypes and shapes

reshape = jnp.reshape
expand_dims = jnp.expand_dims
broadcast_to = jnp.broadcast_to
transpose = jnp.transpose
concat = jnp.concatenate
shape = np.shape


def is_array(x: object) -> bool:
    return isinstance(x, jax.Array)


def cast(x: Array, dtype: Any) -> Array:
    return jnp.asarray(x).astype(jax.dtypes.canonicalize_dtype(dtype))


def asarray(value: Array, hint: str | None = None) -> Array:
    if isinstance(value, keras.Variable):
        return value.value
    if isinstance(value, list | tuple) and hint is not None:
        return jnp.asarray(value, jax.dtypes.canonicalize_dtype(hint))
    # `jnp.asarray` would compile a copy for each new shape.
    return jax.device_put(value) if isinstance(value, np.ndarray) else jnp.asarray(value)


def arange(count: Size) -> Array:
    return jnp.arange(count, dtype=jnp.int32)


def full(sizes: Sequence[Size], value: Any, dtype: str) -> Array:
    return jnp.full(sizes, value, jax.dtypes.canonicalize_dtype(dtype))


def pad(x: Array, length: Size, value: Any = 0, axis: int = 0) -> Array:
    widths = [(0, length - old if i == axis else 0, 0) for i, old in enumerate(x.shape)]
    return lax.pad(x, jnp.asarray(value, x.dtype), widths)


# Elementwise

exp = exp_in_place = jnp.exp
log = jnp.log
log1p = jnp.log1p
expm1 = jnp.expm1
floor = jnp.floor
sign = jnp.sign
sigmoid = jax.nn.sigmoid
softplus = jax.nn.softplus
isfinite = jnp.isfinite
isnan = jnp.isnan
where = jnp.where


def minimum(a: Array, b: Array) -> Array:
    return jnp.minimum(a, b) if is_array(a) or is_array(b) else builtins.min(a, b)


def maximum(a: Array, b: Array) -> Array:
    return jnp.maximum(a, b) if is_array(a) or is_array(b) else builtins.max(a, b)


def divide_or_zero(a: Array, b: Array) -> Array:
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def adder_where_equal(of_rows: Array, of_columns: Array, amount: Array) -> Callable[[Array], Array]:
    amount = amount[:, None] if is_array(amount) else amount
    return lambda x: jnp.where(of_rows[:, None] == of_columns, x + amount, x)


# Reductions and products

any = jnp.any
all = jnp.all
einsum = jnp.einsum


def sum(x: Array, axis: Any = None) -> Array:
    return jnp.sum(x, axis, x.dtype)


def cumsum(x: Array) -> Array:
    return jnp.cumsum(x, dtype=x.dtype)


def max(x: Array, axis: Any = None) -> Array:
    return jnp.max(x, axis, initial=None if x.size else _extreme(x, -1))


def min(x: Array, axis: Any = None) -> Array:
    return jnp.min(x, axis, initial=None if x.size else _extreme(x, 1))


def _extreme(x: Array, sign: int) -> Any:
    return sign * (jnp.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).max)


def matmul(a: Array, b: Array, *, transpose_b: bool = False, exact: bool = False) -> Array:
    axes = (((1,), (int(transpose_b),)), ((), ()))
    precision = lax.Precision.HIGHEST if exact else None
    return lax.dot_general(a, b, axes, precision, jnp.result_type(a, jnp.float32))


def checksum(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, jnp.int32)
    return sum(bits, tuple(range(1, bits.ndim)))


# Indexing and sorting

segment_sum = jax.ops.segment_sum
segment_min = jax.ops.segment_min
segment_max = jax.ops.segment_max
top_k = lax.top_k
sort = jnp.sort


def take(x: Array, positions: Array, axis: int = 0) -> Array:
    if jnp.ndim(positions) == 0:
        return lax.dynamic_index_in_dim(x, positions, axis, keepdims=False)
    return jnp.take(x, positions, axis, mode="clip")


lookup = take


def take_per_row(x: Array, positions: Array) -> Array:
    return jnp.take_along_axis(x, positions, 1, mode="clip")


def put(x: Array, position: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, value, position, 0)


def add_at(x: Array, positions: Array, values: Array) -> Array:
    return x.at[positions].add(values)


def flags(positions: Array, count: Size) -> Array:
    return segment_max(jnp.ones(positions.size, jnp.uint8), positions.ravel(), count)


def find(ordered: Array, wanted: Array) -> Array:
    if not isinstance(ordered.shape[-1], int):
        # Keras infers shapes with symbols for sizes, from which bisection cannot count its steps.
        return jnp.argmax(ordered[..., None, :] >= wanted[..., None], -1).astype(jnp.int32)
    search = jnp.searchsorted if ordered.ndim == 1 else jax.vmap(jnp.searchsorted)
    return jnp.minimum(search(ordered, wanted), ordered.shape[-1] - 1).astype(jnp.int32)


def codes(keys: Array) -> Array:
    return find(jnp.sort(keys), keys) if keys.size else arange(0)


# Control


def wide() -> contextlib.AbstractContextManager[object]:
    return jax.enable_x64(True)


def loop(step: Callable[[Array, Record], Record], state: Record, count: Array) -> Record:
    return lax.fori_loop(jnp.int32(0), jnp.int32(count), step, state)


def traced_once(function: Callable[..., Record]) -> Callable[..., Record]:
    @functools.cache
    def compiled(**settings: Hashable) -> Callable[..., Record]:
        return jax.jit(functools.partial(function, **settings))

    return lambda *records, **settings: compiled(**settings)(*records)


# Checks


def known(condition: Array) -> bool | None:
    try:
        return bool(condition)
    except jax.errors.ConcretizationTypeError:
        return None


# Gradients

stop_gradient = lax.stop_gradient
needs_gradient = private.is_differentiated


def custom_gradient(forward: Function, backward: Function, inputs: Any, constants: Any) -> Array:
    @jax.custom_vjp
    def operation(inputs: Any, constants: Any) -> Array:
        return forward(inputs, constants, False)[0]

    operation.defvjp(
        lambda inputs, constants: forward(_refusing_derivatives(inputs), constants, True),
        lambda saved, upstream: (backward(saved, _refusing_derivatives(upstream)), None),
    )
    return operation(inputs, map_arrays(lax.stop_gradient, constants))


@jax.custom_jvp
def _refusing_derivatives(record: Any) -> Any:
    return record


@_refusing_derivatives.defjvp
def _refuse(*_: object) -> Any:
    raise ValueError(FIRST_DERIVATIVES_ONLY)
