"""Cuts rows into tiles and walks them, under XLA and with one lane per core."""

import functools
from typing import Any, Protocol, TypeVar

import tensorflow as tf

from tfrs_logq._core import tracing
from tfrs_logq._core.checks import size
from tfrs_logq._core.kernel.limits import Limits

Rows = TypeVar("Rows", contravariant=True)
Shared = TypeVar("Shared", contravariant=True)
Found = TypeVar("Found", covariant=True)


class Work(Protocol[Rows, Shared, Found]):
    """One kind of work on a tile. Hashable, since each is traced once."""

    def __hash__(self) -> int: ...

    def zeros(self, tiled: Rows, shared: Shared) -> tuple[Found, tf.Tensor | None]:
        """Room for what all tiles find, as [tiles, rows, ...], and the first total."""

    def tile(self, rows: Rows, shared: Shared, total: tf.Tensor) -> tuple[Found, tf.Tensor | None]:
        """What these rows find, and the total with their part added."""


def sweep(
    work: Work[Rows, Shared, Found], rows: Rows, shared: Shared, row_size: tf.Tensor, limits: Limits
) -> tuple[Found, tf.Tensor | None]:
    """Runs `work` over `rows`, a nest of [B, ...] tensors. A row takes `row_size` numbers."""
    queries = tf.nest.flatten(rows)[0]
    num_rows = tf.shape(queries)[0]
    height, capacity = _grid(num_rows, row_size * queries.dtype.size, limits)

    def tiled(per_row: tf.Tensor) -> tf.Tensor:
        shape = [capacity // height, height, *_sizes(per_row)[1:]]
        return tf.reshape(padded(per_row, capacity), shape)

    def untiled(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tensor, [capacity, *_sizes(tensor)[2:]])[:num_rows]

    tiles, num_tiles = tracing.map_tensors(tiled, rows), ceil_divide(num_rows, height)
    walk = _lane(work, limits.lanes, limits.compiles)
    # Made to depend on the data, or the graph optimiser would compile each lane separately.
    firsts = tf.unstack(tf.minimum(tf.range(limits.lanes), num_tiles), limits.lanes)
    results = [walk(tiles, shared, first, num_tiles) for first in firsts]
    found, total = tracing.map_tensors(lambda *parts: tf.add_n(parts), *results)
    return tracing.map_tensors(untiled, found), total


def _grid(num_rows: tf.Tensor, row_bytes: tf.Tensor, limits: Limits) -> tuple[tf.Tensor, tf.Tensor]:
    """A tile's height, and the number of rows with padding."""
    affordable = limits.tile_bytes // tf.maximum(row_bytes, 1)
    # Few rows get lower tiles, so that each lane has some and no step waits for threads.
    is_few = num_rows <= limits.capacities[0]
    wanted = tf.minimum(
        affordable // 2 + 1, tf.where(is_few, limits.capacities[0] // 2, limits.max_rows)
    )
    height = round_up(wanted, doublings(limits.min_rows, limits.max_rows))
    if tracing.under_xla():
        return height, height * tf.maximum(ceil_divide(num_rows, height), 1)
    return height, rounded(num_rows, limits.capacities)


@functools.cache
def _lane(work: Work[Any, Any, Any], stride: int, compiles: bool) -> Any:
    def walk(tiles: Any, shared: Any, first: tf.Tensor, num_tiles: tf.Tensor) -> Any:
        def step(turn: tf.Tensor, state: Any) -> Any:
            index = first + turn * stride

            def written(room: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_update(room, [[index]], value[None])

            rows = tracing.map_tensors(lambda tensor: tf.gather(tensor, index), tiles)
            found, total = work.tile(rows, shared, state[1])
            return tracing.map_tensors(written, state[0], found), total

        turns = ceil_divide(num_tiles - first, stride)
        return tracing.loop(step, work.zeros(tiles, shared), turns)

    return tracing.traced_once(walk, jit_compile=compiles)


def width_for(num_columns: tf.Tensor, num_rows: tf.Tensor, limits: Limits) -> tf.Tensor:
    """The number of columns with padding."""
    width = num_columns
    if not tracing.under_xla():
        is_few = (num_rows <= limits.capacities[-1]) & (num_columns <= limits.few_widths[-1])
        width = tf.where(is_few, round_up(width, limits.few_widths), rounded(width, limits.widths))
    # Rows a power of two apart compete for the same cache sets.
    return width + 16 * tf.cast((width >= 4096) & tf.equal(width % 512, 0), tf.int32)


def rounded(value: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
    """The first of `sizes` that holds `value`, or else of the last one's doublings."""
    return round_up(value, (*sizes, *doublings(2 * sizes[-1])))


def round_up(value: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
    """The first of `sizes` that holds `value`, or else the last."""
    return tf.reduce_min(tf.where(tf.constant(sizes) >= value, sizes, sizes[-1]))


def doublings(smallest: int, largest: int = 2**30) -> tuple[int, ...]:
    return tuple(smallest << power for power in range((largest // smallest).bit_length()))


def ceil_divide(a: tf.Tensor, b: tf.Tensor | int) -> tf.Tensor:
    return (a + b - 1) // b


def padded(tensor: tf.Tensor, length: tf.Tensor, filler: float = 0, axis: int = 0) -> tf.Tensor:
    """`tensor` grown to `length` along `axis`. Padding by nothing makes no copy."""
    paddings = [[0, 0]] * tensor.shape.rank
    paddings[axis] = [0, length - tf.shape(tensor)[axis]]
    return tf.pad(tensor, paddings, constant_values=tf.cast(filler, tensor.dtype))


def _sizes(tensor: tf.Tensor) -> list[tf.Tensor]:
    return [size(tensor, axis) for axis in range(tensor.shape.rank)]
