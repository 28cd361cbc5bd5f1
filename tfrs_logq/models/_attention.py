"""The parts of `SequenceEncoder`. Their attributes' names are a saved format."""

from typing import Any

import numpy as np

from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import base
from tfrs_logq._keras.platform import keras

# Distances share a bias more and more widely, so that the weights do not depend on the length.
_NUM_BUCKETS, _BUCKETS_PER_DOUBLING = 48, 4
_HIDDEN_RATIO = 2


def distance_buckets(length: int) -> np.ndarray:
    """[length, length]: the bucket of each earlier position, and -1 for each later one."""
    distances = np.arange(length)[:, None] - np.arange(length)
    buckets = np.minimum(_BUCKETS_PER_DOUBLING * np.log2(1 + abs(distances)), _NUM_BUCKETS - 1)
    return np.where(distances < 0, -1, buckets).astype(np.int32)


class Dense(keras.layers.Dense):
    """With no bias. On JAX and PyTorch, Keras's own product would round float64 to float32."""

    def call(self, inputs: Array) -> Array:
        return self.activation(inputs @ xp.asarray(self.kernel))


class LayerNormalization(keras.layers.LayerNormalization):
    """Over [N, D]. Keras's own is quicker, but it too would round float64."""

    def call(self, inputs: Array) -> Array:
        if self.dtype != "float64":
            return super().call(inputs)
        width = int(inputs.shape[1])
        centred = inputs - xp.sum(inputs, 1)[:, None] / width
        deviation = (xp.sum(centred * centred, 1)[:, None] / width + self.epsilon) ** 0.5
        return centred / deviation * xp.asarray(self.gamma) + xp.asarray(self.beta)


def normalization(width: int, dtype: str) -> Any:
    return _built(LayerNormalization(epsilon=1e-5, dtype=dtype), width)


def _dense(width: int, units: int, dtype: str, activation: str | None = None) -> Any:
    start = keras.initializers.RandomNormal(stddev=0.04)
    return _built(Dense(units, activation, False, start, dtype=dtype), width)


def _built(layer: Any, width: int) -> Any:
    with base.name_scope(base.variable_scope(layer.name)):
        layer.build((None, width))
    return layer


class CausalSoftmax(base.Layer):
    """Weights over the positions so far, with a learned bias for each distance and head.

    At first, a head's weights fall as the distance to the power of its entry in `decays`.
    """

    def __init__(self, decays: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        log_distances = np.arange(_NUM_BUCKETS) * np.log(2) / _BUCKETS_PER_DOUBLING
        start = -np.outer(log_distances, decays).astype(self.dtype)
        self._bias = self._add_weight("bias", start.shape, start)

    @xp.plain_python
    def call(self, buckets: Array, scores: Array | None = None) -> Array:
        """[H, T, T] for [T, T] buckets, or [B, H, T, T] with `scores` of that shape."""
        # A product, since not every converter to ONNX can look rows up.
        is_in_bucket = xp.cast(xp.equal(buckets[:, :, None], xp.arange(_NUM_BUCKETS)), self.dtype)
        bias = xp.einsum("tsk,kh->hts", is_in_bucket, xp.asarray(self._bias))
        bias = xp.where(buckets >= 0, bias, -1e9)
        scores = bias if scores is None else scores + bias
        # Keras's softmax warns at a length of 1.
        powers = xp.exp(scores - xp.stop_gradient(xp.expand_dims(xp.max(scores, -1), -1)))
        return powers / xp.expand_dims(xp.sum(powers, -1), -1)


class Block(base.Layer):
    """Self-attention and a feed-forward layer, each normalised first and added to its input."""

    def __init__(self, width: int, heads: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._heads, dtype = heads, self.dtype
        self._attention_norm = normalization(width, dtype)
        self._split, self._merge = _dense(width, 3 * width, dtype), _dense(width, width, dtype)
        self._softmax = CausalSoftmax(np.linspace(1, 0.5, heads), dtype=dtype)
        self._hidden_norm = normalization(width, dtype)
        self._hidden = _dense(width, _HIDDEN_RATIO * width, dtype, "relu")
        self._projection = _dense(_HIDDEN_RATIO * width, width, dtype)
        self._dropout = keras.layers.Dropout(dropout, dtype=dtype)

    @xp.plain_python
    def call(self, state: Array, buckets: Array, training: bool | None = None) -> Array:
        """`state` is [B * T, D], which makes each dense layer one plain matrix product."""
        attended = self._attended(self._attention_norm(state), buckets)
        state = state + self._dropout(attended, training=training)
        hidden = self._hidden(self._hidden_norm(state))
        return state + self._dropout(self._projection(hidden), training=training)

    def _attended(self, state: Array, buckets: Array) -> Array:
        width = int(state.shape[1])
        shape = [-1, xp.size(buckets), 3, self._heads, width // self._heads]
        parts = xp.transpose(xp.reshape(self._split(state), shape), [2, 0, 3, 1, 4])
        queries, keys, values = parts[0] * (self._heads / width) ** 0.5, parts[1], parts[2]
        weights = self._softmax(buckets, scores=xp.einsum("bhtk,bhsk->bhts", queries, keys))
        return self._merge(xp.reshape(xp.einsum("bhts,bhsk->bthk", weights, values), [-1, width]))
