"""What both frequency layers share."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core.checks import Checks
from tfrs_logq._keras import state

# An unseen id counts as half a draw: rarer than any seen one, but with a finite logarithm.
_UNSEEN_COUNT = 0.5


class Frequency(state.TableLayer):
    _WHEN_EMPTY: str

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._id_kind = self._add_state("id_kind", np.int64(0))

    def _estimate(self, checks: Checks, name: str, ids: tf.Tensor, training: Any) -> tf.Tensor:
        """`call` for another layer, whose failed `checks` then also hold back any update."""
        raise NotImplementedError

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

    def _probabilities(self, checks: Checks, counts: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        counts = tf.maximum(tf.cast(counts, tf.float64), _UNSEEN_COUNT)
        probabilities = tf.minimum(counts / tf.cast(total, tf.float64), 1)
        return checks.or_nan(tf.cast(probabilities, self.dtype))


def checked_frequency(frequency: Any) -> Frequency:
    if not isinstance(frequency, Frequency):
        raise ValueError(
            f"`frequency` must be an ItemFrequency or a StreamingFrequency, got {frequency!r}."
        )
    return frequency
