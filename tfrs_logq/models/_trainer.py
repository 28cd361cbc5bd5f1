"""How `TwoTower` sits in Keras's `compile` and in its steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrs_logq import metrics
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base, internals, tables
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.models import _data
from tfrs_logq.models._model import PredictAndSave

ROW_LOSS, _PENALTY = "two_tower_row_loss", "two_tower_penalty"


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
        super().__init__(_PENALTY, row_loss.dtype)
        self._row_loss = base.Hidden(row_loss)

    def result(self) -> Array:
        total = xp.asarray(self.total)
        count = xp.cast(xp.asarray(self._row_loss.value.count), xp.dtype(total))
        return xp.divide_or_zero(total, count)


class RowLossModel(PredictAndSave):
    """Its `call` turns a `LabelledBatch` into the loss, which it logs as a mean per row."""

    _is_id_table = staticmethod(tables.is_table)

    def _log_per_row(self, row_loss: metrics.MeanLoss, is_summed: bool) -> None:
        """`row_loss` is named `ROW_LOSS`, and the loss updates it."""
        self._is_summed = is_summed
        self._penalty = Sum(row_loss) if is_summed else keras.metrics.Mean(_PENALTY, row_loss.dtype)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras. The loss and its metrics are the constructor's."""
        if loss or loss_weights or metrics or weighted_metrics:
            raise ValueError(
                "`compile` takes no `loss` or `metrics` here. Give `loss=` and `loss_metrics=` to "
                "TwoTower, and rank with the callback `evaluation.EvaluateRanking`."
            )
        # Keras goes by the model's own policy, and ours keeps the loss in float32.
        policies = {layer.dtype_policy.name for layer in internals.layers_of(self)}
        scaler = keras.mixed_precision.LossScaleOptimizer
        needs_scale = "mixed_float16" in policies and kwargs.get("auto_scale_loss", True)
        if needs_scale and optimizer is not None and not hasattr(optimizer, "inner_optimizer"):
            optimizer = scaler(keras.optimizers.get(optimizer))
        super().compile(optimizer, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        super().compile(**keras.utils.deserialize_keras_object(_portable(config)))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, *arguments: Any) -> Any:
        # On JAX, the state comes first.
        step = (LabelledBatch.of(arguments[-1]),)
        return tables.train_step(self, super().train_step, *arguments[:-1], step)

    def test_step(self, *arguments: Any) -> Any:
        return super().test_step(*arguments[:-1], (LabelledBatch.of(arguments[-1]),))

    def compute_loss(
        self,
        x: Nest = None,
        y: Any = None,
        y_pred: Array | None = None,
        sample_weight: Array | None = None,
        training: bool = True,
    ) -> Array:
        if not isinstance(x, LabelledBatch):
            y_pred = self(
                LabelledBatch.of(_data.as_tensors("x", (x, y, sample_weight))), training=training
            )
        # The replicas' gradients are added, and each has the whole penalty.
        replicas = getattr(getattr(self, "distribute_strategy", None), "num_replicas_in_sync", 1)
        with xp.beside(y_pred):
            parts = (xp.sum(xp.cast(part, xp.dtype(y_pred))) for part in self.losses)
            penalty = sum(parts, xp.full([], 0, xp.dtype(y_pred)))
            # A check that could not raise has made the loss NaN, which the logs have to show.
            logged = xp.where(xp.isnan(y_pred), y_pred, penalty)
        self._penalty.update_state(xp.stop_gradient(logged / (replicas if self._is_summed else 1)))
        return y_pred + penalty / replicas

    def get_metrics_result(self) -> dict[str, Array]:
        results = super().get_metrics_result()
        results.pop("loss", None)
        return {"loss": results.pop(ROW_LOSS) + results.pop(_PENALTY), **results}


def _portable(config: Any) -> Any:
    """On PyTorch, Keras saves its optimizers under modules that only import with PyTorch."""
    if not isinstance(config, dict):
        return config
    config = {key: _portable(value) for key, value in config.items()}
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config.update(module="keras.optimizers", registered_name=None)
    return config
