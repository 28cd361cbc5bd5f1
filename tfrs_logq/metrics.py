"""Metrics over the rows of a loss, for `loss_metrics` in our task and layer."""

import inspect
import itertools
from typing import Any

import tensorflow as tf

from tfrs_logq._keras import base

__all__ = ["MeanLoss", "RobustnessRadius"]


class _RowMean(tf.keras.metrics.Mean):
    def __init__(self, name: str, dtype: Any) -> None:
        with tf.name_scope(f"{base.variable_scope(name)}_{tf.keras.backend.get_uid('row_mean')}"):
            super().__init__(name=name, dtype=base.full_precision(dtype))

    def update_state(self, values: Any, *weights: Any, sample_weight: Any = None) -> Any:
        """Takes [B] `values` and, by position or as `sample_weight`, their weights."""
        # `compile(metrics=...)` passes `y_true` and `y_pred`, and Keras would average the first.
        given = [*weights, *([] if sample_weight is None else [sample_weight])]
        shapes = [tf.convert_to_tensor(part).shape for part in (values, *given)]
        if len(given) > 1 or shapes[0].rank == 0 or any((s.rank or 0) > 1 for s in shapes):
            raise ValueError(
                f"{type(self).__name__} needs a value for each row, got "
                f"{'a scalar' if shapes[0].rank == 0 else f'shapes {shapes}'}. Pass it in the "
                "`loss_metrics` of `tfrs_logq.tasks.Retrieval` or `tfrs_logq.layers.RetrievalLoss`."
            )
        return super().update_state(values, *given)

    def _claim_name(self) -> None:
        """Numbers this metric if another in the model has its name: logs would keep only one."""
        everyone = _metrics_of_running_model()
        namesakes = [metric for metric in everyone if metric.name == self.name]
        if not any(metric is self for metric in namesakes):
            return
        keeper = next((m for m in namesakes if not isinstance(m, _RowMean)), namesakes[0])
        if keeper is not self:
            taken = {metric.name for metric in everyone}
            names = (f"{self.name}_{number}" for number in itertools.count(1))
            name = next(name for name in names if name not in taken)
            setattr(self, "name" if base.IS_KERAS_3 else "_name", name)


def _metrics_of_running_model() -> list[Any]:
    """Keras tells a layer nothing of its model, so look for a train or test step among callers."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name.endswith(("train_step", "test_step")):
            model = frame.f_locals.get("self")
            if isinstance(model, tf.keras.Model):
                return model.metrics
        frame = frame.f_back
    return []


@base.registered
class MeanLoss(_RowMean):
    """The mean loss per example over the epoch, weighted by `sample_weight`.

    The `loss` that `tfrs.Model` logs is the last batch's sum. This one compares across epochs. In
    a model with several, the logs have `mean_loss`, `mean_loss_1` and so on unless you name them.
    """

    def __init__(self, name: str = "mean_loss", dtype: Any = None) -> None:
        super().__init__(name, dtype)


@base.registered
class RobustnessRadius(_RowMean):
    """The mean, over rows, of the KL divergence that the temperature buys, in nats.

    Over a row's kept negatives, the base weights go as `1 / q` and the worst-case weights as
    `exp(s / t2) / q`. The loss guards against every reweighting of the negatives within this
    distance of the base. It costs one more pass over the scores.
    """

    def __init__(self, name: str = "robustness_radius", dtype: Any = None) -> None:
        super().__init__(name, dtype)
