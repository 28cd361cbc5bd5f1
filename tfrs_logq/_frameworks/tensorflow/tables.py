"""A sparse gradient is a `tf.IndexedSlices`."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._frameworks.common.tables import Gradient, Weight
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import context, private

_ROWS_AT_ONCE = 2**16

sqrt = tf.sqrt
dense = tf.convert_to_tensor


def value(weight: Weight) -> Array:
    # Keras 3 wraps the variable, and a gather from the wrapper would read all of it.
    return weight.value if hasattr(weight, "path") else weight


def uniform(shape: tuple[int, int], dtype: str, limit: float, seed: int) -> Array:
    # A graph scales the numbers in place.
    draw = functools.partial(tf.random.stateless_uniform, shape, minval=-limit, maxval=limit)
    return tf.function(draw, autograph=False)(tf.constant([seed, 0]), dtype=dtype)


def view(weight: Weight) -> np.ndarray:
    variable = value(weight)
    # A variable whose rows have been updated is otherwise copied by every read.
    whole = getattr(variable, "read_value_no_copy", lambda: variable)()
    with tf.device("CPU:0"):
        return np.asarray(memoryview(tf.identity(whole)))


def load(weight: Weight, array: np.ndarray) -> None:
    array = array.astype(value(weight).dtype.as_numpy_dtype, copy=False)
    for start in range(0, len(array), _ROWS_AT_ONCE):
        part = tf.constant(array[start : start + _ROWS_AT_ONCE])
        value(weight).scatter_update(tf.IndexedSlices(part, start + tf.range(len(part))))


def take(weight: Weight, rows: Array) -> Array:
    return tf.nn.embedding_lookup(value(weight), rows)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    if sparse or not weight.trainable or not context.may_be_training():
        return take(weight, rows)
    return xp.lookup(tf.convert_to_tensor(weight), rows)


def add(weight: Weight, values: Array) -> None:
    value(weight).assign_add(values)


def put(weight: Weight, rows: Array | None, values: Array) -> None:
    if rows is None:
        value(weight).assign(values)
    else:
        value(weight).scatter_update(tf.IndexedSlices(values, rows))


def summed(gradient: Gradient) -> tuple[Array | None, Array]:
    if not isinstance(gradient, tf.IndexedSlices):
        return None, tf.convert_to_tensor(gradient)
    rows = gradient.indices
    if context.shapes_are_fixed():
        codes, positions = xp.codes(rows), xp.arange(xp.size(rows))
        places = xp.take(xp.segment_min(positions, codes, xp.size(rows)), codes)
        # XLA drops a write past the end.
        rows = xp.where(xp.equal(places, positions), rows, tf.int32.max)
    else:
        rows, places = tf.unique(rows)
    return rows, xp.segment_sum(gradient.values, places, xp.size(rows))


def intercepting_checkpoints(
    take: Callable[[Weight, Array], bool],
) -> AbstractContextManager[object]:
    # A checkpoint that was restored ahead fills a variable as soon as its optimizer lists it.
    def create(default: Callable[..., Weight], **arguments: Any) -> Weight:
        private.intercept_restoring(variable := default(**arguments), take)
        return variable

    return tf.variable_creator_scope(create)


def sparse(rows: Array, values: Array, like: Gradient) -> Gradient:
    return tf.IndexedSlices(values, rows, like.dense_shape)
