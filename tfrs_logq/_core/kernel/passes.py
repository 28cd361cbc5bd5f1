"""Whole passes over the score matrix. None of them is differentiable by itself."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfrs_logq._core import formulas, tracing
from tfrs_logq._core.kernel import tiles
from tfrs_logq._core.kernel.tiling import Grid, Limits, Scores, Tensors

# Within this distance of the shift, exponentials and their sums stay well inside float32.
_SAFE_REACH = 45.0


class Sums(NamedTuple):
    """Each row's `log S = shift + log_sum`, kept in two parts so that large scores lose nothing."""

    shift: tf.Tensor
    log_sum: tf.Tensor
    hardest: tf.Tensor | None


class Gradients(NamedTuple):
    queries: tf.Tensor
    columns: tf.Tensor
    bias: tf.Tensor


@tracing.traced_once
def sums(scores: Scores, private: tf.Tensor, *, num_hardest: int | None, limits: Limits) -> Sums:
    """`private` is each row's log-sum over negatives that are no column of `scores`."""
    grid = Grid(scores, limits)
    rows = _prepare(grid, num_hardest)
    return _untiled(grid, rows, _log_sum(grid, rows, private, first=0))


@tracing.traced_once
def sums_and_gradients(
    scores: Scores,
    private: tf.Tensor,
    offset: tf.Tensor,
    weight: tf.Tensor,
    *,
    link: formulas.Link,
    num_hardest: int | None,
    limits: Limits,
) -> tuple[Sums, Gradients]:
    grid = Grid(scores, limits)
    rows = _prepare(grid, num_hardest)
    # The first chunk, usually the only one, is summed as its gradients are formed.
    log_sum = _log_sum(grid, rows, private, first=1)
    log_sum, result = _gradients(grid, rows, log_sum, offset, weight, link, complete_from=1)
    return _untiled(grid, rows, log_sum), result


@tracing.traced_once
def gradients(
    scores: Scores,
    known: Sums,
    offset: tf.Tensor,
    weight: tf.Tensor,
    *,
    link: formulas.Link,
    limits: Limits,
) -> Gradients:
    grid = Grid(scores, limits)
    rows = {name: grid.tiled(value) for name, value in known._asdict().items() if value is not None}
    log_sum = rows.pop("log_sum")
    return _gradients(grid, rows, log_sum, offset, weight, link, complete_from=0)[1]


@tracing.traced_once
def moments(
    scores: Scores, *, num_hardest: int | None, limits: Limits
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Per row: `log S`, the mean score under the softmax weights, and `log sum(1 / q)`."""
    grid = Grid(scores, limits)
    rows = _prepare(grid, num_hardest)
    top_bias = _bias_range(scores.bias)[1]

    def add(chunk: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        return total + grid.sweep(tiles.MOMENTS, chunk, rows, top_bias=top_bias)[0]["moments"]

    totals = grid.fold(add, tf.stack([tf.zeros_like(rows["shift"])] * 3, -1))
    total, weighted, base = tf.unstack(grid.untiled(totals), 3, axis=1)
    shift = grid.untiled(rows["shift"])
    mean = shift + tf.math.divide_no_nan(weighted, total)
    return shift + tf.math.log(total), mean, top_bias + tf.math.log(base)


def _prepare(grid: Grid, num_hardest: int | None) -> Tensors:
    """The tiled `shift` that keeps each row's exponentials in range, and its `hardest` columns."""
    scores = grid.scores
    zeros = grid.tiled(tf.zeros([grid.num_rows], scores.bias.dtype))

    def finite(maximum: tf.Tensor) -> tf.Tensor:
        return tf.where(maximum == -math.inf, zeros, maximum)

    if num_hardest is not None:
        values, indices = _largest(grid, num_hardest, zeros)
        return {"shift": finite(values[..., 0]), "hardest": indices}

    def row_maximum() -> tf.Tensor:
        def widen(chunk: tf.Tensor, maximum: tf.Tensor) -> tf.Tensor:
            return tf.maximum(maximum, grid.sweep(tiles.MAXIMUM, chunk, {})[0]["maximum"])

        return finite(grid.fold(widen, zeros - math.inf))

    # Norms bound the scores. If the bound is small, no pass is needed to find the maximum.
    low, high = _bias_range(scores.bias)
    reach = _largest_norm(scores.queries) * _largest_norm(scores.columns) + (high - low) / 2
    return {"shift": tf.cond(reach < _SAFE_REACH, lambda: zeros + (high + low) / 2, row_maximum)}


def _largest(grid: Grid, k: int, zeros: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    def merge(chunk: tf.Tensor, best: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        found = grid.sweep(tiles.largest(k), chunk, {})[0]
        values = tf.concat([best[0], found["values"]], -1)
        values, order = tf.math.top_k(values, tf.shape(best[0])[-1])
        indices = tf.concat([best[1], found["indices"]], -1)
        return values, tf.gather(indices, order, batch_dims=2)

    width = tf.minimum(k, grid.num_chunks * grid.width)
    none_yet = tf.tile(zeros[..., None] - math.inf, [1, 1, width])
    return grid.fold(merge, (none_yet, tf.fill(tf.shape(none_yet), -1)))


def _largest_norm(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.maximum(tf.reduce_max(tf.reduce_sum(tf.square(vectors), -1)), 0))


def _bias_range(bias: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of the columns that count; (0, 0) if none does."""
    high = tf.reduce_max(bias)
    high = tf.where(high == -math.inf, tf.zeros_like(high), high)
    return tf.minimum(tf.reduce_min(tf.where(bias == -math.inf, high, bias)), high), high


def _log_sum(grid: Grid, rows: Tensors, private: tf.Tensor, first: int) -> tf.Tensor:
    def add(chunk: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
        return total + grid.sweep(tiles.SUM, chunk, rows)[0]["sum"]

    total = grid.fold(add, tf.zeros_like(rows["shift"]), first)
    return formulas.log_add_exp(tf.math.log(total), grid.tiled(private) - rows["shift"])


def _gradients(
    grid: Grid,
    rows: Tensors,
    log_sum: tf.Tensor,
    offset: tf.Tensor,
    weight: tf.Tensor,
    link: formulas.Link,
    complete_from: int,
) -> tuple[tf.Tensor, Gradients]:
    rows = {**rows, "offset": grid.tiled(offset) + rows["shift"], "weight": grid.tiled(weight)}
    dtype = weight.dtype

    def step(chunk: tf.Tensor, state: Any) -> Any:
        log_sum, queries, columns, bias = state
        per_row, per_column = grid.sweep(
            tiles.gradients(link),
            chunk,
            {**rows, "log_sum": log_sum},
            complete=chunk >= complete_from,
        )
        return (
            per_row["log_sum"],
            queries + per_row["queries"],
            columns.write(chunk, per_column["columns"]),
            bias.write(chunk, per_column["bias"]),
        )

    start = (
        log_sum,
        tf.zeros_like(grid.tiled(grid.scores.queries)),
        tf.TensorArray(dtype, grid.num_chunks, infer_shape=False),
        tf.TensorArray(dtype, grid.num_chunks, infer_shape=False),
    )
    log_sum, queries, columns, bias = grid.fold(step, start)
    padded = grid.num_chunks * grid.width
    columns = tf.reshape(columns.stack(), [padded, tf.shape(grid.scores.columns)[1]])
    bias = tf.reshape(bias.stack(), [padded])
    kept = grid.num_columns
    return log_sum, Gradients(grid.untiled(queries), columns[:kept], bias[:kept])


def _untiled(grid: Grid, rows: Tensors, log_sum: tf.Tensor) -> Sums:
    hardest = grid.untiled(rows["hardest"]) if "hardest" in rows else None
    return Sums(grid.untiled(rows["shift"]), grid.untiled(log_sum), hardest)
