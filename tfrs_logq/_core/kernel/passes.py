"""Passes over all the scores, in tiles of rows and, where those are too wide, chunks of columns."""

import dataclasses
import math
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tfrs_logq._core import logspace, tracing
from tfrs_logq._core.kernel import tile, tiling
from tfrs_logq._core.kernel.limits import Limits
from tfrs_logq._core.kernel.records import (
    Aim,
    Problem,
    Solution,
    Sums,
    Want,
    zero_sums,
)
from tfrs_logq._core.selection import ColumnMarks, RowMarks, Selection

Extra = TypeVar("Extra")
Found = TypeVar("Found")


class RowSide(NamedTuple):
    queries: tf.Tensor
    marks: RowMarks
    aim: Aim | None


class ColumnSide(NamedTuple):
    embeddings: tf.Tensor
    marks: ColumnMarks
    lists: tf.Tensor | None
    slots: tf.Tensor | None  # as many as there are hardest columns to find

    def against(self, rows: RowSide) -> Problem:
        return Problem(rows.queries, self.embeddings, Selection(rows.marks, self.marks, self.lists))


@dataclasses.dataclass(frozen=True)
class _Solve:
    want: Want

    def zeros(self, tiled: RowSide, shared: ColumnSide) -> tuple[Sums, tf.Tensor | None]:
        sums = zero_sums(tiled.queries, self.want, row_axes=2)
        count, width = tf.unstack(tf.shape(shared.embeddings), 2)
        return sums, None if tiled.aim is None else tf.zeros([width + 1, count], sums.log_sum.dtype)

    def tile(self, rows: RowSide, shared: ColumnSide, total: tf.Tensor) -> tuple[Sums, tf.Tensor]:
        sums, by_column = tile.shared(shared.against(rows), rows.aim, self.want)
        return sums, None if by_column is None else total + by_column


@tracing.traced_inline
def solve(problem: Problem, aim: Aim | None, *, want: Want, limits: Limits) -> Solution:
    is_wide = tf.shape(problem.columns)[0] > limits.widths[-1]
    ways = (_in_one_chunk, _in_chunks)
    return tracing.switch(
        tf.cast(is_wide, tf.int32),
        [lambda way=way: way(problem, aim, want=want, limits=limits) for way in ways],
    )


@tracing.traced_once
def _in_one_chunk(problem: Problem, aim: Aim | None, *, want: Want, limits: Limits) -> Solution:
    sums, total = sweep(_Solve(want), problem, limits, aim=aim)
    count = tf.shape(problem.columns)[0]
    return Solution(sums, None if total is None else tf.transpose(total[:, :count]))


@tracing.traced_once
def _in_chunks(problem: Problem, aim: Aim | None, *, want: Want, limits: Limits) -> Solution:
    """A chunk's gradients depend on the sums of all the others, so those take a pass first."""
    count = num_chunks(problem, limits)
    zeros = zero_sums(problem.queries, want)
    nothing = zeros.log_sum - math.inf

    def with_log_sum(index: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
        """Row i of `later` is the log-sum over the chunks after i."""
        index = count - 1 - index
        part = _in_one_chunk(
            chunk(problem, index, limits)[0], None, want=Want.NOTHING, limits=limits
        )
        total = logspace.log_add_exp(later[index], part.sums.log_sum)
        return tf.tensor_scatter_nd_update(later, [[index - 1]], total[None])

    def with_chunk(index: tf.Tensor, so_far: Solution) -> Solution:
        beside = None if aim is None else aim.beside(so_far.sums.log_sum).beside(later[index])
        found = _in_one_chunk(chunk(problem, index, limits)[0], beside, want=want, limits=limits)
        parts = so_far.by_column
        return Solution(
            so_far.sums.joined(found.sums), parts and parts.write(index, found.by_column)
        )

    start = zeros._replace(log_sum=nothing, log_base=nothing if want is Want.MOMENTS else None)
    if aim is None:
        return tracing.loop(with_chunk, Solution(start), count)
    later = tracing.loop(with_log_sum, tf.tile(nothing[None], [count, 1]), count - 1)
    # An array, because adding into one tensor would copy it for every chunk.
    parts = tf.TensorArray(nothing.dtype, count, infer_shape=False)
    sums, parts = tracing.loop(with_chunk, Solution(start, parts), count)
    assert parts is not None
    num_columns, width = tf.unstack(tf.shape(problem.columns), 2)
    positions, size = tf.range(num_columns), tf.minimum(limits.chunk_columns, num_columns)
    positions += tf.where(positions < (count - 1) * size, 0, count * size - num_columns)
    return Solution(
        sums, tf.gather(tf.reshape(parts.stack(), [count * size, width + 1]), positions)
    )


def num_chunks(problem: Problem, limits: Limits) -> tf.Tensor:
    return tiling.ceil_divide(tf.shape(problem.columns)[0], limits.chunk_columns)


def chunk(problem: Problem, index: tf.Tensor, limits: Limits) -> tuple[Problem, tf.Tensor]:
    """One chunk, and its columns' positions. The last one reaches back, to have the same width."""
    width = tf.minimum(limits.chunk_columns, tf.shape(problem.columns)[0])
    first = tf.minimum(index * width, tf.shape(problem.columns)[0] - width)
    positions = first + tf.range(width)
    part = problem._replace(
        columns=tf.gather(problem.columns, positions),
        selection=problem.selection.window(first, width),
    )
    return part.with_bias(logspace.without(part.bias, positions < index * width)), positions


def sweep(
    work: tiling.Work[RowSide, ColumnSide, Found],
    problem: Problem,
    limits: Limits,
    *,
    aim: Aim | None = None,
    slots: tf.Tensor | None = None,
) -> tuple[Found, tf.Tensor | None]:
    """Runs `work` on tiles that span all the columns, padded to a width that XLA has seen."""
    width = tiling.width_for(tf.shape(problem.columns)[0], tf.shape(problem.queries)[0], limits)
    rows, marks, lists = problem.selection
    marks = tracing.map_tensors(lambda mark: tiling.padded(mark, width), marks._replace(bias=None))
    marks = marks._replace(bias=tiling.padded(problem.bias, width, -math.inf))
    if rows.mask is not None:
        rows = rows._replace(mask=tiling.padded(rows.mask, width, axis=1))
    if lists is not None:
        for axis in (0, 1):
            length = tf.maximum(tf.shape(lists)[axis], 1)
            length = (
                length if tracing.under_xla() else tiling.round_up(length, tiling.doublings(32))
            )
            lists = tiling.padded(lists, length, -1, axis)
    shared = ColumnSide(tiling.padded(problem.columns, width), marks, lists, slots)
    row_size = width * num_heads(problem.queries)
    return tiling.sweep(work, RowSide(problem.queries, rows, aim), shared, row_size, limits)


def num_heads(queries: tf.Tensor) -> tf.Tensor | int:
    return tf.shape(queries)[1] if queries.shape.rank == 3 else 1
