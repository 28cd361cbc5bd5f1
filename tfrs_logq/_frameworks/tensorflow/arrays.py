"""TensorFlow: eager, in a graph, or under XLA."""

import builtins
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._frameworks.common.arrays import FIRST_DERIVATIVES_ONLY, Function
from tfrs_logq._frameworks.records import Array, Record, Size, arrays_of, map_arrays, refilled
from tfrs_logq._frameworks.tensorflow import private
from tfrs_logq._frameworks.tensorflow.private import under_xla

# Arrays, dtypes and shapes

is_array = tf.is_tensor
cast = tf.cast
reshape = tf.reshape
expand_dims = tf.expand_dims
broadcast_to = tf.broadcast_to
transpose = tf.transpose
concat = tf.concat
arange = tf.range
ensure_shape = tf.ensure_shape


def asarray(value: Array, hint: str | None = None) -> Array:
    return tf.convert_to_tensor(value, dtype_hint=hint)


def shape(x: Array) -> tuple[int | None, ...] | None:
    return None if x.shape.rank is None else tuple(x.shape.as_list())


def rank(x: Array) -> int:
    return x.shape.rank


def size(x: Array, axis: int = 0) -> Size:
    known = tf.compat.dimension_value(x.shape[axis])
    return tf.unstack(tf.shape(x), x.shape.rank)[axis] if known is None else known


def size_bound(x: Array) -> Size:
    return size(private.without_dynamic_size(x, 0) if under_xla() else x)


def reshape_like(x: Array, like: Array) -> Array:
    return tf.reshape(x, tf.shape(like))


def full(sizes: Sequence[Size], value: Any, dtype: str) -> Array:
    return tf.fill(sizes, tf.constant(value, dtype))


def first(x: Array, count: Size) -> Array:
    if isinstance(count, int) and count == x.shape[0]:
        return x
    # The gradient of `x[:count]` takes several times as long.
    return tf.slice(x, [0] * x.shape.rank, [count, *(size(x, i) for i in range(1, x.shape.rank))])


def pad(x: Array, length: Size, value: Any = 0, axis: int = 0) -> Array:
    more, axes = length - size(x, axis), range(x.shape.rank)
    filler = tf.constant(np.array(value, x.dtype.as_numpy_dtype))
    if x.dtype == tf.int64 and not under_xla():
        # A GPU has no kernel that pads these.
        sizes = [more if i == axis else size(x, i) for i in axes]
        return tf.concat([x, tf.fill(sizes, filler)], axis)
    return tf.pad(x, [[0, more if i == axis else 0] for i in axes], constant_values=filler)


# Elementwise

exp = tf.exp
log = tf.math.log
log1p = tf.math.log1p
expm1 = tf.math.expm1
floor = tf.floor
sign = tf.sign
sigmoid = tf.sigmoid
softplus = tf.nn.softplus
isfinite = tf.math.is_finite
isnan = tf.math.is_nan
divide_or_zero = tf.math.divide_no_nan
exp_in_place = tf.exp


def _also_on_numbers(on_arrays: Callable[..., Array], on_numbers: Callable[..., Any]) -> Any:
    """So that sizes that are Python integers stay so."""
    return lambda a, b: on_arrays(a, b) if is_array(a) or is_array(b) else on_numbers(a, b)


equal = _also_on_numbers(tf.equal, lambda a, b: a == b)
not_equal = tf.not_equal
minimum = _also_on_numbers(tf.minimum, builtins.min)
maximum = _also_on_numbers(tf.maximum, builtins.max)


def where(condition: Array, x: Array, otherwise: Array) -> Array:
    return tf.where(condition, x, tf.convert_to_tensor(otherwise, x.dtype))


def adder_where_equal(of_rows: Array, of_columns: Array, amount: Array) -> Callable[[Array], Array]:
    amount = tf.expand_dims(amount, 1) if is_array(amount) else amount
    return lambda x: tf.where(tf.equal(tf.expand_dims(of_rows, 1), of_columns), x + amount, x)


# Reductions and products

sum = tf.reduce_sum
max = tf.reduce_max
min = tf.reduce_min
any = tf.reduce_any
all = tf.reduce_all
cumsum = tf.cumsum
einsum = tf.einsum


def matmul(a: Array, b: Array, *, transpose_b: bool = False, exact: bool = False) -> Array:
    if exact and a.dtype == tf.float32 and _may_round_to_tf32():
        # Only a global setting turns TF32 off, but it never touches float64.
        wide_a, wide_b = (tf.cast(x, tf.float64) for x in (a, b))
        return tf.cast(tf.matmul(wide_a, wide_b, transpose_b=transpose_b), a.dtype)
    return tf.matmul(a, b, transpose_b=transpose_b)


def _may_round_to_tf32() -> bool:
    has_gpu = tf.test.is_built_with_cuda() and bool(tf.config.get_visible_devices("GPU"))
    return has_gpu and tf.config.experimental.tensor_float_32_execution_enabled()


def checksum(x: Array) -> Array:
    bits = tf.bitcast(x, tf.int32)
    return tf.reduce_sum(bits, list(range(1, bits.shape.rank)))


# Indexing and sorting

segment_sum = tf.math.unsorted_segment_sum
segment_min = tf.math.unsorted_segment_min
segment_max = tf.math.unsorted_segment_max


def take(x: Array, positions: Array, axis: int = 0) -> Array:
    return tf.gather(x, positions, axis=axis)


def take_per_row(x: Array, positions: Array) -> Array:
    return tf.gather(x, positions, batch_dims=1)


def lookup(x: Array, positions: Array) -> Array:
    # A sparse gradient warns, or keeps a row for each repeat.
    @tf.custom_gradient
    def gather(x: Array) -> tuple[Array, object]:
        def backward(upstream: Array) -> Array:
            total = segment_sum(upstream, positions, size(x))
            total.set_shape(x.shape)
            return total

        return tf.gather(x, positions), backward

    is_constant = tf.executing_eagerly() and not needs_gradient(x)
    return tf.gather(x, positions) if is_constant else gather(x)


def put(x: Array, position: Array, value: Array) -> Array:
    return tf.tensor_scatter_nd_update(x, tf.reshape(position, [1, 1]), tf.expand_dims(value, 0))


def add_at(x: Array, positions: Array, values: Array) -> Array:
    return tf.tensor_scatter_nd_add(x, tf.expand_dims(positions, -1), values)


def flags(positions: Array, count: Size) -> Array:
    # Bytes are quickest, but a GPU has kernels for them only under XLA.
    ones = tf.ones_like(positions, tf.uint8 if under_xla() else tf.float32)
    return segment_max(ones, positions, count)


def top_k(x: Array, k: Size) -> tuple[Array, Array]:
    return tuple(tf.math.top_k(x, k))


def sort(x: Array) -> Array:
    # `tf.sort` negates, which overflows. `-1 - x` reverses the order of all integers.
    return -1 - tf.math.top_k(-1 - x, size(x, -1)).values


def find(ordered: Array, wanted: Array) -> Array:
    last = size(ordered, -1) - 1
    if not under_xla() or ordered.shape.rank == 2:
        return tf.minimum(tf.searchsorted(ordered, wanted), last)

    # XLA's `searchsorted` compares every pair, so bisect by hand.
    def narrow(found: Array, step: Array) -> tuple[Array, Array]:
        probe = found + tf.minimum(step, last - found)
        return tf.where(tf.gather(ordered, probe) <= wanted, probe, found), step // 2

    powers = tf.constant([2**power for power in range(31)])
    start = (tf.zeros_like(wanted, tf.int32), tf.reduce_max(tf.where(powers <= last, powers, 0)))
    return tf.while_loop(lambda _, step: step > 0, narrow, start)[0]


def codes(keys: Array) -> Array:
    if not under_xla():
        return tf.unique(keys).idx
    # `tf.unique` has a shape that depends on the data; sorting has not.
    falling, order = tf.math.top_k(keys, tf.size(keys))
    previous = tf.concat([falling[:1], falling[:-1]], 0)
    ranks = tf.cumsum(tf.cast(tf.not_equal(falling, previous), tf.int32))
    return segment_sum(ranks, order, tf.size(keys))


# Control

# Our code never branches on an array, and AutoGraph would take seconds to find that out.
plain_python = tf.autograph.experimental.do_not_convert


def loop(step: Callable[[Array, Record], Record], state: Record, count: Array) -> Record:
    # It counts by 1 only: XLA drops a loop from 0 to 1 that counts by more (TensorFlow 2.22).
    start = (tf.constant(0), *arrays_of(state))
    _, *arrays = tf.while_loop(
        lambda i, *_: i < count,
        lambda i, *arrays: (i + 1, *arrays_of(step(i, refilled(state, arrays)))),
        start,
        shape_invariants=tuple(tf.TensorShape(_any_size(part)) for part in start),
        parallel_iterations=1,
    )
    return refilled(state, arrays)


def branch(condition: Array, then: Callable[[], Record], otherwise: Callable[[], Record]) -> Record:
    if not tf.is_symbolic_tensor(condition):
        return then() if condition else otherwise()
    results: list[Record] = []

    def flat(function: Callable[[], Record]) -> list[Array]:
        results.append(function())
        return arrays_of(results[-1])

    chosen = tf.cond(condition, lambda: flat(then), lambda: flat(otherwise))
    return refilled(results[0], tf.nest.flatten(chosen))


def _any_size(x: Array) -> tuple[None, ...]:
    return (None,) * x.shape.rank


def traced_once(
    function: Callable[..., Record], *, jit_compile: bool = False
) -> Callable[..., Record]:
    """One graph serves arrays of every size."""
    graphs: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def run(*records: object, **settings: Hashable) -> Record:
        structure = map_arrays(lambda x: f"{x.dtype.name}{x.shape.rank}", records)
        # XLA cannot compile loops that were traced outside it.
        key, arrays = (structure, tuple(settings.items()), under_xla()), arrays_of(records)
        if key not in graphs:

            def call(*arrays: Array) -> Record:
                return function(*refilled(structure, arrays), **settings)

            call.__name__ = function.__name__
            graph = tf.function(call, autograph=False, jit_compile=jit_compile or None)
            specs = (tf.TensorSpec(_any_size(x), x.dtype) for x in arrays)
            graphs[key] = graph.get_concrete_function(*specs)
        return graphs[key](*arrays)

    return run


# Checks


def known(condition: Array) -> bool | None:
    return None if tf.is_symbolic_tensor(condition) else bool(condition)


def assertion(condition: Array, message: str, values: Sequence[Array]) -> object | None:
    if under_xla():
        return None
    start, *rest = message.split("{}")
    data = [start]
    for value, text in zip(values, rest, strict=True):
        data += [value, text] if text else [value]
    return tf.raw_ops.Assert(condition=condition, data=list(map(tf.convert_to_tensor, data)))


def after(assertions: Sequence[object], record: Record) -> Record:
    with tf.control_dependencies(assertions):
        return map_arrays(lambda x: tf.identity(x) if is_array(x) else x, record)


# Gradients

stop_gradient = tf.stop_gradient
needs_gradient = private.is_on_tape


def custom_gradient(forward: Function, backward: Function, inputs: Any, constants: Any) -> Array:
    expects_gradient = private.is_on_tape(*inputs)

    @tf.custom_gradient
    def operation(*inputs: Array) -> tuple[Array, Callable[[Array], Sequence[Array]]]:
        with private.stop_recording():
            result, saved = forward(*_constant((inputs, constants)), expects_gradient)

        def gradients(upstream: Array) -> Sequence[Array]:
            upstream = tf.convert_to_tensor(upstream)
            with private.stop_recording():
                found = backward(saved, _constant(upstream))
            for gradient, source in zip(found, inputs, strict=True):
                gradient.set_shape(source.shape)
            return _refusing_derivatives(found, [upstream, *inputs])

        result.set_shape(inputs[0].shape[:1])
        return result, gradients

    return operation(*inputs)


def _constant(record: Record) -> Record:
    # Without a tape, `tf.gradients` would follow a graph's edges.
    if tf.executing_eagerly():
        return record
    return map_arrays(lambda x: tf.stop_gradient(x) if x.dtype.is_floating else x, record)


def _refusing_derivatives(gradients: Sequence[Array], sources: Sequence[Array]) -> Sequence[Array]:
    """`gradients`, made to fail if differentiated: TensorFlow would take them for constants."""
    if tf.executing_eagerly() and not private.has_tape():
        return gradients

    @tf.custom_gradient
    def guard(*inputs: Array) -> tuple[Sequence[Array], Callable[..., Sequence[Array]]]:
        def backward(*upstream: Array) -> Sequence[Array]:
            # Judged at run time, because `tf.function` also builds derivatives that nobody uses.
            is_unused = all([all(tf.equal(tf.convert_to_tensor(part), 0)) for part in upstream])
            if known(is_unused) is False:
                raise ValueError(FIRST_DERIVATIVES_ONLY)
            check = assertion(is_unused, FIRST_DERIVATIVES_ONLY, ())
            zeros = tuple(where(is_unused, tf.zeros_like(x), math.nan) for x in inputs)
            return zeros if check is None else after([check], zeros)

        return [tf.identity(gradient) for gradient in inputs[: len(gradients)]], backward

    return guard(*gradients, *sources)
