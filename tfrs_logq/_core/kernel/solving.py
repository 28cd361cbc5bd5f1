"""Chooses how to solve a problem, by its size and its rules. Nothing here is differentiable."""

import math

import tensorflow as tf

from tfrs_logq._core import tracing
from tfrs_logq._core.kernel import hardest, merging, passes, tile
from tfrs_logq._core.kernel import limits as device
from tfrs_logq._core.kernel.limits import Limits
from tfrs_logq._core.kernel.records import Aim, Problem, Solution, Want
from tfrs_logq._keras import internals


def solve(problem: Problem, aim: Aim | None, want: Want, merges: bool) -> Solution:
    # A mask and the choice of the hardest both tell the copies of a column apart.
    merges = merges and problem.selection.rows.mask is None and problem.hardest is None
    limits = device.for_device()
    sizes = [*problem.queries.shape[:-1], problem.columns.shape[0]]
    if None not in sizes and math.prod(sizes) <= limits.small_scores:
        # This saves tracing the other ways.
        return _whole(problem, aim, want=want)
    if not tracing.under_xla():
        return _by_size(problem, aim, want=want, merges=merges, limits=limits)

    # Where sizes depend on the data, XLA knows only their bounds. So solve at those, and cut back.
    full = tracing.map_tensors(_at_bound, problem).with_bias(_at_bound(problem.bias, -math.inf))
    if problem.selection.lists is not None:
        lists = _at_bound(problem.selection.lists, -1)
        full = full._replace(selection=full.selection._replace(lists=lists))
    full, aim = tracing.opaque((full, tracing.map_tensors(_at_bound, aim)))
    sums, by_column = _by_size(full, aim, want=want, merges=merges, limits=limits)
    return Solution(
        tracing.map_tensors(lambda per_row: _as_long_as(problem.queries, per_row), sums),
        tracing.map_tensors(lambda per_column: _as_long_as(problem.columns, per_column), by_column),
    )


def _at_bound(tensor: tf.Tensor, filler: float = 0) -> tf.Tensor:
    full = tensor
    for axis, known in enumerate(tensor.shape):
        if known is None:
            full = internals.without_dynamic_size(full, axis)
            is_real = tf.range(tf.shape(full)[axis]) < tf.shape(tensor)[axis]
            is_real = tf.reshape(is_real, [-1, *[1] * (tensor.shape.rank - 1 - axis)])
            full = tf.where(is_real, full, tf.cast(filler, tensor.dtype))
    return full


def _as_long_as(model: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    if model.shape[0] is not None:
        return tensor
    return tensor[: tf.shape(model)[0]]


@tracing.traced_inline
def _by_size(
    problem: Problem, aim: Aim | None, *, want: Want, merges: bool, limits: Limits
) -> Solution:
    def whole() -> Solution:
        return _at_once(problem, aim, want=want)

    def tiled() -> Solution:
        way = passes if problem.hardest is None else hardest
        return way.solve(problem, aim, want=want, limits=limits)

    def merged() -> Solution:
        return merging.solve(problem, aim, want=want, limits=limits)

    rows, columns = tf.shape(problem.queries, tf.int64)[0], tf.shape(problem.columns, tf.int64)[0]
    is_large = (
        rows * columns * tf.cast(passes.num_heads(problem.queries), tf.int64) > limits.small_scores
    )
    way = tf.cast(is_large, tf.int32)
    if not merges:
        return tracing.switch(way, [whole, tiled])
    return tracing.switch(way * tf.where(columns < limits.min_merged, 1, 2), [whole, tiled, merged])


def _at_once(problem: Problem, aim: Aim | None, *, want: Want) -> Solution:
    if problem.hardest is not None:
        return hardest.solve_whole(problem, aim, want)
    sums, by_column = tile.shared(problem, aim, want)
    return Solution(sums, None if by_column is None else tf.transpose(by_column))


_whole = tracing.traced_inline(_at_once)
