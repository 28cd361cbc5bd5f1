"""Hard negatives: one pass finds each row's columns, and a second reads only those."""

import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import logspace, scoring, selection, tracing
from tfrs_logq._core.kernel import passes, tile, tiling
from tfrs_logq._core.kernel.limits import Limits
from tfrs_logq._core.kernel.passes import ColumnSide, RowSide
from tfrs_logq._core.kernel.records import Aim, Problem, Solution, Sums, Want, zero_sums


class _Best(NamedTuple):
    """[B, K], best first."""

    logits: tf.Tensor
    columns: tf.Tensor


class _Chosen(NamedTuple):
    queries: tf.Tensor
    columns: tf.Tensor  # [B, K]
    bias: tf.Tensor  # [B, K]; -inf for a slot that stays empty
    aim: Aim | None


def _best(problem: Problem, count: tf.Tensor) -> _Best:
    scores = scoring.best_head(scoring.shared_products(problem.queries, problem.columns))
    return _Best(*selection.hardest(problem.selection.logits(scores), count))


def _chosen(problem: Problem, best: _Best, aim: Aim | None) -> _Chosen:
    is_surplus = tf.range(tf.shape(best.logits)[1]) >= tf.size(problem.hardest)
    is_empty = tf.equal(best.logits, -math.inf) | is_surplus
    columns = tf.where(is_empty, 0, best.columns)
    bias = logspace.without(tf.gather(problem.bias, columns), is_empty)
    return _Chosen(problem.queries, columns, bias, aim)


@dataclasses.dataclass(frozen=True)
class _Search:
    def zeros(self, tiled: RowSide, shared: ColumnSide) -> tuple[_Best, None]:
        count = tf.minimum(tf.size(shared.slots), tf.shape(shared.embeddings)[0])
        shape = [tf.shape(tiled.queries)[0], tf.shape(tiled.queries)[1], count]
        return _Best(tf.zeros(shape, tiled.queries.dtype), tf.zeros(shape, tf.int32)), None

    def tile(self, rows: RowSide, shared: ColumnSide, total: None) -> tuple[_Best, None]:
        return _best(shared.against(rows), tf.size(shared.slots)), None


@dataclasses.dataclass(frozen=True)
class _Read:
    want: Want

    def zeros(self, tiled: _Chosen, shared: tf.Tensor) -> tuple[Sums, tf.Tensor | None]:
        count, width = tf.unstack(tf.shape(shared), 2)
        total = None if tiled.aim is None else tf.zeros([count, width + 1], shared.dtype)
        return zero_sums(tiled.queries, self.want, row_axes=2), total

    def tile(self, rows: _Chosen, shared: tf.Tensor, total: tf.Tensor) -> tuple[Sums, tf.Tensor]:
        embeddings = tf.gather(shared, rows.columns)
        sums, gradients = tile.own(rows.queries, embeddings, rows.bias, rows.aim, self.want)
        if gradients is not None:
            total = tf.tensor_scatter_nd_add(total, rows.columns[..., None], gradients)
        return sums, total


def solve_whole(problem: Problem, aim: Aim | None, want: Want) -> Solution:
    """For a small batch."""
    # The extra column gives an empty slot something to point at.
    columns = tf.pad(problem.columns, [[0, 1], [0, 0]])
    work, chosen = _Read(want), _chosen(problem, _best(problem, tf.size(problem.hardest)), aim)
    total = None if aim is None else tf.zeros(tf.shape(columns) + [0, 1], columns.dtype)  # noqa: RUF005
    sums, total = work.tile(chosen, columns, total)
    return Solution(sums, None if total is None else total[:-1])


@tracing.traced_once
def solve(problem: Problem, aim: Aim | None, *, want: Want, limits: Limits) -> Solution:
    def slots() -> tf.Tensor:
        # Rounded up, so that a search over `num_hard_negatives` shares its executables.
        return tf.range(
            tiling.round_up(tf.size(problem.hardest), tiling.doublings(limits.min_hardest))
        )

    def with_chunk(index: tf.Tensor, best: _Best) -> _Best:
        part, positions = passes.chunk(problem, index, limits)
        found, _ = passes.sweep(_Search(), part, limits, slots=slots())
        logits, order = selection.hardest(
            tf.concat([best.logits, found.logits], 1), tf.size(slots())
        )
        columns = tf.concat([best.columns, positions[0] + found.columns], 1)
        return _Best(logits, tf.gather(columns, order, batch_dims=1))

    def in_chunks() -> _Best:
        shape = [tf.shape(problem.queries)[0], tf.size(slots())]
        none_yet = _Best(tf.zeros(shape, problem.bias.dtype) - math.inf, tf.zeros(shape, tf.int32))
        return tracing.loop(with_chunk, none_yet, passes.num_chunks(problem, limits))

    def in_one_chunk() -> _Best:
        return passes.sweep(_Search(), problem, limits, slots=slots())[0]

    count, width = tf.unstack(tf.shape(problem.columns), 2)
    best = tracing.switch(tf.cast(count > limits.widths[-1], tf.int32), [in_one_chunk, in_chunks])
    columns = tiling.padded(
        problem.columns, tiling.width_for(count, tf.shape(problem.queries)[0], limits)
    )
    row_size = 2 * tf.shape(best.logits)[1] * (width + passes.num_heads(problem.queries))
    sums, total = tiling.sweep(_Read(want), _chosen(problem, best, aim), columns, row_size, limits)
    return Solution(sums, None if total is None else total[:count])
