"""What both layers hold and do: the loss, its temperature and metrics, and their config."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfrs_logq import losses, metrics
from tfrs_logq._core import dense, foreign
from tfrs_logq._core.batch import Batch, Options
from tfrs_logq._core.checks import TensorLike
from tfrs_logq._core.pool import Pool
from tfrs_logq._core.step import Step
from tfrs_logq._keras import base
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq._keras.row_metrics import RowMean
from tfrs_logq.frequency._base import Frequency, checked_frequency

Subclass = TypeVar("Subclass", bound="Head")


class Head(base.Layer):
    """The names `_temperature`, `_frequency` and `_loss_metrics` are part of the saved format."""

    def __init__(
        self,
        loss: foreign.AnyLoss | None,
        *,
        loss_metrics: Sequence[tf.keras.metrics.Metric] | None,
        temperature: TensorLike | None,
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
            if self._loss.as_formula().always_drops_hits:
                options = dataclasses.replace(options, drop_hits=True)
            # Keras does not look into a loss, so it would neither train nor save these.
            # One attribute each, because Keras 3's checkpoints do not look into a list.
            for number, variable in enumerate(self._loss.own_variables()):
                setattr(self, f"_loss_variable_{number}", variable)
                if temperatures.is_untrained_by_keras(variable):
                    warnings.warn(
                        f"{type(self._loss).__name__} holds a trainable `tf.Variable`, which "
                        "Keras 3's `fit` never trains. Make it a `keras.Variable`.",
                        stacklevel=3,
                    )
        self._options = options

    def _evaluate(self, batch: Batch, pool: Pool) -> tf.Tensor:
        """Returns the loss, and updates `loss_metrics`."""
        loss, is_ours = self._loss, isinstance(self._loss, losses.RowLoss)
        if is_ours:
            step = Step(loss.as_formula(), batch, pool, self._options)
            value, rows = step.losses(loss.reduction)
        else:
            matrix = dense.matrix(batch, pool, self._options)
            value = foreign.value(loss, matrix, batch)
        for metric in self._loss_metrics:
            if isinstance(metric, RowMean):
                metric.claim_name()
            if isinstance(metric, metrics.RobustnessRadius):
                radii, counts = step.radii()
                metric.update_state(radii, batch.weights * tf.cast(counts, radii.dtype))
            elif isinstance(metric, metrics.MeanLoss) and is_ours:
                metric.update_state(rows, batch.weights)
            elif isinstance(metric, metrics.MeanLoss):
                metric.update_state(foreign.row_losses(loss, matrix), matrix.weights)
            elif batch.is_real is not None and value.shape.rank == 1:
                metric.update_state(tf.boolean_mask(value, batch.is_real))
            else:
                metric.update_state(value)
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
        return cls(**revived(config))


def revived(config: dict[str, Any]) -> dict[str, Any]:
    """A config's entries as arguments for the constructor."""
    return {
        **config,
        "loss": base.deserialize(config.get("loss")),
        "loss_metrics": [base.deserialize(metric) for metric in config.get("loss_metrics", ())],
        "temperature": temperatures.from_config(config.get("temperature")),
        "frequency": base.deserialize(config.get("frequency")),
    }


def _check_loss(loss: object, loss_metrics: Sequence[tf.keras.metrics.Metric]) -> None:
    if not callable(loss) or isinstance(loss, type):
        raise ValueError(f"`loss` must be a Keras loss instance, got {loss!r}.")
    if isinstance(loss, losses.RowLoss):
        loss.require_plain()
    for metric in loss_metrics:
        if isinstance(metric, metrics.RobustnessRadius) and not isinstance(loss, losses.RowLoss):
            raise ValueError(
                f"RobustnessRadius needs a `loss` from tfrs_logq.losses, got {loss!r}."
            )
        if isinstance(metric, metrics.MeanLoss) and not isinstance(loss, tf.keras.losses.Loss):
            raise ValueError(f"MeanLoss needs `loss` to be a Keras Loss, got {loss!r}.")
