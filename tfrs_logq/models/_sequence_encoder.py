"""A ready query tower: causal self-attention over a user's latest items."""

from typing import Any

from tfrs_logq import _arguments
from tfrs_logq._core.normalizing import unit
from tfrs_logq._frameworks import Array, ids, xp
from tfrs_logq._keras import base, configs
from tfrs_logq._keras.platform import keras
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models import _attention

# Attention takes memory as the square of the length.
_MAX_LENGTH = 1024


@base.registered
class SequenceEncoder(base.Layer):
    """Turns [B, T] item numbers into [B, T, D] unit vectors, each from the items up to its own.

    A mean of those items, weighted toward the latest, is added to the attention's result. Padding
    counts as if it were cut out, wherever it stands, and gets a false Keras mask.

    Args:
        items: The table of the items, which is usually the item tower too. D is its width.
        length: The largest T. An export reads this many of a history's latest items.
        blocks: The number of attention blocks.
        heads: The number of attention heads in each. It must divide D.
        dropout: The share that training drops of the items' vectors and of each block's results.

    >>> encoder = SequenceEncoder(IdEmbedding(["jam", "tea", "rye"], 8, normalize=True))
    >>> tuple(encoder([[2, 0, 3]]).shape)
    (1, 3, 8)
    """

    def __init__(
        self,
        items: IdEmbedding,
        length: int = 30,
        *,
        blocks: int = 1,
        heads: int = 2,
        dropout: float = 0.3,
        **kwargs: Any,
    ) -> None:
        _arguments.instance("items", items, IdEmbedding, "a `layers.IdEmbedding`")
        if _arguments.integer("length", length) > _MAX_LENGTH:
            raise ValueError(f"`length` must be at most {_MAX_LENGTH:,}, got {length}.")
        if items.width % _arguments.integer("heads", heads):
            raise ValueError(f"`heads` must divide the items' width, {items.width}, got {heads}.")
        super().__init__(**kwargs)
        self.items, self.length, self.heads = items, int(length), int(heads)
        self.blocks = _arguments.integer("blocks", blocks)
        self.dropout = 0.0 if dropout == 0 else _arguments.fraction("dropout", dropout)
        self._buckets = _attention.distance_buckets(self.length)
        self._dropout = keras.layers.Dropout(self.dropout, dtype=self.dtype)
        self._blocks = [
            _attention.Block(items.width, self.heads, self.dropout, dtype=self.dtype)
            for _ in range(self.blocks)
        ]
        self._norm = _attention.normalization(items.width, self.dtype)
        self._recency = _attention.CausalSoftmax([1.0], dtype=self.dtype)
        self._mean_scale = self._add_weight("mean_scale", (1,), "ones")

    @xp.plain_python
    def call(self, inputs: Array, training: bool | None = None) -> Array:
        self._require_windows(inputs)
        vectors = xp.cast(self.items(inputs), self.dtype)
        with xp.beside(vectors):
            length = xp.size(vectors, 1)
            buckets = xp.asarray(self._buckets)[:length, :length]
            # With the real items moved to the front, no position looks at padding or counts it.
            is_real = xp.cast(self.items.compute_mask(inputs), self.dtype)
            counts = xp.einsum("bs,ts->bt", is_real, xp.cast(buckets >= 0, self.dtype))
            places = xp.equal(counts[:, :, None], xp.cast(xp.arange(length) + 1, self.dtype))
            places = xp.cast(places, self.dtype)
            outputs = self._encoded(xp.einsum("btp,btd->bpd", places, vectors), buckets, training)
            return xp.einsum("btp,bpd->btd", places, outputs)

    def _encoded(self, vectors: Array, buckets: Array, training: bool | None) -> Array:
        width = self.items.width
        vectors = vectors if self.items.normalize else unit(vectors)
        state = self._dropout(xp.reshape(vectors, [-1, width]), training=training) * width**0.5
        for block in self._blocks:
            state = block(state, buckets, training=training)
        state = xp.reshape(self._norm(state), [-1, xp.size(buckets), width]) / width**0.5
        mean = xp.einsum("ts,bsd->btd", self._recency(buckets)[0], vectors)
        return unit(state + xp.asarray(self._mean_scale) * mean)

    def _require_windows(self, inputs: Array) -> None:
        shape = tuple(getattr(inputs, "shape", ()))
        is_matrix = len(shape) == 2 and not ids.is_ragged(inputs)
        if not is_matrix or (isinstance(shape[1], int) and not 0 < shape[1] <= self.length):
            raise ValueError(
                "SequenceEncoder takes dense [B, T] item numbers with T from 1 to its `length`, "
                f"{self.length}, got {type(inputs).__name__} of shape {shape}. "
                f"`datasets.histories(log, {self.length})` gives the latest items."
            )

    def compute_mask(self, inputs: Array, mask: Array | None = None) -> Array | None:
        return self.items.compute_mask(inputs)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return self.items.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("length", "blocks", "heads", "dropout")}
        return {**super().get_config(), "items": base.serialize(self.items), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SequenceEncoder":
        return cls(**{**config, "items": configs.tower(config["items"])})
