"""Integer and string ids, in forms that XLA, collectives and variables can carry."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import tracing
from tfrs_logq._core.checks import Checks

WORD_BYTES = 8


def as_tensor(name: str, value: Any) -> tf.Tensor:
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold only integers or only strings: {error}") from error


def as_ids(
    name: str, value: Any, checks: Checks | None = None, valid: tf.Tensor | None = None
) -> tf.Tensor:
    """`value` as integers or strings. Where `valid` is false, it may hold anything.

    Floats pass where they are whole and exact, because Keras rebuilds and exports a model by
    calling it on float32 inputs.
    """
    ids = as_tensor(name, value)
    if ids.dtype.is_floating:
        own = checks or Checks()
        ids = _whole_numbers(own, name, ids, valid)
        return own.after(ids) if checks is None else ids
    if ids.dtype == tf.string and tracing.under_xla():
        raise ValueError(
            f"`{name}` holds strings, which `jit_compile=True` cannot compile. Map them to "
            "integers in the input pipeline, or compile with `jit_compile=False`."
        )
    if ids.dtype != tf.string and not ids.dtype.is_integer:
        raise ValueError(f"`{name}` must hold integers or strings, got {ids.dtype.name}.")
    return ids


def _whole_numbers(checks: Checks, name: str, ids: tf.Tensor, valid: tf.Tensor | None) -> tf.Tensor:
    # The limit itself is out, because the next integer rounds to it.
    limit = 2 ** (8 if ids.dtype == tf.bfloat16 else np.finfo(ids.dtype.name).nmant + 1)
    numbers = tf.cast(ids, tf.float64)
    if valid is not None:
        numbers = tf.where(tf.reshape(valid, tf.shape(ids)), numbers, tf.zeros_like(numbers))
    is_exact = (tf.abs(numbers) < limit) & tf.equal(numbers, tf.floor(numbers))
    checks.require(
        tf.reduce_all(is_exact),
        f"`{name}` must hold integers or strings, got {ids.dtype.name} values such as {{}}. Such "
        f"floats stand for ids only if they are whole and below {limit}: keep ids as integers from "
        "the start, and export with an `input_signature` that says so.",
        tf.reduce_max(tf.where(is_exact, tf.constant(-np.inf, tf.float64), numbers)),
    )
    return tf.ensure_shape(tf.cast(numbers, tf.int64), ids.shape)


def keys(ids: tf.Tensor) -> tf.Tensor:
    """An int64 for each id: an integer's value, or a string's stable 63-bit fingerprint."""
    if ids.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(ids, tf.int64.max)
    return tf.cast(ids, tf.int64)


def narrowed(checks: Checks, keys: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Stored integer ids, in the integer type of the caller's ids."""
    ids = tf.cast(keys, dtype)
    checks.require(
        tf.reduce_all(tf.equal(tf.cast(ids, tf.int64), keys)),
        f"The batch's ids are {dtype.name}, which cannot hold all stored ids. Pass int64 ids.",
    )
    return ids


def codes(keys: tf.Tensor) -> tf.Tensor:
    """int32 codes in [0, N) that are equal exactly where the N `keys` are."""
    if not tracing.under_xla():
        return tf.unique(keys).idx
    # `tf.unique` has a data-dependent shape; sorting has not.
    falling, order = tf.math.top_k(keys, tf.size(keys))
    previous = tf.concat([falling[:1], falling[:-1]], 0)
    ranks = tf.cumsum(tf.cast(tf.not_equal(falling, previous), tf.int32))
    return tf.math.unsorted_segment_sum(ranks, order, tf.size(keys))


def first_equal(keys: tf.Tensor) -> tf.Tensor:
    """For each of the N `keys`, where its value first stands."""
    groups, count = codes(keys), tf.size(keys)
    return tf.gather(tf.math.unsorted_segment_min(tf.range(count), groups, count), groups)


def ordered(keys: tf.Tensor) -> tf.Tensor:
    """Sorted along the last axis. `tf.sort` negates, which overflows."""
    return tf.reverse(tf.math.top_k(keys, tf.shape(keys)[-1]).values, [-1])


def position(sorted_keys: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Where each of `keys` stands in the non-empty `sorted_keys`, if it is there at all."""
    last = tf.size(sorted_keys) - 1
    if not tracing.under_xla():
        return tf.minimum(tf.searchsorted(sorted_keys, keys), last)

    # XLA's `searchsorted` compares every pair, so bisect by hand.
    def narrow(found: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        probe = found + tf.minimum(step, last - found)
        return tf.where(tf.gather(sorted_keys, probe) <= keys, probe, found), step // 2

    powers = tf.constant([2**power for power in range(31)])
    start = (tf.zeros_like(keys, tf.int32), tf.reduce_max(tf.where(powers <= last, powers, 0)))
    return tf.while_loop(lambda _, step: step > 0, narrow, start)[0]


def unpack_strings(words: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """The strings at byte offsets `starts` of a buffer of int64 `words`."""
    buffer = tf.reshape(tf.bitcast(words, tf.uint8), [-1])
    offsets = tf.ragged.range(starts, starts + lengths)
    values = tf.cast(tf.gather(buffer, offsets.values), tf.int32)
    characters = tf.gather(tf.constant([bytes([value]) for value in range(256)]), values)
    strings = tf.strings.unsorted_segment_join(characters, offsets.value_rowids(), tf.size(starts))
    return tf.ensure_shape(strings, starts.shape)
