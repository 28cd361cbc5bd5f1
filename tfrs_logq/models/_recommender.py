"""A trained query tower, then an exact search."""

import contextlib
import importlib
import io
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrs_logq import _arguments
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base, internals, platform, specs, towers
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.layers import TopK
from tfrs_logq.models import _data
from tfrs_logq.models._positions import Padding


class ItemEncoder(base.Model):
    """The item tower, as a model that can `predict`."""

    def __init__(self, tower: towers.Tower) -> None:
        super().__init__()
        self.tower = tower

    def call(self, ids: Array, training: bool | None = None) -> Array:
        return xp.cast(towers.run(self.tower, ids, False), self.dtype)


@base.registered
class QueryEncoder(base.Model):
    """From the query tower's input to the [B, D] vectors that are served."""

    def __init__(
        self, tower: keras.layers.Layer, padding: Padding, inputs: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tower, self._settings = tower, base.Hidden((Padding(*padding), inputs))

    @property
    def input_specs(self) -> Nest:
        return specs.from_json(self._settings.value[1])

    @xp.plain_python
    def call(self, x: Nest, training: bool | None = None) -> Array:
        output = self.tower(x, training=False)
        with xp.beside(output):
            return xp.cast(self._settings.value[0].served(x, output), self.dtype)

    def copy(self) -> "QueryEncoder":
        """Through a file, since only that carries all of a tower's state, such as a vocabulary."""
        classes = {type(layer) for layer in internals.layers_of(self.tower)}
        own = (kind for kind in classes if "keras." not in kind.__module__)
        names = {keras.utils.get_registered_name(kind): kind for kind in own}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "queries.keras")
            self.save(path)
            return keras.models.load_model(path, custom_objects=names, safe_mode=False)

    def get_config(self) -> dict[str, Any]:
        padding, inputs = self._settings.value
        tower = base.serialize(self.tower)
        return {**super().get_config(), "tower": tower, "padding": [*padding], "inputs": inputs}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "QueryEncoder":
        encoder = cls(**{**config, "tower": base.deserialize(config["tower"])})
        towers.build_for(encoder.tower, encoder.input_specs)
        return encoder


@base.registered
class Recommender(base.Model):
    """`scores, ids = recommender(x, exclude_ids=None, eligible=None)`, as in `layers.TopK`."""

    def __init__(self, queries: QueryEncoder, search: TopK, id_dtype: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._queries, self._search, self._id_dtype = queries, search, id_dtype

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(("exclude_ids", "eligible"), args, strict=False))
        return super().__call__(_data.as_tensors("x", x), **kwargs)

    @xp.plain_python
    def call(
        self,
        x: Nest,
        exclude_ids: Array | None = None,
        eligible: Array | None = None,
        training: bool | None = None,
    ) -> tuple[Array, Array]:
        return self._search(self._queries(x), exclude_ids=exclude_ids, eligible=eligible)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(_data.prepared("x", x), *args, **kwargs)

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
        platform.require_tensorflow(
            "A SavedModel",
            "Save it as `.keras`, then load and export it with KERAS_BACKEND=tensorflow.",
        )
        _arguments.one_of("format", format, ("tf_saved_model",))
        tf = importlib.import_module("tensorflow")
        x = input_signature or _named(self._queries.input_specs, "x")
        excluded = specs.Spec((None,), self._id_dtype).for_tensorflow("exclude_ids")

        def serve(x: Nest, exclude_ids: Array) -> dict[str, Array]:
            return dict(zip(("scores", "ids"), self(x, exclude_ids=exclude_ids), strict=True))

        archive = keras.export.ExportArchive()
        archive.track(self)
        archive.add_endpoint("serve", tf.function(serve, autograph=False), [x, excluded])
        # Keras 2 has no argument for it.
        with contextlib.redirect_stdout(io.StringIO() if verbose is False else sys.stdout):
            archive.write_out(str(filepath))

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


def _named(nest: Nest, name: str) -> Nest:
    if isinstance(nest, Mapping):
        return {key: _named(part, key) for key, part in nest.items()}
    if isinstance(nest, list):
        return [_named(part, f"{name}_{number}") for number, part in enumerate(nest)]
    return nest.for_tensorflow(name)
