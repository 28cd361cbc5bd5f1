"""Metrics over the rows of a loss, for `loss_metrics` in our task and layer."""

from typing import Any

from tfrs_logq._keras import base
from tfrs_logq._keras.row_metrics import RowMean

__all__ = ["MeanLoss", "RobustnessRadius"]


@base.registered
class MeanLoss(RowMean):
    """The mean loss per example over the epoch, weighted by `sample_weight`.

    The `loss` that `tfrs.Model` logs is the last batch's sum. This one compares across epochs. In
    a model with several, give each a name of its own: Keras logs only one metric of a name.
    Weights of both signs give no mean, so a negative weight makes it NaN until it is reset.
    """

    def __init__(self, name: str = "mean_loss", dtype: Any = None) -> None:
        super().__init__(name, dtype)


@base.registered
class RobustnessRadius(RowMean):
    """The mean, over rows, of the KL divergence that the temperature buys, in nats.

    Over a row's kept negatives, the base weights go as `1 / q` and the worst-case weights as
    `exp(s / t2) / q`. The loss guards against every reweighting of the negatives within this
    distance of the base. It costs one more pass over the scores.
    """

    def __init__(self, name: str = "robustness_radius", dtype: Any = None) -> None:
        super().__init__(name, dtype)
