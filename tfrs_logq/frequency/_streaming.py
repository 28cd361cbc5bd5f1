"""Probabilities from decayed, hashed counts."""

import math
from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._checks import Checks, all_true
from tfrs_logq._frameworks import Array, replicas, variables, xp
from tfrs_logq._frequency.base import Frequency, StoredCounts
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base, state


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
        self._num_buckets = _arguments.size("num_buckets", num_buckets)
        self._num_hashes = _arguments.size("num_hashes", num_hashes)
        self._half_life = _arguments.positive_number("half_life", half_life)
        cells = self._num_buckets * self._num_hashes
        self._salts = self._add_state("salts", np.arange(1, num_hashes + 1, dtype=np.int64))
        self._counts = self._add_state("counts", np.zeros(cells, np.float64))
        # Decay is applied lazily, so this holds the number of draws at each counter's last update.
        self._touched = self._add_state("touched", np.zeros(cells, np.int64))
        self._draws = self._add_state("draws", np.int64(0))
        self._total = self._add_state("total", np.float64(0))

    def _learns(self, training: Any) -> bool:
        return base.explicit_training(self, training)

    def _read(
        self, checks: Checks, ids: Array, training: Any, counted: Array | None
    ) -> StoredCounts:
        keys = checks.after(id_arguments.keys(ids))
        if not self._learns(training):
            counts = self._smallest_counts(keys)
            return StoredCounts(counts, variables.read(self._total), counts > 0)
        counted = checks.counted(keys, counted)
        draws = xp.cast(all_true(keys) if counted is None else counted, "int64")
        pairs = xp.concat([xp.expand_dims(keys, 1), xp.expand_dims(draws, 1)], 1)
        pairs, weight = replicas.pooled(pairs)
        with self._exclusive(pairs):
            all_keys, all_draws = pairs[:, 0], weight * pairs[:, 1]
            self._count(all_keys, all_draws, state.id_kind(id_arguments.is_text(ids)))
            return StoredCounts(self._smallest_counts(keys), variables.read(self._total), None)

    def _smallest_counts(self, keys: Array) -> Array:
        cells = self._cells(keys)
        age = variables.read(self._draws) - variables.take(self._touched, cells)
        return xp.min(variables.take(self._counts, cells) * self._decay(age), 1)

    def _count(self, keys: Array, draws: Array, id_kind: int) -> None:
        """Counts `keys[i]` as drawn `draws[i]` times."""
        added = xp.sum(draws)
        now, cells = variables.read(self._draws) + added, xp.reshape(self._cells(keys), [-1])
        # A cell that repeats gets the same new value each time, so the writes may run in any order.
        codes, sizes = xp.codes(cells), [xp.size(keys), self._num_hashes]
        draws = xp.broadcast_to(xp.expand_dims(xp.cast(draws, "float64"), 1), sizes)
        hits = xp.take(xp.segment_sum(xp.reshape(draws, [-1]), codes, xp.size(cells)), codes)
        # An id with no draws writes the cell's old values back.
        counts, before = (variables.take(v, cells) for v in (self._counts, self._touched))
        touched = xp.where(hits > 0, now, before)
        total = variables.read(self._total) * self._decay(added) + xp.cast(added, "float64")
        variables.scatter(self._counts, cells, counts * self._decay(touched - before) + hits)
        variables.scatter(self._touched, cells, touched)
        variables.assign(self._total, total)
        variables.assign(self._draws, now)
        variables.assign(self._id_kind, xp.where(added < 1, variables.read(self._id_kind), id_kind))

    def _decay(self, draws: Array) -> Array:
        return xp.exp(xp.cast(draws, "float64") * (-math.log(2) / self._half_life))

    def _cells(self, keys: Array) -> Array:
        """[N, num_hashes], by SplitMix64 in signed integers. Stored counts depend on this."""

        def times(bits: Array, factor: int) -> Array:
            return bits * (factor - 2**64)  # The int64 with the same bits as `factor`.

        def fold(bits: Array, shift: int) -> Array:
            shifted_right = (bits // 2**shift) % 2 ** (64 - shift)  # Without the sign's bits.
            return bits ^ shifted_right

        bits = xp.expand_dims(keys, 1) + times(variables.read(self._salts), 0x9E3779B97F4A7C15)
        bits = times(fold(bits, 30), 0xBF58476D1CE4E5B9)
        bits = fold(times(fold(bits, 27), 0x94D049BB133111EB), 31)
        rows = xp.cast(xp.arange(self._num_hashes), "int64")
        return bits % self._num_buckets + self._num_buckets * rows

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._settings("num_buckets", "num_hashes", "half_life")
