"""Probabilities from decayed, hashed counts."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids as id_ops
from tfrs_logq._core import replicas
from tfrs_logq._keras import base, state
from tfrs_logq.frequency._base import Frequency, Reading


@base.registered
class StreamingFrequency(Frequency):
    """Estimates each id's recent per-draw probability, in fixed memory and with no vocabulary.

    It is a count-min sketch that forgets: each id has a counter in each of `num_hashes` rows, and
    its estimate is the smallest of them over the equally decayed total. `layer(ids, training=True)`
    counts `ids` and then returns their probabilities; `training=False` only reads.

    Args:
        num_buckets: Counters per hash, 16 bytes each. Keep it above the number of distinct ids in
            a few half-lives.
        num_hashes: Counters per id.
        half_life: After this many further draws, a draw counts half. Shorter follows drift sooner;
            longer is less noisy for rare items.

    >>> frequency = StreamingFrequency()
    >>> frequency([7, 7, 7, 9], training=True).numpy().tolist()
    [0.75, 0.75, 0.75, 0.25]
    """

    _WHEN_EMPTY = "Call it with `training=True` first."

    def __init__(
        self,
        num_buckets: int = 2**18,
        num_hashes: int = 4,
        half_life: float = 200_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._num_buckets = check.integer("num_buckets", num_buckets)
        self._num_hashes = check.integer("num_hashes", num_hashes)
        self._half_life = check.positive_number("half_life", half_life)
        cells = self._num_buckets * self._num_hashes
        self._salts = self._add_state("salts", np.arange(1, num_hashes + 1, dtype=np.int64))
        self._counts = self._add_state("counts", np.zeros(cells, np.float64))
        # A counter decays only when touched, from the time, in draws, of its last touch.
        self._touched = self._add_state("touched", np.zeros(cells, np.int64))
        self._draws = self._add_state("draws", np.int64(0))
        self._total = self._add_state("total", np.float64(0))

    def _read(
        self, checks: check.Checks, ids: tf.Tensor, training: Any, valid: tf.Tensor | None
    ) -> Reading:
        learns = base.explicit_training(self, training)
        keys = checks.after(id_ops.keys(ids))
        if not learns:
            self._require_counts(checks, self._total)
            counts = self._smallest_counts(keys)
            return Reading(counts, self._total, counts > 0)
        draws = tf.ones_like(keys) if valid is None else tf.cast(valid, tf.int64)
        rows, weight = replicas.pooled(tf.stack([keys, draws], 1))
        with self._exclusive(rows):
            self._count(checks, rows[:, 0], weight * rows[:, 1], state.id_kind(ids))
            return Reading(self._smallest_counts(keys), self._total.value(), None)

    def _smallest_counts(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self._decayed(self._cells(keys), self._draws), 1)

    def _count(
        self, checks: check.Checks, keys: tf.Tensor, draws: tf.Tensor, id_kind: tf.Tensor
    ) -> None:
        """Each of `keys` stands for its number of `draws`."""
        draws = checks.or_else(draws, tf.constant(0, tf.int64))
        added = tf.reduce_sum(draws)
        now = self._draws + added
        cells = tf.reshape(self._cells(keys), [-1])
        # Every copy of a cell carries the same new value, so the order of the writes is no matter.
        codes = id_ops.codes(cells)
        draws = tf.reshape(
            tf.tile(tf.cast(draws, tf.float64)[:, None], [1, self._num_hashes]), [-1]
        )
        hits = tf.gather(tf.math.unsorted_segment_sum(draws, codes, tf.size(cells)), codes)
        # Padding, or a check that failed under XLA, puts back what was there.
        counts, before = tf.gather(self._counts, cells), tf.gather(self._touched, cells)
        touched = tf.where(hits > 0, now, before)
        replicas.scatter(self._counts, cells, counts * self._decay(touched - before) + hits)
        replicas.scatter(self._touched, cells, touched)
        replicas.assign(self._total, self._total * self._decay(added) + tf.cast(added, tf.float64))
        replicas.assign(self._draws, now)
        replicas.assign(self._id_kind, tf.where(added > 0, id_kind, self._id_kind.value()))

    def _decay(self, draws: tf.Tensor) -> tf.Tensor:
        return tf.exp(tf.cast(draws, tf.float64) * (-math.log(2) / self._half_life))

    def _decayed(self, cells: tf.Tensor, now: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._counts, cells) * self._decay(now - tf.gather(self._touched, cells))

    def _cells(self, keys: tf.Tensor) -> tf.Tensor:
        """[N, num_hashes], by SplitMix64. Stored counts depend on this function."""

        def word(value: int) -> tf.Tensor:
            return tf.constant(value, tf.uint64)

        def fold(bits: tf.Tensor, shift: int) -> tf.Tensor:
            return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, word(shift)))

        salts = tf.cast(self._salts.value(), tf.uint64) * word(0x9E3779B97F4A7C15)
        bits = tf.bitcast(keys, tf.uint64)[:, None] + salts
        bits = fold(bits, 30) * word(0xBF58476D1CE4E5B9)
        bits = fold(fold(bits, 27) * word(0x94D049BB133111EB), 31)
        buckets = tf.bitcast(bits, tf.int64) % self._num_buckets
        return buckets + self._num_buckets * tf.range(self._num_hashes, dtype=tf.int64)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_buckets": self._num_buckets,
            "num_hashes": self._num_hashes,
            "half_life": self._half_life,
        }
