"""An embedding table that knows whose rows it holds, and which of them a step reads."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._checks import Checks, is_floating, rounded_from
from tfrs_logq._core.normalizing import unit
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._frameworks import ids as id_arrays
from tfrs_logq._keras import base, id_words, internals, tables
from tfrs_logq._keras.platform import IS_KERAS_3, keras

_NOT_LOADED = (
    "This IdEmbedding was made from a config, which holds no `{}`. Load its weights, or copy them "
    "with `set_weights`."
)


class _Sizes(NamedTuple):
    """What a config holds in place of the ids and the features."""

    num_rows: int
    num_id_words: int
    num_features: int


@base.registered
class IdEmbedding(base.Layer):
    """An embedding table that keeps the id of each row, and that `LazyAdam` updates row by row.

    Like `Embedding`, it is called on row numbers. The number N is padding: it gives zeros and a
    false Keras mask. Any other number outside the table raises, or gives NaN in compiled code.

    Args:
        ids: [N] distinct texts or integers, where row i belongs to `ids[i]`. A plain number N
            stands for `range(N)`. The ids are saved with the weights.
        width: The length of each vector.
        features: [N, F] frozen numbers, whose learned projection is added to each row.
        normalize: Whether to give unit vectors.
        sparse: Whether the gradient lists only the rows that were read, which makes `LazyAdam`
            quick. Keras 3's own optimizers need False. `TwoTower` and Keras 2 see to it themselves.
        embeddings_initializer: By default the rows start as in `Embedding`, or at zero if there
            are `features`, so that an item with no training row stands where its features put it.

    >>> items = IdEmbedding(["jam", "tea", "rye"], 8, normalize=True)
    >>> items.ids.tolist(), tuple(items([[2, 0, 3]]).shape)
    (['jam', 'tea', 'rye'], (1, 3, 8))
    """

    _features: Any
    _id_words: Any

    def __init__(
        self,
        ids: Any,
        width: int,
        *,
        features: Any = None,
        normalize: bool = False,
        sparse: bool = False,
        embeddings_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = _arguments.size("width", width)
        self.normalize = _arguments.flag("normalize", normalize)
        self.sparse = _arguments.flag("sparse", sparse)
        self._is_from_config = isinstance(ids, _Sizes)
        if self._is_from_config:
            count, words = ids.num_rows, np.zeros(ids.num_id_words, np.int32)
            features = np.full((count, ids.num_features), math.nan, self.dtype)
        else:
            count, words = _count_and_words(ids)
            features = _checked_features(features, count, self.dtype)
        self._num_rows, self._has_own_ids = count, bool(words.size)
        start = embeddings_initializer or ("zeros" if features.size else "uniform")
        self.embeddings_initializer = start = keras.initializers.get(start)
        if self._is_from_config and IS_KERAS_3 and internals.is_loading():
            # Drawing a large table takes longer than reading it from the file that follows.
            start = tables.framework.blank
        elif embeddings_initializer is None and not features.size:
            start = tables.leaner(start, (count, self.width))
        # Or each look at it inside a mixed-precision model would cast the whole table.
        uncast = {"autocast": False} if IS_KERAS_3 else {}
        self.embeddings = self._add_weight("embeddings", (count, self.width), start, **uncast)
        self._projection = self._features = self._id_words = None
        if features.size:
            self._projection = self._add_weight("projection", (features.shape[1], self.width), None)
            self._features = self._add_weight("features", features.shape, features, trainable=False)
        if words.size:
            frozen = {"dtype": "int32", "trainable": False}
            self._id_words = self._add_weight("ids", words.shape, words, **frozen)
        tables.declare(self)

    @property
    def ids(self) -> np.ndarray:
        """A new [N] array of integers or `str` objects."""
        if not self._has_own_ids:
            return np.arange(self._num_rows)
        words = self._held_words()
        if not words[0]:
            raise ValueError(_NOT_LOADED.format("ids"))
        return id_words.decoded(words, self._num_rows)

    def _held_words(self) -> np.ndarray:
        with context.outside_graph():
            return self._id_words.numpy()

    @xp.plain_python
    def call(self, inputs: Array) -> Array:
        inputs = id_arrays.maybe_ragged("inputs", inputs)
        if id_arrays.is_ragged(inputs):
            return inputs.with_flat_values(self.call(inputs.flat_values))
        with xp.beside(tables.value(self.embeddings)):
            checks = Checks()
            rows, is_row, is_padding = self._row_numbers(checks, inputs)
            vectors = tables.read(self.embeddings, rows, self.sparse)
            if self._features is not None:
                vectors = vectors + self._projected(checks, rows)
            if self.normalize:
                vectors = unit(vectors)
            filler = xp.where(is_padding, xp.full([], 0, self.dtype), math.nan)
            vectors = xp.where(xp.expand_dims(is_row, -1), vectors, xp.expand_dims(filler, -1))
            return checks.after(vectors)

    def _row_numbers(self, checks: Checks, inputs: Array) -> tuple[Array, Array, Array]:
        """Row numbers that are safe to read, which of them are real, and which are padding."""
        given, count = id_arrays.as_array("inputs", inputs), self._num_rows
        expected = (
            f"IdEmbedding {self.name!r} takes row numbers from 0 to {count - 1}, or {count} for "
            "padding"
        )
        if xp.dtype(given) in ("string", "bool"):
            raise ValueError(f"{expected}, got {xp.dtype(given)}. Look each id's row up first.")
        highest = min(count, rounded_from(xp.dtype(given)) - 1)
        if highest < count:
            expected += (
                f". As {xp.dtype(given)} they are exact only up to {highest}, so give the model a "
                '`keras.Input` with `dtype="int32"`'
            )
        numbers = _comparable(given)
        is_valid = (numbers >= 0) & (numbers <= highest)
        if is_floating(given):
            is_valid = is_valid & xp.equal(xp.floor(numbers), numbers)
        checks.require(
            xp.all(is_valid),
            expected.replace("{", "{{").replace("}", "}}") + ". It got {}.",
            lambda: xp.max(xp.where(~is_valid, numbers, xp.min(numbers))),
        )
        is_row = is_valid & (numbers < count)
        return xp.cast(xp.where(is_row, numbers, 0), "int32"), is_row, is_valid & ~is_row

    def _projected(self, checks: Checks, rows: Array) -> Array:
        features = xp.stop_gradient(tables.read_frozen(self._features, rows))
        if self._is_from_config:
            checks.require(~xp.any(xp.isnan(features)), _NOT_LOADED.format("features"))
        # One matrix product: TensorFlow's gradient for "..." would hold [F, D] numbers for each id.
        flat = xp.reshape(features, [-1, int(self._features.shape[1])])
        projected = xp.einsum("nf,fd->nd", flat, xp.asarray(self._projection))
        sizes = [xp.size(rows, axis) for axis in range(xp.rank(rows))]
        return xp.reshape(projected, [*sizes, self.width])

    def compute_mask(self, inputs: Array, mask: Array | None = None) -> Array | None:
        if id_arrays.is_ragged(inputs) or getattr(inputs, "ragged", False):
            return None
        if isinstance(inputs, getattr(keras, "KerasTensor", ())):
            return keras.ops.not_equal(inputs, self._num_rows)
        with xp.beside(tables.value(self.embeddings)):
            return xp.not_equal(_comparable(id_arrays.as_array("inputs", inputs)), self._num_rows)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape, self.width)

    def _named_weights(self) -> dict[str, Any]:
        """The names are a saved format."""
        weights = {"embeddings": self.embeddings, "projection": self._projection}
        weights |= {"features": self._features, "ids": self._id_words}
        return {name: weight for name, weight in weights.items() if weight is not None}

    def save_own_variables(self, store: Any) -> None:
        tables.save(self._named_weights(), store)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        weights = self._named_weights()
        # A file gives new arrays, which the weights may keep. A dict's are the caller's.
        read: Any = np.array if isinstance(store, dict) else np.asarray
        stored = {name: read(store[name]) for name in list(store.keys())}
        if self._has_own_ids and "ids" in stored:
            held = self._held_words()
            if held[0] and not np.array_equal(held, stored["ids"]):
                raise ValueError(
                    f"The file has other ids than IdEmbedding {self.name!r}, or another order, so "
                    "its row numbers mean other things. `models.warm_start` takes rows by id."
                )
        expected = {name: tuple(weight.shape) for name, weight in weights.items()}
        found = {name: array.shape for name, array in stored.items()}
        if found != expected:
            raise ValueError(
                f"IdEmbedding {self.name!r} expects {expected}, but the file has {found}. Build "
                "the layer with the arguments that it was saved with."
            )
        for name, weight in weights.items():
            tables.load(weight, stored.pop(name))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_rows": self._num_rows,
            "num_id_words": self._id_words.shape[0] if self._has_own_ids else 0,
            "num_features": 0 if self._features is None else self._features.shape[1],
            "width": self.width,
            "normalize": self.normalize,
            "sparse": self.sparse,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "IdEmbedding":
        config = dict(config)
        return cls(_Sizes(*map(config.pop, _Sizes._fields)), **config)


def _count_and_words(ids: Any) -> tuple[int, np.ndarray]:
    if isinstance(ids, numbers.Number):
        return _arguments.size("ids", ids), np.zeros(0, np.int32)
    ids = id_words.checked(ids)
    return len(ids), id_words.encoded(ids)


def _checked_features(features: Any, count: int, dtype: str) -> np.ndarray:
    """A copy, [N, F], where F is 0 for None."""
    if features is None:
        return np.zeros((count, 0), dtype)
    try:
        copy = np.array(xp.to_numpy(features), dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`features` must be a dense array of numbers: {error}") from error
    if copy.ndim != 2 or len(copy) != count or not copy.size:
        raise ValueError(f"`features` must have shape [{count}, F], got {copy.shape}.")
    if not (is_finite := np.isfinite(copy).all(1)).all():
        raise ValueError(f"`features` must be finite, but row {is_finite.argmin()} is not.")
    return copy


def _comparable(numbers: Array) -> Array:
    """In a dtype that holds the number of rows."""
    if xp.dtype(numbers) in ("int32", "int64", "float32", "float64"):
        return numbers
    return xp.cast(numbers, "float32" if is_floating(numbers) else "int64")
