"""Hands a checked batch to the core, with the framework's kernel and replicas."""

import math
from typing import Any

from tfrs_logq._checks import is_floating
from tfrs_logq._core import kernel, reduction
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.formula import Formula
from tfrs_logq._core.kernel.records import Solution
from tfrs_logq._core.step import BatchLoss, Losses
from tfrs_logq._frameworks import Array, context, launch, map_arrays, replicas, xp


def _launched(*arguments: Any) -> Solution:
    return launch.kernel(kernel, *arguments)


def losses(formula: Formula, batch: Batch, pool: Pool, options: Options, kind: str) -> Losses:
    """`kind` is a Keras reduction."""
    if context.lacks_sizes(batch.weights):
        rows = batch.weights * math.nan
        return Losses(rows if kind == "none" else xp.sum(rows), rows)
    reduce = reduction.of(kind, batch.weights, batch.is_real, replicas.divisor)
    with xp.no_autocast(batch.weights):
        return BatchLoss(formula, batch, pool, options, _launched).losses(reduce)


def radii(formula: Formula, batch: Batch, pool: Pool, options: Options) -> tuple[Array, Array]:
    with xp.no_autocast(batch.weights):
        return BatchLoss(formula, batch, pool, options, _launched).radii()


def pool_of(batch: Batch, cross_replica: bool) -> Pool:
    """The candidates that the batch is scored against: its own, or those of all replicas."""
    if not cross_replica or replicas.count_in_reach() == 1:
        return Pool.of(batch)
    num_rows = xp.size(batch.weights)
    local = batch.candidates._replace(table=batch.candidates.embeddings(), table_rows=None)
    rows_by_replica = replicas.gather(xp.full([1], 0, "int32") + num_rows)
    is_extra = replicas.gather(xp.arange(xp.size(local.log_q)) >= num_rows)
    num_positives, num_columns = xp.sum(rows_by_replica), xp.size(is_extra)
    extras_so_far = xp.cumsum(xp.cast(is_extra, "int32"))
    positions = xp.arange(num_columns)
    places = xp.where(is_extra, num_positives + extras_so_far - 1, positions - extras_so_far)
    order = xp.segment_sum(positions, places, num_columns)

    def joined(x: Array) -> Array:
        gathered = replicas.gather(x)
        return xp.lookup(gathered, order) if is_floating(x) else xp.take(gathered, order)

    own_columns = xp.sum(xp.first(rows_by_replica, replicas.index())) + xp.arange(num_rows)
    return Pool(map_arrays(joined, local), num_positives, own_columns, replicas.gather)
