"""The soft mean of a query's positives, as each row of that query scores them.

Sorted by query, the scores that count lie in a band along the diagonal. So each tile of rows meets
only the blocks of positives that its band covers, and the work goes as B x the largest query.
"""

from typing import NamedTuple

from tfrs_logq._core import logspace, scoring
from tfrs_logq._core.kernel.tiling import ceil_divide
from tfrs_logq._frameworks import Array, Size, xp

# One block covers a tile's band as long as no query has more than 17 rows.
_HEIGHT, _WIDTH = 64, 96
NO_GROUP = -1


class _Band(NamedTuple):
    """T tiles of sorted rows, and P sorted positives followed by a spare one."""

    queries: Array  # [T * height, D] or [T * height, H, D]
    positives: Array  # [P + 1, D]
    row_groups: Array  # [T, height]
    column_groups: Array  # [P + 1]
    starts: Array  # [T]: each tile's first column
    num_blocks: Array


class _Sums(NamedTuple):
    """For each row, the arguments of `logspace.soft_mean_from`."""

    best: Array
    excess: Array
    count: Array


def of_shared_queries(
    scores: Array, owners: Array, count: Size, is_kept: Array | None, temperature: float
) -> Array:
    """[B], for rows that share one of `count` vectors. Each row's own score then serves all."""
    return logspace.soft_mean(
        scores,
        xp.full([xp.size(owners)], True, "bool") if is_kept is None else is_kept,
        temperature,
        group_max=lambda values: xp.take(xp.segment_max(values, owners, count), owners),
        group_sum=lambda values: xp.lookup(xp.segment_sum(values, owners, count), owners),
    )


def of_groups(
    queries: Array, row_groups: Array, positives: Array, column_groups: Array, temperature: float
) -> Array:
    """[B]: over the `positives` of the row's group, and 0 if it has none.

    A group is a code below the number of `positives`. A positive that is left out has `NO_GROUP`.
    """
    num_rows, num_columns = xp.size(queries), xp.size(positives)
    # Both go by descending group, which puts `NO_GROUP` last.
    _, row_order = xp.top_k(row_groups, xp.size(row_groups))
    column_groups, column_order = xp.top_k(column_groups, xp.size(column_groups))
    # The last row fills up the last tile.
    slots = xp.arange(ceil_divide(xp.size_bound(row_groups), _HEIGHT) * _HEIGHT)
    sources = xp.take(row_order, xp.minimum(slots, num_rows - 1))
    tiled_groups = xp.reshape(xp.take(row_groups, sources), [-1, _HEIGHT])
    ones = xp.full([num_columns], 1, "int32")
    sizes = xp.segment_sum(ones, column_groups, num_columns)
    group_starts = xp.sum(sizes) - xp.cumsum(sizes)
    starts = xp.take(group_starts, tiled_groups[:, 0])
    ends = xp.take(group_starts + sizes, tiled_groups[:, -1])
    column_groups = xp.pad(column_groups, num_columns + 1, NO_GROUP)
    num_blocks = ceil_divide(xp.max(ends - starts), _WIDTH)
    queries = xp.lookup(scoring.tempered(queries, temperature), sources)
    positives = xp.pad(xp.lookup(positives, column_order), num_columns + 1)
    band = _Band(None, None, tiled_groups, column_groups, starts, num_blocks)
    means = xp.custom_gradient(_forward, _gradients, (queries, positives), band)
    slot_of_row = xp.segment_sum(xp.arange(num_rows), row_order, num_rows)
    return temperature * xp.lookup(means, slot_of_row)


def _forward(inputs: tuple[Array, Array], band: _Band, _: bool) -> tuple[Array, object]:
    band = band._replace(queries=inputs[0], positives=inputs[1])
    sums = _sums(band)
    return logspace.soft_mean_from(*sums, 1), (band, sums)


def _by_tile(per_row: Array) -> Array:
    """[T * height, K] or [T * height, H, K] as [T, height * H, K]."""
    height = _HEIGHT * scoring.num_heads(per_row)
    return xp.reshape(per_row, [xp.size(per_row) // _HEIGHT, height, xp.size(per_row, -1)])


def _block(band: _Band, turn: Array) -> tuple[Array, Array, Array, Array]:
    """Each tile's columns in this turn, their embeddings, the products, and which of them count."""
    columns = xp.expand_dims(band.starts, 1) + turn * _WIDTH + xp.arange(_WIDTH)
    columns = xp.minimum(columns, xp.size(band.positives) - 1)
    embeddings = xp.take(band.positives, columns)
    products = xp.einsum("trd,tcd->trc", _by_tile(band.queries), embeddings)
    products = scoring.by_head(xp.reshape(products, [-1, _WIDTH]), band.queries)
    column_groups = xp.take(band.column_groups, columns)
    is_kept = xp.equal(xp.expand_dims(band.row_groups, 2), xp.expand_dims(column_groups, 1))
    return columns, embeddings, products, xp.reshape(is_kept, [-1, _WIDTH])


@xp.traced_once
def _sums(band: _Band) -> _Sums:
    dtype, sizes = xp.dtype(band.queries), [xp.size(band.queries)]

    def add(turn: Array, sums: _Sums) -> _Sums:
        _, _, products, is_kept = _block(band, turn)
        scores = scoring.best_head(products)
        best = xp.maximum(sums.best, xp.max(logspace.only(is_kept, scores), 1))
        # The earlier blocks' excess is over their own best score.
        earlier = sums.excess + (sums.excess + sums.count) * xp.expm1(sums.best - best)
        excess = xp.sum(logspace.excess(scores, is_kept, xp.expand_dims(best, 1), 1), 1)
        return _Sums(best, earlier + excess, sums.count + xp.sum(xp.cast(is_kept, dtype), 1))

    zeros = xp.full(sizes, 0, dtype)
    start = _Sums(xp.full(sizes, logspace.lowest(zeros), dtype), zeros, zeros)
    return xp.loop(add, start, band.num_blocks)


@xp.traced_once
def _gradients(saved: tuple[_Band, _Sums], upstream: Array) -> tuple[Array, Array]:
    band, sums = saved
    factor = xp.expand_dims(xp.divide_or_zero(upstream, sums.excess + sums.count), 1)

    def add(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        columns, embeddings, products, is_kept = _block(band, turn)
        scores, to_best_head = scoring.with_best_head(products, None)
        weights = xp.exp(logspace.only(is_kept, scores - xp.expand_dims(sums.best, 1)))
        weights = _by_tile(to_best_head(factor * weights))
        by_query = xp.einsum("trc,tcd->trd", weights, embeddings)
        by_column = xp.einsum("trc,trd->tcd", weights, _by_tile(band.queries))
        query_total, positive_total = state
        query_total = query_total + xp.reshape_like(by_query, query_total)
        return query_total, xp.add_at(positive_total, columns, by_column)

    return xp.loop(add, (0 * band.queries, 0 * band.positives), band.num_blocks)
