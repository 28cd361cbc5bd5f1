"""Metrics over the rows of a loss, for `loss_metrics` in our task and layer."""

from typing import Any

import tensorflow as tf

from tfrs_logq._keras import base

__all__ = ["MeanLoss", "RobustnessRadius"]

_NAMES_IN_GRAPH = "tfrs_logq_metric_names"


class _RowMean(tf.keras.metrics.Mean):
    def __init__(self, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=base.full_precision(dtype))

    def update_state(self, values: Any, sample_weight: Any = None) -> Any:
        values = tf.convert_to_tensor(values)
        if values.shape.rank == 0:
            raise ValueError(
                f"{type(self).__name__} needs a value for each row, got a scalar. Pass it in the "
                "`loss_metrics` of `tfrs_logq.tasks.Retrieval` or `tfrs_logq.layers.RetrievalLoss`."
            )
        return super().update_state(values, sample_weight)

    def _claim_name(self) -> None:
        """Numbers this metric if another in the step has its name: logs would keep only one."""
        if tf.executing_eagerly():
            return
        seen = tf.compat.v1.get_collection_ref(_NAMES_IN_GRAPH)
        taken = {name for name, owner in seen if owner != id(self)}
        name, number = self.name, 0
        while name in taken:
            number += 1
            name = f"{self.name}_{number}"
        setattr(self, "name" if base.IS_KERAS_3 else "_name", name)
        seen.append((name, id(self)))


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
