"""A sparse gradient is a `tf.IndexedSlices`."""

from typing import Any

import tensorflow as tf

from tfrs_logq._frameworks.protocol.tables import Weight
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import context


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """A checkpoint finds them as attributes."""


def value(weight: Weight) -> Array:
    # Keras 3 wraps the variable, and a gather from the wrapper would read all of it.
    return weight.value if hasattr(weight, "path") else weight


def take(weight: Weight, rows: Array) -> Array:
    return tf.nn.embedding_lookup(value(weight), rows)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    if sparse or not weight.trainable or not context.may_be_training():
        return take(weight, rows)
    return xp.lookup(tf.convert_to_tensor(weight), rows)
