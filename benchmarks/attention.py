"""A small causal-attention encoder for rows that hold several users' items."""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf

WIDTH, HIDDEN, HEADS, BLOCKS = 64, 256, 2, 2
_NUM_MASKS = 8192


class Encoder(tf.Module):
    """Maps [B, T] items to [B, T, WIDTH] queries. A position sees its own user's items up to it."""

    def __init__(self, num_items: int, length: int, dropout: float) -> None:
        super().__init__()
        self.items = tf.keras.layers.Embedding(num_items + 1, WIDTH)
        self.items.build(())
        self.blocks = [_Block(length) for _ in range(BLOCKS)]
        self.norm = _Norm()
        # Picking one of many ready masks takes one random number for a position, not WIDTH.
        self._masks = tf.nn.dropout(tf.ones([_NUM_MASKS, WIDTH]), dropout)
        self._compiled = tf.function(self._encode, jit_compile=True)

    def __call__(self, items: tf.Tensor, users: tf.Tensor, training: bool) -> tf.Tensor:
        # XLA keeps one core busy, so each half of the rows gets its own call.
        halves = []
        for inputs, owners in zip(tf.split(self.items(items), 2), tf.split(users, 2), strict=True):
            shape = [1 + 2 * BLOCKS, *owners.shape]
            picks = tf.random.uniform(shape, 0, _NUM_MASKS, tf.int32) if training else None
            halves.append(self._compiled(inputs, owners, picks))
        return tf.concat(halves, 0)

    def _encode(self, inputs: tf.Tensor, users: tf.Tensor, picks: tf.Tensor | None) -> tf.Tensor:
        def dropped(values: tf.Tensor, site: int) -> tf.Tensor:
            return values if picks is None else values * tf.gather(self._masks, picks[site])

        is_visible = (users[:, :, None] == users[:, None]) & np.tri(users.shape[1], dtype=bool)
        barrier = tf.where(is_visible, 0.0, -1e9)[:, None]
        state = dropped(inputs * WIDTH**0.5, 0)
        for index, block in enumerate(self.blocks):
            state += dropped(block.attend(state, barrier), 2 * index + 1)
            state += dropped(block.transform(state), 2 * index + 2)
        return self.norm(state)


class _Block(tf.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.norms = [_Norm(), _Norm()]
        self.projection, self.output = _matrix(WIDTH, 3 * WIDTH), _matrix(WIDTH, WIDTH)
        self.up, self.down = _matrix(WIDTH, HIDDEN), _matrix(HIDDEN, WIDTH)
        # A learned bias for each distance, on a log scale, lets a window stand anywhere in a row.
        distances = np.abs(np.arange(length)[:, None] - np.arange(length))
        self._buckets = tf.constant((4 * np.log2(1 + distances)).astype(np.int32))
        decay = np.outer(np.linspace(0.25, 0.1, HEADS), np.arange(np.max(self._buckets) + 1))
        self.distance_bias = tf.Variable(-decay, dtype=tf.float32, name="bias")

    def attend(self, state: tf.Tensor, barrier: tf.Tensor) -> tf.Tensor:
        rows, length, _ = state.shape
        parts = _times(self.norms[0](state), self.projection)
        parts = tf.reshape(parts, [rows, length, 3, HEADS, -1])
        queries, keys, values = tf.unstack(tf.transpose(parts, [2, 0, 3, 1, 4]))
        scores = tf.matmul(queries * (HEADS / WIDTH) ** 0.5, keys, transpose_b=True)
        scores += tf.gather(self.distance_bias, self._buckets, axis=1) + barrier
        mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), values), [0, 2, 1, 3])
        return _times(tf.reshape(mixed, state.shape), self.output)

    def transform(self, state: tf.Tensor) -> tf.Tensor:
        return _times(tf.nn.relu(_times(self.norms[1](state), self.up)), self.down)


class _Norm(tf.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = tf.Variable(tf.ones(WIDTH), name="scale")
        self.bias = tf.Variable(tf.zeros(WIDTH), name="bias")

    def __call__(self, state: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(state, -1, keepdims=True)
        return (state - mean) * tf.math.rsqrt(variance + 1e-5) * self.scale + self.bias


def _matrix(inputs: int, outputs: int) -> tf.Variable:
    return tf.Variable(tf.random.normal([inputs, outputs], stddev=0.04), name="matrix")


def _times(state: tf.Tensor, matrix: tf.Variable) -> tf.Tensor:
    flat = tf.reshape(state, [-1, matrix.shape[0]])
    return tf.reshape(flat @ matrix, [*state.shape[:-1], -1])
