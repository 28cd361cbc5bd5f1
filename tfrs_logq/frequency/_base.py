"""The interface through which others reach a frequency table, and what both tables share."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrs_logq._core import ids as id_ops
from tfrs_logq._core import tracing
from tfrs_logq._core.checks import Checks
from tfrs_logq._core.notices import Notices
from tfrs_logq._keras import internals, state

# An unseen id counts as half a draw: rarer than any seen one, but with a finite logarithm.
_UNSEEN_COUNT = 0.5


class Reading(NamedTuple):
    """What a table holds on some ids."""

    counts: tf.Tensor
    total: tf.Tensor
    is_known: tf.Tensor | None  # None if the table has just counted them


class Frequency(state.TableLayer):
    _WHEN_EMPTY: str

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._id_kind = self._add_state("id_kind", np.int64(0))
        self._notices = Notices()

    @tracing.plain_python
    def call(self, ids: Any, training: bool | None = None) -> tf.Tensor:
        """The probability of each id. Only a `StreamingFrequency` needs `training`."""
        checks = Checks()
        return self.estimate(checks, "ids", id_ops.as_ids("ids", ids, checks), training)

    @tracing.plain_python
    def estimate(
        self,
        checks: Checks,
        name: str,
        ids: tf.Tensor,
        training: Any,
        valid: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`call` for another layer, whose failed `checks` then also hold back any update.

        `ids` are integers or strings, which errors call `name`. Where `valid` is false, an id is
        only looked up: it is not counted, and causes no warning.
        """
        self._require_usable_state()
        self._require_kind(checks, name, ids)
        valid = None if valid is None else tf.reshape(valid, [-1])
        reading = self._read(checks, tf.reshape(ids, [-1]), training, valid)
        # Held-out data may well be mostly new items.
        if reading.is_known is not None and (
            training is not False or internals.tape_is_recording()
        ):
            self._warn_if_unknown(reading.is_known, valid)
        counts = tf.maximum(tf.cast(reading.counts, tf.float64), _UNSEEN_COUNT)
        q = tf.minimum(counts / tf.cast(reading.total, tf.float64), 1)
        return checks.or_nan(tf.reshape(tf.cast(q, self.dtype), tf.shape(ids)))

    def warn_if_flat(self) -> None:
        """For a caller that corrects in-batch negatives, which equal counts would not do."""

    def warn_if_counted(self, padding_id: int | str | None) -> None:
        """For a caller that leaves padding out, and so expects the table to have done the same."""

    def _read(
        self, checks: Checks, ids: tf.Tensor, training: Any, valid: tf.Tensor | None
    ) -> Reading:
        """For [N] `ids`, after counting them if the table learns."""
        raise NotImplementedError

    def _warn_if_unknown(self, is_known: tf.Tensor, valid: tf.Tensor | None) -> None:
        message = (
            f"{type(self).__name__} {self.name!r} does not know most of the ids in a batch. They "
            "all get the same probability, so the loss goes uncorrected. Fill it with the same "
            "ids that it is called with: both raw, or both after the same lookup."
        )
        if not self._notices.wanted(message):
            return
        counted = (
            tf.ones_like(is_known, tf.float32) if valid is None else tf.cast(valid, tf.float32)
        )
        asked, unknown = tf.reduce_sum(counted), tf.reduce_sum(tf.where(is_known, 0.0, counted))
        # More than half, by two standard deviations, so that no small batch does it by chance.
        self._notices.warn(unknown > asked / 2 + tf.sqrt(asked), message)

    def _require_kind(self, checks: Checks, name: str, ids: tf.Tensor) -> None:
        # An empty list has no kind.
        if ids.shape.num_elements() != 0:
            state.require_id_kind(checks, name, ids, self._id_kind)

    def _require_counts(self, checks: Checks, total: tf.Tensor) -> None:
        checks.require(
            total > 0,
            f"{type(self).__name__} is empty. {self._WHEN_EMPTY} After a restore, this means that "
            "the checkpoint lacked it: make the layer an attribute of the model.",
        )


def checked_frequency(frequency: Any) -> Frequency:
    if not isinstance(frequency, Frequency):
        raise ValueError(
            f"`frequency` must be an ItemFrequency or a StreamingFrequency, got {frequency!r}."
        )
    return frequency
