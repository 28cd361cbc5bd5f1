"""A trained query tower, then an exact search."""

from collections.abc import Mapping
from typing import Any

from tfrs_logq import _arguments
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base, configs, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.layers import TopK
from tfrs_logq.models import _data
from tfrs_logq.models._export import onnx_folder, saved_model, training_record
from tfrs_logq.models._model import BaseModel
from tfrs_logq.models._positions import Padding
from tfrs_logq.models._sides import QuerySide


@base.registered
class QueryEncoder(BaseModel):
    """From the query tower's input to the [B, D] vectors that are served."""

    def __init__(
        self, tower: keras.layers.Layer, padding: Padding, inputs: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tower = tower
        self.side = QuerySide(self.tower, Padding(*padding), specs.from_json(inputs), self.dtype)

    @xp.plain_python
    def call(self, x: Nest, training: bool | None = None) -> Array:
        return self.side.served(x)

    def get_config(self) -> dict[str, Any]:
        own = {"padding": [*self.side.positions.padding], "inputs": specs.to_json(self.side.inputs)}
        return {**super().get_config(), "tower": base.serialize(self.tower), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QueryEncoder":
        return cls(**{**config, "tower": configs.tower(config["tower"])})


@base.registered
class Recommender(BaseModel):
    """`scores, ids = recommender(x, exclude_ids=None, eligible=None)`, as in `layers.TopK`."""

    def __init__(
        self,
        queries: QueryEncoder,
        search: TopK,
        id_dtype: str,
        record: training_record.TrainingRecord | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._queries, self._search, self._id_dtype = queries, search, id_dtype
        self._record = record

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(("exclude_ids", "eligible"), args, strict=False))
        for name in kwargs.keys() & {"exclude_ids", "eligible"}:
            # A list of arrays stays as it is, since it holds rows and not several inputs.
            tensors = _data.as_tensors(name, kwargs[name])
            kwargs[name] = kwargs[name] if isinstance(tensors, list | tuple) else tensors
        self._queries.side.require_valid(x := _data.prepared("x", x))
        return super().__call__(_data.as_tensors("x", x), **kwargs)

    @xp.plain_python
    def call(
        self,
        x: Nest,
        exclude_ids: Array | None = None,
        eligible: Array | None = None,
        training: bool | None = None,
    ) -> tuple[Array, Array]:
        side = self._queries.side
        return self._search(side.compiled(side.for_search)(x), exclude_ids, eligible)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
        **onnx_options: Any,
    ) -> None:
        """Writes a folder that answers without Keras. If it fails, an older export stays whole.

        Args:
            filepath: The folder.
            format: "onnx" for `serving.load`, or "tf_saved_model" for a SavedModel whose
                `serve(x, exclude_ids)` returns `scores` and `ids` in a dict. Its default signature
                names a dict's features by their keys.
            verbose: False keeps a SavedModel's endpoints from being printed.
            input_signature: The shapes and dtypes of `x`, if not those of the training data.
            seen: For "onnx", the (user, item) pairs that are not to be recommended again.
            history: For "onnx", the key or position in `x` of the input that lists the user's
                items, a list of such, or None. It can be left out where that is certain.
            per_position: For "onnx", the inputs that are cut with the history, each with the value
                that pads it. It is needed if another input is as long as the history.
            example: For "onnx", a batch of real inputs, on which the converted tower must equal
                the live one. It is needed if an input holds anything but ids.
            blend: For "onnx", a `counting.Blend` whose counts are added to the scores. The tower
                must take only a history, over the very items of the catalogue.
            metadata: For "onnx", a dict that JSON takes. The loaded folder has it as `metadata`.
        """
        if _arguments.one_of("format", format, ("tf_saved_model", "onnx")) == "onnx":
            parts = filepath, self._queries, self._search, self._record
            return onnx_folder.write(*parts, input_signature=input_signature, **onnx_options)
        if onnx_options:
            raise ValueError(
                f'`{next(iter(onnx_options))}` needs `format="onnx"`. A SavedModel takes the '
                "tower's own inputs, and `exclude_ids`."
            )
        inputs = self._queries.side.inputs if input_signature is None else input_signature
        return saved_model.write(self, filepath, inputs, self._id_dtype, verbose)

    def save_own_variables(self, store: Any) -> None:
        if self._record is not None:
            self._record.save(store)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        self._record = training_record.load(store)
        self._queries.side.forget_compiled()

    def get_config(self) -> dict[str, Any]:
        parts = {"queries": base.serialize(self._queries), "search": base.serialize(self._search)}
        return {**super().get_config(), **parts, "id_dtype": self._id_dtype}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Recommender":
        parts = {name: base.deserialize(config[name]) for name in ("queries", "search")}
        return cls(**{**config, **parts})
