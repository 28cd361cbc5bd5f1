"""The base of `RetrievalLoss` and `SampledSoftmax`: the loss, temperature, metrics and config."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from tfrs_logq import losses, metrics
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._frameworks import Array, context, ids, xp
from tfrs_logq._frequency.base import Frequency, checked_frequency
from tfrs_logq._inputs import run
from tfrs_logq._keras import base, configs, other_losses
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.row_metrics import MetricUpdates, RowMean

Subclass = TypeVar("Subclass", bound="LossLayer")


class LossLayer(base.Layer):
    """The names `_temperature`, `_frequency` and `_loss_metrics` are part of the saved format."""

    def __init__(
        self,
        loss: other_losses.AnyLoss | None,
        loss_metrics: Sequence[keras.metrics.Metric] | None,
        temperature: Array | None,
        frequency: Frequency | None,
        options: Options,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._loss: Any = losses.LogQSoftmax() if loss is None else loss
        self._loss_metrics = base.metric_list("loss_metrics", loss_metrics)
        self._temperature = temperatures.checked(temperature)
        self._frequency = None if frequency is None else checked_frequency(frequency)
        _check_loss(self._loss, self._loss_metrics)
        if isinstance(self._loss, losses.RowLoss):
            if self._loss._formula().always_drops_hits:
                options = dataclasses.replace(options, drop_hits=True)
            # Keras does not look into a loss, so it would neither train nor save these.
            # One attribute each, because Keras 3's checkpoints do not look into a list.
            for number, variable in enumerate(self._loss._variables()):
                setattr(self, f"_loss_variable_{number}", variable)
        self._options = options
        self._updates = MetricUpdates()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        # JAX's `fit` reads this property once the metrics' variables can be updated.
        self._updates.catch_up()
        return super().metrics

    def _evaluate(self, batch: Batch, pool: Pool, is_weighted: bool = True) -> Array:
        """Returns the loss, and updates `loss_metrics`."""
        loss, is_ours = self._loss, isinstance(self._loss, losses.RowLoss)
        if is_ours:
            value, rows = run.losses(loss._formula(), batch, pool, self._options, loss.reduction)
        else:
            given = other_losses.unpadded(batch, pool, self._options)
            value, matrix = other_losses.value(loss, given, batch, is_weighted), given.matrix
        for metric in () if context.lacks_sizes(batch.weights) else self._loss_metrics:
            update = functools.partial(self._updates.make, metric)
            if isinstance(metric, metrics.RobustnessRadius):
                radii, has_loss = run.radii(loss._formula(), batch, pool, self._options)
                update(radii, batch.weights * xp.cast(has_loss, xp.dtype(radii)))
            elif isinstance(metric, metrics.MeanLoss) and is_ours:
                update(rows, batch.weights)
            elif isinstance(metric, metrics.MeanLoss):
                update(other_losses.row_losses(loss, matrix), matrix.weights)
            elif batch.is_real is None or xp.rank(value) != 1:
                update(value)
            elif (real := ids.positions(batch.is_real)) is None:
                update(value, xp.cast(batch.is_real, "float32"))
            else:
                update(xp.take(value, real))
        return value

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "loss": base.serialize(self._loss),
            "loss_metrics": [base.serialize(metric) for metric in self._loss_metrics],
            "temperature": temperatures.to_config(self._temperature),
            "frequency": base.serialize(self._frequency),
            "cross_replica": self._options.cross_replica,
        }

    @classmethod
    def from_config(cls: type[Subclass], config: dict[str, Any]) -> Subclass:
        return cls(**configs.loss_arguments(config))


def _check_loss(loss: object, loss_metrics: Sequence[keras.metrics.Metric]) -> None:
    if not callable(loss) or isinstance(loss, type):
        raise ValueError(f"`loss` must be a Keras loss instance, got {loss!r}.")
    if isinstance(loss, losses.RowLoss):
        loss._require_plain()
    names = [metric.name for metric in loss_metrics if isinstance(metric, RowMean)]
    if len(set(names)) < len(names):
        raise ValueError(f"`loss_metrics` must have distinct names to be logged, got {names}.")
    for metric in loss_metrics:
        if isinstance(metric, metrics.RobustnessRadius) and not isinstance(loss, losses.RowLoss):
            raise ValueError(
                f"RobustnessRadius needs a `loss` from tfrs_logq.losses, got {loss!r}."
            )
        if isinstance(metric, metrics.MeanLoss) and not isinstance(loss, keras.losses.Loss):
            raise ValueError(f"MeanLoss needs `loss` to be a Keras Loss, got {loss!r}.")
