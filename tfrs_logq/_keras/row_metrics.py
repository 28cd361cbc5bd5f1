"""The metrics that see each row of a loss: their base, and how a layer updates them."""

import math
from typing import Any

from tfrs_logq._frameworks import Array, map_arrays, xp
from tfrs_logq._keras import base, internals, platform
from tfrs_logq._keras.platform import keras


class MetricUpdates:
    """Defers metric updates on JAX, where `fit` runs `call` without the metrics' variables."""

    def __init__(self) -> None:
        self._step: object = None
        self._waiting: list[tuple[keras.metrics.Metric, Array, Array | None]] = []

    def make(self, metric: keras.metrics.Metric, values: Array, weights: Array = None) -> None:
        values, weights = map_arrays(xp.stop_gradient, (values, weights))
        step = None if _is_accessible(metric) else internals.stateless_call()
        if step is not self._step:
            # Drop the updates left over from an earlier call: `predict` never applies them.
            self._step, self._waiting = step, []
        if step is not None:
            self._waiting.append((metric, values, weights))
        else:
            metric.update_state(values, **{} if weights is None else {"sample_weight": weights})

    def catch_up(self) -> None:
        if self._waiting and _is_accessible(self._waiting[0][0]):
            for update in self._waiting:
                self.make(*update)


def _is_accessible(metric: keras.metrics.Metric) -> bool:
    """Whether a stateless call is running that was handed the metric's variables."""
    step = internals.stateless_call()
    return step is not None and all(step.get_current_value(v) is not None for v in metric.variables)


class RowMean(keras.metrics.Mean):
    def __init__(self, name: str, dtype: Any) -> None:
        platform.require_known_backend(self)
        with base.name_scope(f"{base.variable_scope(name)}_{keras.backend.get_uid('row_mean')}"):
            super().__init__(name=name, dtype=base.full_precision(dtype))

    def update_state(self, values: Any, *weights: Any, sample_weight: Any = None) -> Any:
        """Takes [B] `values` and, by position or as `sample_weight`, their weights."""
        # `compile(metrics=...)` passes `y_true` and `y_pred`, and Keras would average the first.
        given = [w for w in (*weights, sample_weight) if w is not None]
        shapes = [xp.shape(xp.asarray(part)) for part in (values, *given)]
        if len(given) > 1 or shapes[0] == () or any(len(s or ()) > 1 for s in shapes):
            raise ValueError(
                f"{type(self).__name__} needs a value for each row, got "
                f"{'a scalar' if shapes[0] == () else f'shapes {shapes}'}. Pass it in the "
                "`loss_metrics` of `tfrs_logq.tasks.Retrieval` or `tfrs_logq.layers.RetrievalLoss`."
            )
        return super().update_state(values, *map(self._nan_if_negative, given))

    def _nan_if_negative(self, weights: Any) -> Array:
        # Weights of both signs give no mean, and Keras would report 0 where they cancel.
        weights = xp.cast(xp.asarray(weights, self.dtype), self.dtype)
        return xp.where(weights >= 0, weights, math.nan)
