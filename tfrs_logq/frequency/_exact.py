"""Probabilities from a table of exact counts."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import ids as id_ops
from tfrs_logq._core import tracing
from tfrs_logq._core.checks import Checks
from tfrs_logq._keras import base, state
from tfrs_logq.frequency import _counting
from tfrs_logq.frequency._base import Frequency


@base.registered
class ItemFrequency(Frequency):
    """Maps each id to `count / total`, from exact 64-bit counts.

    Fill it with `adapt` or `from_counts`; using it before is an error. Ids are integers or strings,
    in any shape. An unseen id gets `0.5 / total`. The table is saved with the model and in the
    layer's config.

    >>> frequency = ItemFrequency()
    >>> frequency.adapt(["a", "b", "a", "a"])
    >>> frequency(["a", "b", "unseen"]).numpy().tolist()
    [0.75, 0.25, 0.125]
    """

    _WHEN_EMPTY = "Call `adapt` on the training ids, or build it with `from_counts`."

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Not of size 0: TensorFlow crashes when it broadcasts such a variable to other workers.
        nothing = np.zeros(1, np.int64)
        self._total = self._add_state("total", np.int64(0))
        self._keys = self._add_state("keys", nothing, resizable=True)
        self._counts = self._add_state("counts", nothing, resizable=True)
        # String ids, in key order: their joined bytes, and where each starts and the last ends.
        self._words = self._add_state("words", nothing, resizable=True)
        self._offsets = self._add_state("offsets", nothing, resizable=True)

    @classmethod
    def from_counts(cls, ids: Any, counts: Any, **kwargs: Any) -> "ItemFrequency":
        """A layer in which `ids[i]` was drawn `counts[i]` times.

        The counts of a repeated id add up. A count of 0 lists an item that only uniform sampling
        can draw.
        """
        flat = _counting.flat_ids("ids", ids)
        table = _table(
            "counts", *_counting.add_up(flat, _counting.checked_counts(counts, len(flat)))
        )
        layer = cls(**kwargs)
        layer.load_own_variables(table)
        return layer

    def adapt(self, data: Any) -> None:
        """Replaces the table by the counts in a `tf.data.Dataset`, array or list of ids.

        Pass the item of every training row, repeats included, not the catalogue.
        """
        self.load_own_variables(_table("data", *_counting.count(data)))

    @tracing.plain_python
    def call(self, ids: Any, training: bool | None = None) -> tf.Tensor:
        """`training` is unused, and accepted so that the frequency layers are interchangeable."""
        return self._estimate(Checks(), "ids", id_ops.as_ids("ids", ids), training)

    def _estimate(self, checks: Checks, name: str, ids: tf.Tensor, training: Any) -> tf.Tensor:
        counts, _ = self._look_up(checks, name, ids)
        return self._probabilities(checks, counts, self._total)

    def _require_usable(self, checks: Checks, name: str, ids: tf.Tensor) -> None:
        self._require_counts(checks, self._total)
        state.require_id_kind(checks, name, ids, self._id_kind)

    def _look_up(self, checks: Checks, name: str, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each id's count, and whether the table lists it."""
        self._require_counts(checks, self._total)
        self._require_kind(checks, name, ids)
        wanted = tf.reshape(id_ops.keys(ids), [-1])
        keys, counts = self._keys.value(), self._counts.value()
        rows = id_ops.position(keys, wanted)
        listed = tf.gather(keys, rows) == wanted
        counts = tf.gather(counts, rows) * tf.cast(listed, tf.int64)
        return tf.reshape(counts, tf.shape(ids)), tf.reshape(listed, tf.shape(ids))

    def _num_items(self) -> tf.Tensor:
        return tf.size(self._keys.value())

    def _ids_at(self, checks: Checks, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        if dtype == tf.string:
            offsets = self._offsets.value()
            starts = tf.gather(offsets, rows)
            return id_ops.unpack_strings(self._words, starts, tf.gather(offsets, rows + 1) - starts)
        return id_ops.narrowed(checks, tf.gather(self._keys.value(), rows), dtype)


def _table(name: str, ids: tf.Tensor, counts: tf.Tensor) -> dict[str, Any]:
    total = int(tf.reduce_sum(counts))
    if total == 0:
        raise ValueError(f"`{name}` must hold at least one draw, got none.")
    keys = id_ops.keys(ids).numpy()
    order = np.argsort(keys)
    strings = ids.numpy()[order] if ids.dtype == tf.string else []
    joined = b"".join(strings)
    return {
        "format_version": state.FORMAT_VERSION,
        "id_kind": state.id_kind(ids),
        "total": total,
        "keys": keys[order],
        "counts": counts.numpy()[order],
        "words": np.frombuffer(joined + bytes(-len(joined) % id_ops.WORD_BYTES), np.int64),
        "offsets": np.cumsum([0, *map(len, strings)]),
    }
