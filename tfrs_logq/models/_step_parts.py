"""What a step of `TwoTower` takes, and the metric in which it logs the regularisers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrs_logq import metrics
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.models import _data

ROW_LOSS, PENALTY = "two_tower_row_loss", "two_tower_penalty"


class LabelledBatch(NamedTuple):
    """A whole batch, as the input of `call`.

    Only there does every Keras pass `training` on, and collect both towers' activity losses.
    """

    x: Nest
    y: _data.Targets
    sample_weight: Array | None

    @classmethod
    def of(cls, data: Any) -> "LabelledBatch":
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if isinstance(sample_weight, Mapping):
            sample_weight = sample_weight["item_ids"]
        return cls(x, _data.targets(y), sample_weight)


class Sum(keras.metrics.Sum):
    """The penalty per row. Keras 2's files find it by the name of its class.

    It divides in `result`, where Keras has added up the state of all DDP processes.
    """

    def __init__(self, row_loss: metrics.MeanLoss) -> None:
        super().__init__(PENALTY, row_loss.dtype)
        self._row_loss = base.Hidden(row_loss)

    def result(self) -> Array:
        total = xp.asarray(self.total)
        count = xp.cast(xp.asarray(self._row_loss.value.count), xp.dtype(total))
        return xp.divide_or_zero(total, count)
