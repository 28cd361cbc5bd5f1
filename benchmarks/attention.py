"""A small causal-attention encoder, for Keras 3 on any back end."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

WIDTH, HIDDEN, HEADS, BLOCKS = 64, 256, 2, 2


def encoder(items: layers.Embedding, length: int, dropout: float) -> keras.Model:
    """Maps [B, length] ids to [B, length, WIDTH]. No position sees the padding that follows it."""
    ids = keras.Input([length], dtype="int32")
    # With one row per position, each dense layer is a plain matrix product.
    state = layers.Dropout(dropout)(ops.reshape(items(ids), [-1, WIDTH]) * WIDTH**0.5)
    for _ in range(BLOCKS):
        state += layers.Dropout(dropout)(_Attention(length)(_normalized(state)))
        hidden = _dense(HIDDEN, "relu")(_normalized(state))
        state += layers.Dropout(dropout)(_dense(WIDTH)(hidden))
    return keras.Model(ids, ops.reshape(_normalized(state), [-1, length, WIDTH]))


class _Attention(layers.Layer):
    """A learned bias for each distance, on a log scale, stands in for position embeddings."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.projection, self.merge = _dense(3 * WIDTH), _dense(WIDTH)
        distances = np.arange(length)[:, None] - np.arange(length)
        self.barrier = np.where(distances < 0, -1e9, 0).astype(np.float32)
        self.buckets = (4 * np.log2(1 + np.abs(distances))).astype(np.int32)
        decay = np.outer(np.linspace(0.25, 0.1, HEADS), np.arange(self.buckets.max() + 1))
        self.bias = self.add_weight(decay.shape, "zeros", name="bias")
        self.bias.assign(-decay)

    def build(self, shape: tuple[int, ...]) -> None:
        self.projection.build(shape)
        self.merge.build(shape)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def call(self, state: Any) -> Any:
        length = len(self.buckets)
        parts = ops.reshape(self.projection(state), [-1, length, 3, HEADS, WIDTH // HEADS])
        queries, keys, values = ops.unstack(ops.transpose(parts, [2, 0, 3, 1, 4]))
        scores = ops.matmul(queries * (HEADS / WIDTH) ** 0.5, ops.swapaxes(keys, 2, 3))
        scores += ops.add(ops.take(self.bias, self.buckets, axis=1), self.barrier)
        mixed = ops.swapaxes(ops.matmul(ops.softmax(scores), values), 1, 2)
        return self.merge(ops.reshape(mixed, [-1, WIDTH]))


def _dense(width: int, activation: str | None = None) -> layers.Dense:
    initializer = keras.initializers.RandomNormal(stddev=0.04)
    return layers.Dense(width, activation, use_bias=False, kernel_initializer=initializer)


def _normalized(state: Any) -> Any:
    return layers.LayerNormalization(epsilon=1e-5)(state)
