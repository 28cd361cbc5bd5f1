"""Cuts the score matrix into tiles, and walks them under XLA with one lane per core.

XLA compiles once per shape, so every size is rounded up to one of a few, and the number of tiles
that hold real rows is a run-time value.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

Tensors = dict[str, tf.Tensor]


class Limits(NamedTuple):
    tile_bytes: int
    min_rows: int
    max_rows: int
    min_columns: int
    # Up to here one tile spans all columns, which saves a matrix product.
    max_columns: int
    # The tile's width beyond that.
    chunk_columns: int
    lanes: int


def device_limits() -> Limits:
    if tf.config.get_visible_devices("GPU"):
        return Limits(2**27, 64, 4096, 64, 2**17, 2**15, lanes=1)
    return Limits(2**24, 64, 256, 64, 2**15, 2**13, lanes=min(4, os.cpu_count() or 1))


class Scores(NamedTuple):
    """The B x C matrix `max_h(queries[i, h] . columns[j]) + bias[j]`, held as its factors.

    Entry (i, j) is left out where `row_keys[i, g] == column_keys[j, g]` for some g, where `mask`
    is false, and where the bias is -inf.
    """

    queries: tf.Tensor  # [B, D] or [B, H, D]
    columns: tf.Tensor  # [C, D]
    bias: tf.Tensor  # [C]
    row_keys: tuple[tf.Tensor, ...]  # each [B], int32
    column_keys: tuple[tf.Tensor, ...]  # each [C], int32
    mask: tf.Tensor | None  # [B, C]


class Pass(NamedTuple):
    """One kind of work on a tile.

    Both functions take `(rows, columns)` and return `(per_row, per_column)` dictionaries. `zeros`
    gives the shapes of `tile`'s results. Per-column results are summed over the tiles, and then
    rearranged by `finish`.
    """

    tile: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
    zeros: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
    finish: Callable[[Tensors], Tensors] = dict


class Grid:
    """`Scores` as tiles of rows and chunks of columns."""

    def __init__(self, scores: Scores, limits: Limits) -> None:
        self.scores = scores
        self._lanes = limits.lanes
        self.num_rows = tf.shape(scores.queries)[0]
        self.num_columns = tf.shape(scores.columns)[0]

        widths = _widths(limits)
        fitted = tf.where(self.num_columns <= widths[-1], self.num_columns, limits.chunk_columns)
        width = _round_up(fitted, widths)
        self.num_chunks = tf.maximum(_ceil_divide(self.num_columns, width), 1)
        self.width = width

        heads = tf.shape(scores.queries)[1] if scores.queries.shape.rank == 3 else 1
        affordable = limits.tile_bytes // scores.bias.dtype.size // width // tf.maximum(heads, 1)
        wanted = tf.minimum(affordable // 2 + 1, _ceil_divide(self.num_rows, limits.lanes))
        self._height = _round_up(wanted, _doublings(limits.min_rows, limits.max_rows))
        self._num_tiles = _ceil_divide(self.num_rows, self._height)
        self._padded_tiles = _round_up(self._num_tiles, _doublings(1, 2**30))

        self._rows = {"queries": self.tiled(scores.queries)}
        self._columns = {"bias": self._chunked(scores.bias, filler=-math.inf)}
        for g, (row, column) in enumerate(zip(scores.row_keys, scores.column_keys, strict=True)):
            self._rows[f"key{g}"] = self.tiled(row)
            self._columns[f"key{g}"] = self._chunked(column)
        self._mask = None
        if scores.mask is not None:
            shape = [self._padded_tiles, self._height, self.num_chunks, width]
            lengths = [shape[0] * shape[1], shape[2] * shape[3]]
            self._mask = tf.reshape(_pad(scores.mask, lengths, False), shape)

    def _chunked(self, per_column: tf.Tensor, filler: float = 0) -> tf.Tensor:
        """[C] as [chunks, columns]."""
        padded = _pad(per_column, [self.num_chunks * self.width], filler)
        return tf.reshape(padded, [self.num_chunks, self.width])

    def _embeddings(self, first: tf.Tensor) -> tf.Tensor:
        """One chunk's, filled up with repeats of the last. Padding them all would copy them all."""
        count = tf.maximum(self.num_columns, 1)
        positions = tf.minimum(first + tf.range(self.width), count - 1)
        return tf.gather(_pad(self.scores.columns, [count], 0), positions)

    def tiled(self, per_row: tf.Tensor) -> tf.Tensor:
        """[B, ...] as [tiles, rows, ...], padded with zeros."""
        padded = _pad(per_row, [self._padded_tiles * self._height], 0)
        return tf.reshape(padded, [self._padded_tiles, self._height, *_sizes(per_row)[1:]])

    def untiled(self, tiled: tf.Tensor) -> tf.Tensor:
        shape = [self._padded_tiles * self._height, *_sizes(tiled)[2:]]
        return tf.reshape(tiled, shape)[: self.num_rows]

    def sweep(self, work: Pass, chunk: tf.Tensor, rows: Tensors, **scalars: tf.Tensor) -> Any:
        """Runs `work` on every tile of one chunk. `rows` holds further tiled inputs."""
        columns = {name: value[chunk] for name, value in self._columns.items()}
        first = chunk * self.width
        columns.update(scalars, first=first, columns=self._embeddings(first))
        rows = {**self._rows, **rows}
        if self._mask is not None:
            rows["mask"] = self._mask[:, :, chunk]
        walk = _lane(work, self._lanes)
        # Made to depend on the data, or the graph optimiser would compile each lane separately.
        lanes = tf.unstack(tf.minimum(tf.range(self._lanes), self._num_tiles), self._lanes)
        results = [walk(rows, columns, lane, self._num_tiles) for lane in lanes]
        return tf.nest.map_structure(lambda *parts: tf.add_n(parts), *results)

    def fold(self, step: Callable[[tf.Tensor, Any], Any], state: Any, first: int = 0) -> Any:
        """`state = step(chunk, state)` for each chunk from `first` on."""
        return _loop(step, state, tf.constant(first), self.num_chunks)


@functools.cache
def _lane(work: Pass, stride: int) -> Any:
    def walk(rows: Tensors, columns: Tensors, first: tf.Tensor, num_tiles: tf.Tensor) -> Any:
        def step(turn: tf.Tensor, state: tuple[Tensors, Tensors]) -> tuple[Tensors, Tensors]:
            tile = first + turn * stride
            these = {name: tf.gather(value, tile) for name, value in rows.items()}
            per_row, per_column = work.tile(these, columns)
            written = {
                name: tf.tensor_scatter_nd_update(state[0][name], [[tile]], value[None])
                for name, value in per_row.items()
            }
            return written, {name: state[1][name] + value for name, value in per_column.items()}

        turns = _ceil_divide(num_tiles - first, stride)
        per_row, per_column = _loop(step, work.zeros(rows, columns), tf.constant(0), turns)
        return per_row, work.finish(per_column)

    return tf.function(walk, jit_compile=True, autograph=False)


def _loop(
    step: Callable[[tf.Tensor, Any], Any], state: Any, start: tf.Tensor, stop: tf.Tensor
) -> Any:
    """Counts by 1 only: XLA drops a loop from 0 to 1 that counts by more (TensorFlow 2.22)."""

    def any_size(value: Any) -> tf.TensorShape:
        is_tensor = isinstance(value, tf.Tensor)
        return tf.TensorShape([None] * value.shape.rank if is_tensor else None)

    return tf.while_loop(
        lambda i, _: i < stop,
        lambda i, state: (i + 1, step(i, state)),
        (start, state),
        shape_invariants=tf.nest.map_structure(any_size, (start, state)),
        parallel_iterations=1,
    )[1]


def _widths(limits: Limits) -> list[int]:
    """Eight sizes per doubling, so that padding wastes at most an eighth."""
    widths = [limits.min_columns]
    while widths[-1] < limits.max_columns:
        widths.append(widths[-1] + max(limits.min_columns, 2 ** int(math.log2(widths[-1])) // 8))
    # Rows a power of two apart compete for the same cache sets.
    return [width + 16 * (width >= 4096) for width in widths]


def _doublings(smallest: int, largest: int) -> list[int]:
    return [smallest << power for power in range((largest // smallest).bit_length())]


def _round_up(value: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    """The first of `sizes` that holds `value`, or else the last."""
    return tf.reduce_min(tf.where(tf.constant(sizes) >= value, sizes, sizes[-1]))


def _ceil_divide(a: tf.Tensor, b: Any) -> tf.Tensor:
    return (a + b - 1) // b


def _sizes(tensor: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.shape(tensor), tensor.shape.rank)


def _pad(tensor: tf.Tensor, lengths: list[tf.Tensor], filler: Any) -> tf.Tensor:
    """`tensor` with its leading axes grown to `lengths`. Padding by nothing makes no copy."""
    paddings = [[0, length - size] for length, size in zip(lengths, _sizes(tensor), strict=False)]
    paddings += [[0, 0]] * (tensor.shape.rank - len(lengths))
    return tf.pad(tensor, paddings, constant_values=tf.constant(filler, tensor.dtype))
