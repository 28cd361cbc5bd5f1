"""Strings and ragged ids, as the dense integers that the rest works with."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._frameworks.tensorflow import arrays as xp


def as_array(name: str, value: Any) -> tf.Tensor:
    try:
        ids = tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold only integers or only strings: {error}") from error
    if ids.dtype == tf.string and xp.under_xla():
        raise ValueError(
            f"`{name}` holds strings, which `jit_compile=True` cannot compile. Map them to "
            "integers in the input pipeline, or compile with `jit_compile=False`."
        )
    return ids


def require_room(name: str, dtype: str, holder: str) -> None:
    """Here Keras never cuts them, so any dtype will do."""


def with_overflow_check(name: str, data: Any) -> Any:
    return data


def keys(ids: tf.Tensor) -> tf.Tensor:
    if ids.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(ids, tf.int64.max)
    return tf.cast(ids, tf.int64)


def is_ragged(value: object) -> bool:
    return isinstance(value, tf.RaggedTensor)


def maybe_ragged(name: str, value: Any) -> Any:
    if isinstance(value, tf.SparseTensor):
        value = tf.RaggedTensor.from_sparse(value)
    elif isinstance(value, list | tuple) and len({_length(row) for row in value}) > 1:
        rows = [row.numpy() if tf.is_tensor(row) else row for row in value]
        value = tf.ragged.constant(rows, ragged_rank=1)
    if is_ragged(value) and xp.under_xla():
        raise ValueError(
            f"`{name}` is ragged, which `jit_compile=True` cannot compile. Pad it to a dense "
            "tensor in the input pipeline, or compile with `jit_compile=False`."
        )
    return value


def _length(row: Any) -> int | None:
    is_sized = hasattr(row, "__len__") and getattr(row, "ndim", 1) > 0
    return len(row) if is_sized and not isinstance(row, str | bytes) else None


def dense_index(lists: tf.RaggedTensor) -> tf.Tensor:
    splits = tf.cast(lists.row_splits, tf.int32)
    starts, ends = splits[:-1, None], splits[1:, None]
    index = starts + tf.range(tf.maximum(tf.reduce_max(ends - starts), 0))
    return tf.where(index < ends, index, splits[-1])


def positions(flags: tf.Tensor) -> tf.Tensor | None:
    return tf.cast(tf.where(flags)[:, 0], tf.int32)


def unique(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tuple(tf.unique(ids))


def to_host(name: str, value: Any) -> np.ndarray:
    ids = as_array(name, value)
    return np.asarray(ids.numpy(), object if ids.dtype == tf.string else None)


def host_keys(ids: np.ndarray) -> np.ndarray:
    with tf.init_scope():
        return keys(tf.constant(ids)).numpy()


def host_unique(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # By hashing: NumPy would sort the strings.
    distinct, codes = tf.unique(ids)
    return distinct.numpy(), codes.numpy()


def pack_strings(strings: tf.Tensor, num_words: int) -> tuple[tf.Tensor, tf.Tensor]:
    words = tf.io.decode_raw(strings, tf.int64, fixed_length=num_words * tf.int64.size)
    return words, tf.cast(tf.strings.length(strings), tf.int64)


def unpack_strings(words: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    buffer = tf.reshape(tf.bitcast(words, tf.uint8), [-1])
    offsets = tf.ragged.range(starts, starts + lengths)
    values = tf.cast(tf.gather(buffer, offsets.values), tf.int32)
    characters = tf.gather(tf.constant([bytes([value]) for value in range(256)]), values)
    strings = tf.strings.unsorted_segment_join(characters, offsets.value_rowids(), tf.size(starts))
    return tf.ensure_shape(strings, starts.shape)


def random_below(limit: tf.Tensor, count: int, seed: tf.Tensor, stream: tf.Tensor) -> tf.Tensor:
    # 64 bits, because 32 would favour the first items of a large catalogue.
    limit = tf.cast(limit, tf.int64)
    return tf.random.stateless_uniform([count], tf.stack([seed, stream]), 0, limit, tf.int64)
