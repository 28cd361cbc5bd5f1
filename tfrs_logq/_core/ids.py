"""Integer and string ids, in forms that XLA, collectives and variables can carry."""

from typing import Any

import tensorflow as tf

from tfrs_logq._core import tracing
from tfrs_logq._core.checks import Checks

WORD_BYTES = 8


def as_ids(name: str, value: Any) -> tf.Tensor:
    try:
        ids = tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold only integers or only strings: {error}") from error
    if ids.dtype.is_floating and ids.shape.num_elements() == 0:
        # An empty list has no type, and becomes float by default.
        ids = tf.cast(ids, tf.int64)
    if ids.dtype == tf.float64 and _only_infers_shapes():
        # Under a strategy, Keras 3 builds a model on the mean of the replicas' batches.
        ids = tf.cast(ids, tf.int64)
    if ids.dtype == tf.string and tracing.under_xla():
        raise ValueError(
            f"`{name}` holds strings, which `jit_compile=True` cannot compile. Map them to "
            "integers in the input pipeline, or compile with `jit_compile=False`."
        )
    if ids.dtype != tf.string and not ids.dtype.is_integer:
        raise ValueError(
            f"`{name}` must hold integers or strings, got {ids.dtype.name}. Floats cannot tell "
            "large ids apart: keep ids as integers from the start."
        )
    return ids


def _only_infers_shapes() -> bool:
    return getattr(tf.compat.v1.get_default_graph(), "name", "").startswith("scratch_graph")


def keys(ids: tf.Tensor) -> tf.Tensor:
    """An int64 for each id: an integer's value, or a string's stable 63-bit fingerprint."""
    if ids.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(ids, tf.int64.max)
    return tf.cast(ids, tf.int64)


def narrowed(checks: Checks, keys: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Stored integer ids, in the integer type of the caller's ids."""
    ids = tf.cast(keys, dtype)
    checks.require(
        tf.reduce_all(tf.cast(ids, tf.int64) == keys),
        f"The batch's ids are {dtype.name}, which cannot hold all stored ids. Pass int64 ids.",
    )
    return ids


def codes(keys: tf.Tensor) -> tf.Tensor:
    """int32 codes in [0, N) that are equal exactly where the N `keys` are."""
    if not tracing.under_xla():
        return tf.unique(keys).idx
    # `tf.unique` has a data-dependent shape; sorting has not.
    ordered, order = tf.math.top_k(keys, tf.size(keys))
    previous = tf.concat([ordered[:1], ordered[:-1]], 0)
    ranks = tf.cumsum(tf.cast(ordered != previous, tf.int32))
    return tf.math.unsorted_segment_sum(ranks, order, tf.size(keys))


def position(sorted_keys: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Where each of `keys` stands in the non-empty `sorted_keys`, if it is there at all."""
    last = tf.size(sorted_keys) - 1
    if not tracing.under_xla():
        return tf.minimum(tf.searchsorted(sorted_keys, keys), last)

    # XLA's `searchsorted` compares every pair, so bisect by hand.
    def narrow(found: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probe = found + tf.minimum(step, last - found)
        return tf.where(tf.gather(sorted_keys, probe) <= keys, probe, found), step // 2

    start = (tf.zeros_like(keys, tf.int32), tf.constant(2**30))
    return tf.while_loop(lambda _, step: step > 0, narrow, start)[0]


def unpack_strings(words: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """The strings at byte offsets `starts` of a buffer of int64 `words`."""
    buffer = tf.reshape(tf.bitcast(words, tf.uint8), [-1])
    offsets = tf.ragged.range(starts, starts + lengths)
    values = tf.cast(tf.gather(buffer, offsets.values), tf.int32)
    characters = tf.gather(tf.constant([bytes([value]) for value in range(256)]), values)
    strings = tf.strings.unsorted_segment_join(characters, offsets.value_rowids(), tf.size(starts))
    return tf.ensure_shape(strings, starts.shape)
