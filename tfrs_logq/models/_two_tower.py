"""Any two towers under `compile` and `fit`."""

import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from tfrs_logq import _arguments, layers, losses, metrics
from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._keras import base, copying, internals, sharing, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq.evaluation._dial import popularity_bias
from tfrs_logq.frequency._base import Frequency
from tfrs_logq.layers._index import lay_out
from tfrs_logq.layers._sampled import arguments_of
from tfrs_logq.models import _batches, _counts, _data
from tfrs_logq.models._export import training_record
from tfrs_logq.models._fitting import Fitting
from tfrs_logq.models._positions import Padding
from tfrs_logq.models._recommender import QueryEncoder, Recommender
from tfrs_logq.models._seen import Seen
from tfrs_logq.models._sides import ItemSide, QuerySide
from tfrs_logq.models._trainer import ROW_LOSS, LabelledBatch

_TOWERS = ("query_tower", "item_tower")


@base.registered
class TwoTower(Fitting):
    """Trains two towers with `layers.SampledSoftmax`. Calling it runs the query tower.

    In `fit(x, y)`, `x` is whatever the query tower takes. `y` is the item ids in any of that
    layer's shapes, or a dict with `item_ids` and, at will, `exclude_ids` and `negative_ids`. The
    logged `loss` is the mean per row, regularisers included.

    Args:
        query_tower: A layer or a model that gives [B, D], or [B, T, D] for a sequence.
        item_tower: As in `SampledSoftmax`. It may share layers with the query tower.
        frequency: With "auto", each `fit` first counts the items of its own training rows. A table
            or None is as in `SampledSoftmax`.
        loss: As in `SampledSoftmax`.
        sequence_key: Where `x` has the ids of the sequence, if it is a dict and the query tower
            gives a vector for each position, but no Keras mask.
        **options: Those of `SampledSoftmax`. Dense ids of rank 2 need a `padding_id`, unless the
            item tower masks one. Pass None if they have no padding.

    >>> model = TwoTower(keras.layers.Embedding(2, 8), keras.layers.Embedding(3, 8))
    >>> model.compile(keras.optimizers.Adam(0.1))
    >>> _ = model.fit([0, 1], [2, 0], epochs=20, verbose=0)
    >>> model.recommender([0, 2], k=1).predict([0, 1], verbose=0)[1].tolist()
    [[2], [0]]
    """

    def __init__(
        self,
        query_tower: keras.layers.Layer,
        item_tower: keras.layers.Layer,
        frequency: Frequency | Literal["auto"] | None = "auto",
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
        self._has_listed_weights = False
        self._counts_itself = isinstance(frequency, str)
        if isinstance(frequency, str):
            _arguments.one_of("frequency", frequency, ("auto",))
            frequency = _counts.empty_table()
        options["loss_metrics"] = [
            *base.metric_list("loss_metrics", options.get("loss_metrics")),
            row_loss := metrics.MeanLoss(ROW_LOSS),
        ]
        self._head = layers.SampledSoftmax(
            self.item_tower, frequency, loss, dtype=self.dtype, **options
        )
        self._log_per_row(row_loss, loss is None or loss.reduction == "sum")
        padding_id = self._head._padding_id
        is_settled = "padding_id" in options or padding_id is not None
        self._seen = Seen(Padding(padding_id, is_settled, sequence_key), self.dtype)
        is_inferred = options.get("padding_id") is None and padding_id == 0
        self._seen.zero_may_be_item = self._counts_itself and is_inferred

    @property
    def frequency(self) -> Frequency | None:
        """The table that corrects the loss, whoever made it."""
        return self._head._frequency

    def __dir__(self) -> list[str]:
        # Keras would find the table here first, and look for it under a new path in saved files.
        return [name for name in super().__dir__() if name != "frequency"]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _TOWERS and getattr(self, name, value) is not value:
            raise AttributeError(
                f"`{name}` can't be replaced, since the loss and the optimizer hold the old one. "
                "Make a new TwoTower, which may share the other tower."
            )
        super().__setattr__(name, value)

    @xp.plain_python
    def call(self, inputs: Nest, training: bool | None = None) -> Array:
        checks, seen = Checks(), self._seen
        if not isinstance(inputs, LabelledBatch):
            output = self._query(seen.checked(checks, inputs), training)
            return output if checks.verdict is None else specs.mapped(checks.or_nan, output)
        x, y = inputs.x, inputs.y
        seen.note(x, y.item_ids)
        x, y = seen.checked(checks, x), seen.checked_targets(checks, y)
        with self._compiled_towers():
            queries = seen.positions.for_loss(x, self._query(x, training), y.item_ids)
            arguments = {**y._asdict(), "sample_weight": inputs.sample_weight}
            loss = self._head(queries, **arguments, training=training)
        # Where no check can raise, this also keeps a wrong batch's gradient from the weights.
        return checks.or_nan(loss)

    def _query(self, x: Nest, training: bool | None) -> Array:
        with context.running_tower(self, internals.layers_of(self.query_tower), training):
            return self.query_tower(x, training=training)

    def _compiled_towers(self) -> contextlib.AbstractContextManager[None]:
        compile_tower = training.compile_tower
        if compile_tower is None or not self.jit_compile or self.run_eagerly:
            return contextlib.nullcontext()
        both = [self.query_tower, self.item_tower]
        return internals.replacing_calls(
            [tower for tower in both if isinstance(tower, keras.layers.Layer)],
            lambda tower: functools.partial(compile_tower(tower.call)),
        )

    def _build(self, inputs: Nest) -> None:
        if inputs is not None and self._seen.queries is None:
            with training.variable_scope(self):
                self._seen.build(self.query_tower, self.item_tower, inputs)
            if not self._has_listed_weights:
                variables.list_weights(self, internals.layers_of(self))
                self._has_listed_weights = True

    def _query_side(self, x: Nest) -> QuerySide:
        self._build(self._seen.inputs)
        if self._seen.queries is not None:
            return self._seen.queries
        with training.variable_scope(self):
            inputs = specs.mapped(specs.of, x)
            return QuerySide(self.query_tower, self._seen.padding, inputs, self.dtype)

    def _predicted(self, x: Nest) -> Nest:
        side = self._query_side(x := _data.prepared("x", x))
        return side.run(side.output, x)

    def embed_queries(self, x: Any, batch_size: int = 1024) -> np.ndarray:
        """[B, D]: the vectors that are served, which for a sequence is its last real position's."""
        side, vectors = None, []
        for batch in _batches.inputs(x, batch_size):
            side = side or self._query_side(batch)
            vectors.append(xp.to_numpy(side.run(side.served, batch)))
        return _batches.joined(vectors)

    def embed_items(self, catalogue: Any, batch_size: int = 8192) -> np.ndarray:
        """[N, D] for [N] ids."""
        catalogue = _data.prepared("catalogue", catalogue)
        self._build(self._seen.inputs)
        if (side := self._seen.items) is None:
            kind = specs.of(getattr(catalogue, "element_spec", catalogue)).dtype
            with training.variable_scope(self):
                side = ItemSide(self.item_tower, self._seen.padding.id, kind, self.dtype)
        return side.embed(catalogue, batch_size)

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
        if (seen := self._seen).inputs is None:
            raise ValueError(
                "This TwoTower has seen no data. Call `fit` or `adapt` first, or load its weights."
            )
        catalogue, counts = _data.listed(catalogue, counts, seen.padding.id)
        popularity = _arguments.finite_number("popularity", popularity)
        vectors: Any = self.embed_items(catalogue)
        total, bias = None, None
        temperature = self._head._temperature_now()
        table: Any = self.frequency
        if counts is None and (total := _counts.total(table)):
            counts = table._counts_of("catalogue", catalogue)
        if popularity != 0:
            if counts is None:
                raise ValueError(
                    "`popularity` needs `counts` where `frequency` has none, got None."
                )
            bias = popularity_bias(counts, popularity, temperature)
        # Each form of the vectors is let go once the next is made, since they may fill the memory.
        vectors = lay_out(vectors, catalogue, bias, base.full_precision())
        search = layers.TopK(vectors, k=k)
        del vectors
        record = training_record.gather(
            seen.item_table, counts, total, temperature, popularity, seen.layouts
        )
        x, item_ids = seen.inputs
        queries = QueryEncoder(
            copying.frozen_copy(self.query_tower), seen.padding, specs.to_json(x), dtype=self.dtype
        )
        return Recommender(queries, search, _data.id_dtype(catalogue, item_ids.dtype), record)

    def save_own_variables(self, store: Any) -> None:
        texts = {
            "inputs": specs.to_json(self._seen.inputs),
            "layouts": json.dumps(self._seen.layouts),
        }
        for name, text in texts.items():
            store[name] = np.frombuffer(text.encode(), np.uint8)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras calls this before it loads the towers, which need their variables by then."""
        texts = {name: np.asarray(store[name]).tobytes().decode() for name in list(store.keys())}
        self._seen.forget_compiled()
        self._build(self._seen.inputs or specs.from_json(texts["inputs"]))
        self._seen.layouts = json.loads(texts.get("layouts", "{}"))

    def get_config(self) -> dict[str, Any]:
        query_tower, head = base.serialize(self.query_tower), self._head.get_config()
        del head["name"], head["loss_metrics"][-1]
        seen = self._seen
        if not seen.padding.is_settled:
            del head["padding_id"]
        if self._counts_itself:
            head["frequency"] = "auto"
        inputs = seen.inputs and specs.to_json(seen.inputs)
        own = {"sequence_key": seen.padding.sequence_key, "inputs": inputs}
        return {**head, **super().get_config(), "query_tower": query_tower, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TwoTower":
        config = {**config, **{name: sharing.deserialize(config[name]) for name in _TOWERS}}
        inputs = config.pop("inputs")
        model = cls(**arguments_of(config))
        model._build(inputs and specs.from_json(inputs))
        return model
