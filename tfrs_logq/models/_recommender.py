"""A trained query tower, then an exact search."""

from typing import Any

from tfrs_logq import _arguments
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base, sharing, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq.layers import TopK
from tfrs_logq.models import _data, _saved_model
from tfrs_logq.models._lengths import Lengths
from tfrs_logq.models._model import Model
from tfrs_logq.models._positions import Padding
from tfrs_logq.models._sides import QuerySide


@base.registered
class QueryEncoder(base.Model):
    """From the query tower's input to the [B, D] vectors that are served."""

    def __init__(
        self, tower: keras.layers.Layer, padding: Padding, inputs: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tower = tower
        self.side = QuerySide(self.tower, Padding(*padding), specs.from_json(inputs), self.dtype)

    @property
    def input_specs(self) -> Nest:
        return self.side.inputs

    @property
    def padding(self) -> Padding:
        return self.side.positions.padding

    @xp.plain_python
    def call(self, x: Nest, training: bool | None = None) -> Array:
        return self.side.served(x)

    def get_config(self) -> dict[str, Any]:
        own = {"padding": [*self.padding], "inputs": specs.to_json(self.input_specs)}
        return {**super().get_config(), "tower": base.serialize(self.tower), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QueryEncoder":
        return cls(**{**config, "tower": sharing.deserialize(config["tower"])})


@base.registered
class Recommender(Model):
    """`scores, ids = recommender(x, exclude_ids=None, eligible=None)`, as in `layers.TopK`."""

    def __init__(self, queries: QueryEncoder, search: TopK, id_dtype: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._queries, self._search, self._id_dtype = queries, search, id_dtype
        self._lengths = Lengths(queries.side)

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(("exclude_ids", "eligible"), args, strict=False))
        lists = {k: _data.prepared(k, v) for k, v in kwargs.items() if hasattr(v, "to_numpy")}
        side, x = self._queries.side, _data.prepared("x", x)
        side.require_valid(x)
        x = self._lengths.padded(x) if training.COMPILES_EACH_SHAPE else x
        return super().__call__(_data.as_tensors("x", x), **{**kwargs, **lists})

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

    def _predicted(self, x: Nest) -> Nest:
        return self(x)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Nest = None,
    ) -> None:
        """Writes a SavedModel whose `serve(x, exclude_ids)` returns `scores` and `ids` in a dict.

        `x` has the shapes and dtypes that the tower was trained on, or the `tf.TensorSpec`s in
        `input_signature`. The default signature names a dict's features by their keys.
        """
        _arguments.one_of("format", format, ("tf_saved_model",))
        inputs = self._queries.input_specs if input_signature is None else input_signature
        _saved_model.write(self, filepath, inputs, self._id_dtype, verbose)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "queries": base.serialize(self._queries),
            "search": base.serialize(self._search),
            "id_dtype": self._id_dtype,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Recommender":
        parts = {name: base.deserialize(config[name]) for name in ("queries", "search")}
        return cls(**{**config, **parts})
