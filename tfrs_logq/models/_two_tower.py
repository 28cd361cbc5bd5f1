"""Any two towers under `compile` and `fit`."""

import contextlib
import functools
import inspect
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from tfrs_logq import _arguments, layers, losses, metrics
from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._frequency.base import Frequency
from tfrs_logq._inputs.candidates import lay_out
from tfrs_logq._keras import base, configs, copying, internals, specs, tables
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import _batches, _counts, _data
from tfrs_logq.models._data_form import DataForm, describe
from tfrs_logq.models._export import training_record
from tfrs_logq.models._model import BaseModel
from tfrs_logq.models._positions import Padding
from tfrs_logq.models._recommender import QueryEncoder, Recommender
from tfrs_logq.models._sides import ItemSide, QuerySide
from tfrs_logq.models._step_parts import PENALTY, ROW_LOSS, LabelledBatch, Sum

_TOWERS = ("query_tower", "item_tower")
_SAMPLE_SIZE = 1024
# Each takes what `x` is.
_AUTO_NEEDS = (
    '`frequency="auto"` counts the items before the first step, but `x` is {}. Give TwoTower a '
    "`frequency.ItemFrequency` of your training rows, or a `frequency.StreamingFrequency`, which "
    "counts as it trains."
)
_ADAPT_NEEDS = "`adapt` reads all of `x`, which is {}. Pass arrays, or a dataset that has an end."


@base.registered
class TwoTower(BaseModel):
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

    _is_id_table = staticmethod(tables.is_table)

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
        own = ("name", "dtype", "trainable") & options.keys()
        super().__init__(**{name: options.pop(name) for name in own})
        if not callable(query_tower) or isinstance(query_tower, type):
            raise ValueError(f"`query_tower` must be a layer or a model, got {query_tower!r}.")
        if getattr(loss, "reduction", None) == "none":
            raise ValueError("`loss` must reduce to one number, got `reduction='none'`.")
        self.query_tower, self.item_tower = query_tower, item_tower
        self._has_listed_weights = False
        self._counts_itself = isinstance(frequency, str)
        if isinstance(frequency, str):
            _arguments.one_of("frequency", frequency, ("auto",))
            frequency = _counts.empty_frequency()
        given = base.metric_list("loss_metrics", options.get("loss_metrics"))
        options["loss_metrics"] = [*given, row_loss := metrics.MeanLoss(ROW_LOSS)]
        options["dtype"] = self.dtype
        self._head = layers.SampledSoftmax(self.item_tower, frequency, loss, **options)
        self._is_summed = loss is None or loss.reduction == "sum"
        self._penalty = (
            Sum(row_loss) if self._is_summed else keras.metrics.Mean(PENALTY, row_loss.dtype)
        )
        padding_id = self._head._padding_id
        is_settled = "padding_id" in options or padding_id is not None
        self._form = DataForm(Padding(padding_id, is_settled, sequence_key), self.dtype)
        is_inferred = options.get("padding_id") is None and padding_id == 0
        self._form.zero_may_be_item = self._counts_itself and is_inferred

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
        checks, form = Checks(), self._form
        if not isinstance(inputs, LabelledBatch):
            output = self._query(form.checked(checks, inputs), training)
            return output if checks.verdict is None else specs.mapped(checks.or_nan, output)
        x, y = inputs.x, inputs.y
        # A distributed dataset shows its form only inside a step.
        form.inputs = form.inputs or describe(x, y.item_ids)
        x, y = form.checked(checks, x), form.checked_targets(checks, y)
        with self._compiled_towers():
            queries = form.positions.for_loss(x, self._query(x, training), y.item_ids)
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
        if inputs is not None and self._form.queries is None:
            with training.variable_scope(self):
                self._form.build(self.query_tower, self.item_tower, inputs)
            if not self._has_listed_weights:
                variables.list_weights(self, internals.layers_of(self))
                self._has_listed_weights = True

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
        tables.check_sparse_gradients(self.optimizer)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        super().compile(**keras.utils.deserialize_keras_object(_portable(config)))
        tables.check_sparse_gradients(self.optimizer)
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
            batch = LabelledBatch.of(_data.as_tensors("x", (x, y, sample_weight)))
            y_pred = self(batch, training=training)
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
        return {"loss": results.pop(ROW_LOSS) + results.pop(PENALTY), **results}

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, once the ids have been checked and, with `frequency="auto"`, counted."""
        with self._checked_call(super().fit, args, kwargs) as call:
            given = call.arguments
            if given.get("validation_data") is not None:
                given["validation_data"] = held_out = _data.validation(given["validation_data"])
                if isinstance(held_out, tuple):
                    self._form.require_valid(held_out[0], held_out[1], "validation_data")
            x, y, steps = given["x"], given["y"], given.get("steps_per_epoch")
            if _batches.are_arrays(x):
                held_out = given.get("validation_data") is None and given.get("validation_split")
                count = math.floor(_batches.num_rows((x, y)) * (1.0 - (held_out or 0)))
                self._read_training_rows(*_batches.rows((x, y), 0, count))
            elif self._counts_itself:
                _counts.require_readable(x, _AUTO_NEEDS)
                self._read_training_rows(x, y, steps and steps * given.get("epochs", 1))
            else:
                # Reading might use the data up, and an earlier fit may have padded otherwise.
                self._form.start_reading(x, y)
            return super().fit(*call.args, **call.kwargs)

    def adapt(self, x: Any, y: Any = None) -> None:
        """Reads the training data as `fit` does, and trains nothing.

        It builds the towers, notes the shapes and the padding of `x` and, with `frequency="auto"`,
        counts the items. So towers that were trained elsewhere get a `recommender`.

        Args:
            x: The query tower's inputs, or a dataset of `(x, y)` batches that has an end.
            y: The item ids, as in `fit`.
        """
        x, y = _data.prepared("x", x), _data.prepared("y", y)
        if _batches.are_arrays(x):
            _batches.num_rows((x, y))
        elif y is not None:
            raise ValueError("`y` must be None where `x` is a dataset, which yields `(x, y)`.")
        else:
            _counts.require_readable(x, _ADAPT_NEEDS)
        with self._undone_on_failure(counts=True):
            self._prepare_for(x, y)
            self._read_training_rows(x, y)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # Within `fit`, which has checked this data already.
        if kwargs.get("_use_cached_eval_dataset"):
            return super().evaluate(*args, **kwargs)
        return self._run(super().evaluate, args, kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(super().train_on_batch, args, kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(super().test_on_batch, args, kwargs)

    def _run(self, method: Any, args: Any, kwargs: Any) -> Any:
        with self._checked_call(method, args, kwargs) as call:
            if self._counts_itself and not _counts.total(self.frequency):
                raise ValueError(
                    'With `frequency="auto"`, this TwoTower has no counts until `fit` or `adapt` '
                    "has run. Call one of them first, or give it a `frequency.ItemFrequency`."
                )
            as_dict, call.arguments["return_dict"] = call.arguments.get("return_dict"), True
            logs = method(*call.args, **call.kwargs)
        values = [logs["loss"], *(value for name, value in logs.items() if name != "loss")]
        return logs if as_dict else values if len(values) > 1 else values[0]

    @contextlib.contextmanager
    def _checked_call(
        self, method: Any, args: Any, kwargs: Any
    ) -> Iterator[inspect.BoundArguments]:
        """The arguments of a Keras method, as checked arrays, with the towers built for them."""
        call = inspect.signature(method).bind(*args, **kwargs)
        given = call.arguments
        x, y = (_data.prepared(name, given.get(name)) for name in "xy")
        weights = _data.weights(y, given.get("sample_weight"), given.pop("class_weight", None))
        with self._undone_on_failure(counts=method.__name__ == "fit"):
            x = self._prepare_for(x, y)
            tables.prepare_for_ddp(self)
            given.update(x=x, y=y, sample_weight=weights)
            yield call

    def _prepare_for(self, x: Any, y: Any) -> Any:
        """Builds the towers and checks the ids. Returns `x`, which is still whole."""
        if self._form.queries is None:
            x, batch = _batches.peeked(x, y)
            # Callbacks such as `BackupAndRestore` need all variables before the first step.
            self._build(self._form.inputs or (batch and describe(*batch)))
        if _batches.are_arrays(x):
            self._form.require_valid(x, y)
        return x

    @contextlib.contextmanager
    def _undone_on_failure(self, counts: bool) -> Iterator[None]:
        """Data that fails before the first step leaves neither its counts nor its shapes."""
        form, steps = self._form.copy(), self._num_steps()
        frequency: Any = self.frequency if counts and self._counts_itself else None
        state = frequency and frequency._state()
        try:
            yield
        except BaseException:
            if self._num_steps() == steps:
                self._form = form
                if frequency is not None:
                    frequency.load_own_variables(state)
            raise

    def _num_steps(self) -> int:
        optimizer = getattr(self, "optimizer", None)
        return 0 if optimizer is None else int(xp.to_numpy(xp.asarray(optimizer.iterations)))

    def _read_training_rows(self, x: Any, y: Any, num_steps: int | None = None) -> None:
        form, frequency = self._form, self.frequency
        form.start_reading(x, y)
        if _batches.are_arrays(x):
            item_ids = form.read(x, y)
            if self._counts_itself:
                _counts.count_into(frequency, [item_ids])
            elif isinstance(frequency, ItemFrequency) and self.jit_compile and len(item_ids):
                # For the table's errors, which compiled code can't raise.
                sample = item_ids[:: max(len(item_ids) // _SAMPLE_SIZE, 1)]
                frequency(_data.as_tensors("y", sample), training=True)
            return
        needs = _AUTO_NEEDS if self._counts_itself else _ADAPT_NEEDS
        batches = _counts.one_pass(x, num_steps, needs)
        if self._counts_itself:
            _counts.count_into(frequency, (form.read(*pair, check=True) for pair in batches))
        else:
            for pair in batches:
                form.read(*pair, check=True)

    def _query_side(self, x: Nest) -> QuerySide:
        self._build(self._form.inputs)
        if self._form.queries is not None:
            return self._form.queries
        with training.variable_scope(self):
            inputs = specs.mapped(specs.of, x)
            return QuerySide(self.query_tower, self._form.padding, inputs, self.dtype)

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
        self._build(self._form.inputs)
        if (side := self._form.items) is None:
            kind = specs.of(getattr(catalogue, "element_spec", catalogue)).dtype
            with training.variable_scope(self):
                side = ItemSide(self.item_tower, self._form.padding.id, kind, self.dtype)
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
        if (form := self._form).inputs is None:
            raise ValueError(
                "This TwoTower has seen no data. Call `fit` or `adapt` first, or load its weights."
            )
        catalogue, counts = _data.listed(catalogue, counts, form.padding.id)
        popularity = _arguments.finite_number("popularity", popularity)
        vectors: Any = self.embed_items(catalogue)
        total, bias = None, None
        temperature = temperatures.number(self._head._temperature)
        frequency: Any = self.frequency
        if counts is None and (total := _counts.total(frequency)):
            counts = frequency._counts_of("catalogue", catalogue)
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
        record = training_record.TrainingRecord(
            counts=np.array([] if counts is None else counts, np.float64),
            total=total,
            temperature=temperature,
            popularity=popularity,
            layouts=form.copy().layouts,
            **training_record.of_table(form.item_table),
        )
        x, item_ids = form.inputs
        tower = copying.frozen_copy(self.query_tower)
        queries = QueryEncoder(tower, form.padding, specs.to_json(x), dtype=self.dtype)
        return Recommender(queries, search, _data.id_dtype(catalogue, item_ids.dtype), record)

    def save_own_variables(self, store: Any) -> None:
        inputs, layouts = specs.to_json(self._form.inputs), json.dumps(self._form.layouts)
        for name, text in ("inputs", inputs), ("layouts", layouts):
            store[name] = np.frombuffer(text.encode(), np.uint8)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras calls this before it loads the towers, which need their variables by then."""
        texts = {name: np.asarray(store[name]).tobytes().decode() for name in list(store.keys())}
        self._form.forget_compiled()
        self._build(self._form.inputs or specs.from_json(texts["inputs"]))
        self._form.layouts = json.loads(texts.get("layouts", "{}"))

    def get_config(self) -> dict[str, Any]:
        query_tower, head = base.serialize(self.query_tower), self._head.get_config()
        del head["name"], head["loss_metrics"][-1]
        form = self._form
        if not form.padding.is_settled:
            del head["padding_id"]
        if self._counts_itself:
            head["frequency"] = "auto"
        inputs = form.inputs and specs.to_json(form.inputs)
        own = {"sequence_key": form.padding.sequence_key, "inputs": inputs}
        return {**head, **super().get_config(), "query_tower": query_tower, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TwoTower":
        config = {**config, **{name: configs.tower(config[name]) for name in _TOWERS}}
        inputs = config.pop("inputs")
        model = cls(**configs.loss_arguments(config))
        model._build(inputs and specs.from_json(inputs))
        return model


def _portable(config: Any) -> Any:
    """On PyTorch, Keras saves its optimizers under modules that only import with PyTorch."""
    if not isinstance(config, dict):
        return config
    config = {key: _portable(value) for key, value in config.items()}
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config.update(module="keras.optimizers", registered_name=None)
    return config
