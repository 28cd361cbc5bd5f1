"""Any two towers under `compile` and `fit`."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import layers, losses, metrics
from tfrs_logq._frameworks import Array, ids, xp
from tfrs_logq._keras import base, internals, sharing, specs, towers
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.evaluation._dial import popularity_bias
from tfrs_logq.frequency._base import Frequency
from tfrs_logq.layers._sampled import arguments_of
from tfrs_logq.models import _data
from tfrs_logq.models._positions import Padding
from tfrs_logq.models._recommender import ItemEncoder, QueryEncoder, Recommender

_TOWERS = ("query_tower", "item_tower")
_ROW_LOSS, _PENALTY = "two_tower_row_loss", "two_tower_penalty"


class _Step(NamedTuple):
    """A whole batch, as the input of `call`.

    Only there does every Keras pass `training` on, and collect both towers' activity losses.
    """

    x: Nest
    y: _data.Targets
    sample_weight: Array | None


@base.registered
class TwoTower(base.Model):
    """Trains two towers with `layers.SampledSoftmax`. Calling it runs the query tower.

    In `fit(x, y)`, `x` is whatever the query tower takes. `y` is the item ids in any of that
    layer's shapes, or a dict with `item_ids` and, at will, `exclude_ids` and `negative_ids`. The
    logged `loss` is the mean per row, regularisers included.

    Args:
        query_tower: A layer or a model that gives [B, D], or [B, T, D] for a sequence.
        item_tower: As in `SampledSoftmax`. It may share layers with the query tower.
        frequency: As in `SampledSoftmax`.
        loss: As in `SampledSoftmax`.
        sequence_key: Where `x` has the ids of the sequence, if it is a dict and the query tower
            gives a vector for each position, but no Keras mask.
        **options: Those of `SampledSoftmax`. Dense ids of rank 2 need a `padding_id`, unless the
            item tower masks 0. Pass None if they have no padding.

    >>> model = TwoTower(keras.layers.Embedding(2, 8), keras.layers.Embedding(3, 8), None)
    >>> model.compile(keras.optimizers.Adam(0.1))
    >>> _ = model.fit([0, 1], [2, 0], epochs=20, verbose=0)
    >>> model.recommender([0, 2], k=1).predict([0, 1], verbose=0)[1].tolist()
    [[2], [0]]
    """

    def __init__(
        self,
        query_tower: keras.layers.Layer,
        item_tower: keras.layers.Layer,
        frequency: Frequency | None,
        loss: losses.RowLoss | None = None,
        *,
        sequence_key: str | int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            **{k: options.pop(k) for k in ("name", "dtype", "trainable") & options.keys()}
        )
        if not callable(query_tower) or isinstance(query_tower, type):
            raise ValueError(f"`query_tower` must be a layer or a model, got {query_tower!r}.")
        if getattr(loss, "reduction", None) == "none":
            raise ValueError("`loss` must reduce to one number, got `reduction='none'`.")
        self.query_tower, self.item_tower = query_tower, item_tower
        row_loss = metrics.MeanLoss(_ROW_LOSS)
        options["loss_metrics"] = [
            *base.metric_list("loss_metrics", options.get("loss_metrics")),
            row_loss,
        ]
        self._head = layers.SampledSoftmax(
            self.item_tower, frequency, loss, dtype=self.dtype, **options
        )
        self._is_summed = loss is None or loss.reduction == "sum"
        self._penalty = (keras.metrics.Sum if self._is_summed else keras.metrics.Mean)(_PENALTY)
        padding_id = self._head._padding_id
        is_settled = "padding_id" in options or padding_id is not None
        self._padding = base.Hidden(Padding(padding_id, is_settled, sequence_key))
        self._row_loss = base.Hidden(row_loss)
        self._encoders = base.Hidden(dict[str, keras.Model]())
        # The specs of `x` and of the item ids, once they have been seen.
        self._inputs_json: str | None = None

    @xp.plain_python
    def call(self, inputs: Nest, training: bool | None = None) -> Array:
        x = inputs.x if isinstance(inputs, _Step) else inputs
        queries, padding = self.query_tower(x, training=training), self._padding.value
        if not isinstance(inputs, _Step):
            return queries
        item_ids = inputs.y.item_ids
        self._inputs_json = self._inputs_json or _described(x, item_ids)
        with xp.beside(queries):
            if len(item_ids.shape) == 2 and not ids.is_ragged(item_ids):
                padding.require_settled(f"`y` has shape {tuple(item_ids.shape)}")
                if xp.rank(queries) == 3:
                    internals.set_keras_mask(queries, padding.real(x, queries))
            elif len(item_ids.shape) == 1 and padding.are_positions(x, queries):
                queries = padding.served(x, queries)
        arguments = {**inputs.y._asdict(), "sample_weight": inputs.sample_weight}
        return self._head(queries, **arguments, training=training)

    def train_step(self, *arguments: Any) -> Any:
        # On JAX, the state comes first.
        return super().train_step(*arguments[:-1], (_step(arguments[-1]),))

    def test_step(self, *arguments: Any) -> Any:
        return super().test_step(*arguments[:-1], (_step(arguments[-1]),))

    def compute_loss(
        self,
        x: Nest = None,
        y: Any = None,
        y_pred: Array | None = None,
        sample_weight: Array | None = None,
        training: bool = True,
    ) -> Array:
        if not isinstance(x, _Step):
            y_pred = self(_step(_data.as_tensors("x", (x, y, sample_weight))), training=training)
        # The replicas' gradients are added, and each has the whole penalty.
        replicas = getattr(getattr(self, "distribute_strategy", None), "num_replicas_in_sync", 1)
        with xp.beside(y_pred):
            parts = (xp.sum(xp.cast(part, xp.dtype(y_pred))) for part in self.losses)
            penalty = sum(parts, xp.full([], 0, xp.dtype(y_pred)))
        self._penalty.update_state(xp.stop_gradient(penalty / (replicas if self._is_summed else 1)))
        return y_pred + penalty / replicas

    def get_metrics_result(self) -> dict[str, Array]:
        results = super().get_metrics_result()
        del results[_ROW_LOSS], results[_PENALTY]
        # Asked directly, because an older Keras 3 has turned those into Python numbers.
        mean, penalty = self._row_loss.value.result(), self._penalty.result()
        if self._is_summed:
            count = xp.asarray(self._row_loss.value.count)
            penalty = xp.divide_or_zero(penalty, xp.cast(count, xp.dtype(penalty)))
        results.pop("loss", None)
        return {"loss": mean + xp.cast(penalty, xp.dtype(mean)), **results}

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (held_out := kwargs.get("validation_data")) is not None:
            kwargs["validation_data"] = _data.validation(held_out)
        if "sample_weight" in kwargs:
            kwargs["sample_weight"] = _data.weights_like(y, kwargs["sample_weight"])
        return super().fit(*self._ready(x, y), *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        as_dict = kwargs.pop("return_dict", False)
        if "sample_weight" in kwargs:
            kwargs["sample_weight"] = _data.weights_like(y, kwargs["sample_weight"])
        logs = super().evaluate(*self._ready(x, y), *args, return_dict=True, **kwargs)
        values = [logs["loss"], *(value for name, value in logs.items() if name != "loss")]
        return logs if as_dict else values if len(values) > 1 else values[0]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(_data.prepared("x", x), *args, **kwargs)

    def _ready(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Callbacks such as `BackupAndRestore` need all the variables before the first step."""
        # Keras would not load the optimizer of a model that overrides `compile` to say this.
        compiled = internals.compile_arguments(self)
        if any(compiled.get(name) for name in ("loss", "metrics", "weighted_metrics")):
            raise ValueError(
                "`compile` takes no `loss` or `metrics` here. Give `loss=` and `loss_metrics=` to "
                "TwoTower, and rank with the callback `evaluation.EvaluateRanking`."
            )
        x, y = _data.prepared("x", x), _data.prepared("y", y)
        if self._inputs_json is None and (batch := _data.first_batch(x, y)) is not None:
            self._build_towers(_described(batch[0], _data.targets(batch[1]).item_ids))
        return x, y

    def _build_towers(self, inputs_json: str | None) -> None:
        if inputs_json is not None and self._inputs_json is None:
            x, item_ids = specs.from_json(inputs_json)
            with (
                self.distribute_strategy.scope()
                if xp.NAME == "tensorflow"
                else contextlib.nullcontext()
            ):
                towers.build_for(self.query_tower, x)
                towers.build(self.item_tower, (item_ids.dtype,))
            self._inputs_json = inputs_json

    def embed_queries(self, x: Any, batch_size: int = 1024) -> np.ndarray:
        """[B, D]: the vectors that are served, which for a sequence is its last real position's."""
        return self._encoder("queries").predict(_data.prepared("x", x), batch_size, verbose=0)

    def embed_items(self, catalogue: Any, batch_size: int = 8192) -> np.ndarray:
        """[N, D] for [N] ids."""
        catalogue = _data.prepared("catalogue", catalogue)
        _, trained = specs.from_json(self._inputs_json or "[null, null]")
        if trained and hasattr(catalogue, "dtype"):
            given = specs.of(catalogue).dtype
            if (given == "string") != (trained.dtype == "string"):
                raise ValueError(
                    f"`catalogue` must hold ids like those of training, {trained.dtype}, "
                    f"got {given}."
                )
        return self._encoder("items").predict(catalogue, batch_size, verbose=0)

    def _encoder(self, side: str) -> Any:
        """Kept, so that its `predict` is compiled once."""
        if not self._encoders.value:
            self._encoders.value.update(
                queries=self._query_encoder(), items=ItemEncoder(self.item_tower)
            )
        return self._encoders.value[side]

    def _query_encoder(self) -> QueryEncoder:
        x, _ = specs.from_json(self._inputs_json or "[null, null]")
        return QueryEncoder(self.query_tower, self._padding.value, specs.to_json(x))

    def recommender(
        self, catalogue: Any, k: int = 10, popularity: float = 0.0, counts: Any = None
    ) -> Recommender:
        """A Keras model: a copy of the query tower, then `layers.TopK`. Later training leaves it.

        Args:
            catalogue: The [N] ids that may be recommended. The padding id is left out.
            k: How many each query gets.
            popularity: Above 0 it leans toward the hits, and below 0 toward the long tail.
            counts: Each id's number of training rows, in place of those of `frequency`.
        """
        if self._inputs_json is None:
            raise ValueError(
                "This TwoTower has seen no data. Call `fit` first, or load its weights."
            )
        catalogue, counts = _data.listed(catalogue, counts, self._padding.value.id)
        bias = None
        if popularity != 0:
            counts = self._head._counts(catalogue) if counts is None else counts
            bias = popularity_bias(counts, popularity, self._head._temperature_now())
        search = layers.TopK(self.embed_items(catalogue), catalogue, k, bias=bias)
        return Recommender(self._query_encoder().copy(), search, specs.of(catalogue).dtype)

    def save_own_variables(self, store: Any) -> None:
        store["inputs"] = np.frombuffer((self._inputs_json or "null").encode(), np.uint8)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras calls this before it loads the towers, which need their variables by then."""
        stored = np.asarray(store["inputs"]).tobytes().decode()
        self._build_towers(None if stored == "null" else stored)

    def get_config(self) -> dict[str, Any]:
        query_tower, head = base.serialize(self.query_tower), self._head.get_config()
        del head["name"], head["loss_metrics"][-1]
        if not self._padding.value.is_settled:
            del head["padding_id"]
        own = {"sequence_key": self._padding.value.sequence_key, "inputs": self._inputs_json}
        return {**head, **super().get_config(), "query_tower": query_tower, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TwoTower":
        config = {**config, **{name: sharing.deserialize(config[name]) for name in _TOWERS}}
        inputs = config.pop("inputs")
        model = cls(**arguments_of(config))
        model._build_towers(inputs)
        return model


def _step(data: Any) -> _Step:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if isinstance(sample_weight, Mapping):
        sample_weight = sample_weight["item_ids"]
    return _Step(x, _data.targets(y), sample_weight)


def _described(x: Nest, item_ids: Array) -> str:
    return specs.to_json(specs.mapped(specs.of, [x, item_ids]))
