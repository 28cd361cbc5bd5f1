"""Probabilities from a table of exact counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import ids as id_ops
from tfrs_logq._core.checks import Checks
from tfrs_logq._keras import base, internals, state
from tfrs_logq.frequency import _counting
from tfrs_logq.frequency._base import Frequency, Reading

# Fewer items may have equal counts by design or by chance.
_IMPLAUSIBLY_FLAT = 20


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
        self._corrects_batches = False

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

    @classmethod
    def of_catalogue(cls, catalogue: Any, name: str) -> "ItemFrequency":
        """A table that serves only to list the ids in `catalogue`."""
        ids, counts = _counting.count(catalogue, "catalogue")
        if len(ids) == 0:
            raise ValueError("`catalogue` must hold at least one id, got none.")
        return cls.from_counts(ids, counts, name=name)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        super().load_own_variables(store)
        if self._corrects_batches:
            # Steps that are already traced will not ask again.
            self._check_spread()

    def warn_if_flat(self) -> None:
        if tf.executing_eagerly() and self._corrects_batches:
            return
        if (
            tf.compat.v1.executing_eagerly_outside_functions()
            and not internals.only_infers_shapes()
        ):
            self._corrects_batches = True
            self._check_spread()

    def warn_if_counted(self, padding_id: int | str | None) -> None:
        if padding_id is None or not tf.compat.v1.executing_eagerly_outside_functions():
            return
        with tf.init_scope():
            is_counted = bool(self.look_up(tf.constant([padding_id])).counts[0] > 0)
        self._notices.warn(
            is_counted,
            f"ItemFrequency {self.name!r} has counted the padding id {padding_id!r}, which makes "
            "every item's probability too small. Call `adapt` on the ids without their padding.",
        )

    def _check_spread(self) -> None:
        with tf.init_scope():
            counts = self._counts.numpy()
        counts = counts[counts > 0]
        self._notices.warn(
            len(counts) >= _IMPLAUSIBLY_FLAT and counts.min() == counts.max(),
            f"ItemFrequency {self.name!r} has the same count for every item, so it leaves in-batch "
            "negatives uncorrected. Call `adapt` on the item of every training row, repeats "
            "included, not on the catalogue.",
        )

    def _read(
        self, checks: Checks, ids: tf.Tensor, training: Any, valid: tf.Tensor | None
    ) -> Reading:
        self._require_counts(checks, self._total)
        return self.look_up(ids)

    def look_up(self, ids: tf.Tensor) -> Reading:
        """For [N] `ids`. An id that is listed with a count of 0 is known."""
        wanted = id_ops.keys(ids)
        with self._beside_state():
            keys = self._keys.value()
            rows = id_ops.position(keys, wanted)
            listed = tf.equal(tf.gather(keys, rows), wanted)
            counts = tf.gather(self._counts.value(), rows) * tf.cast(listed, tf.int64)
        return Reading(counts, self._total, listed)

    def num_items(self, checks: Checks, name: str, ids: tf.Tensor) -> tf.Tensor:
        """How many items it lists, once it is sure to hold some, and of the kind of `ids`."""
        self._require_usable_state()
        self._require_counts(checks, self._total)
        state.require_id_kind(checks, name, ids, self._id_kind)
        with self._beside_state():
            return checks.after(tf.size(self._keys.value()))

    def ids_at(self, checks: Checks, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """The listed ids with these numbers, which are below `num_items`."""
        with self._beside_state():
            if dtype != tf.string:
                return id_ops.narrowed(checks, tf.gather(self._keys.value(), rows), dtype)
            offsets = self._offsets.value()
            starts = tf.gather(offsets, rows)
            return id_ops.unpack_strings(self._words, starts, tf.gather(offsets, rows + 1) - starts)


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
