"""The kernel's loop over tiles and blocks."""

import math

from tfrs_logq._core import logspace, scoring, selection
from tfrs_logq._core.kernel import blocks
from tfrs_logq._core.kernel.blocks import Partial
from tfrs_logq._core.kernel.records import Plan, Problem, Solution, Sums
from tfrs_logq._core.kernel.tiling import TileRows, Tiles, ceil_divide
from tfrs_logq._core.selection import Selection
from tfrs_logq._frameworks import Array, Size, map_arrays, xp
from tfrs_logq._frameworks.records import Record


def sweep(tiles: Tiles, first: Size = 0, stride: Size = 1, *, plan: Plan) -> Solution:
    """Runs every `stride`-th tile from `first` on. The other tiles' sums are zeros.

    The sums are [tiles, height, ...], and `by_column` is [blocks * width, D + 1].
    """
    queries, embeddings = tiles.rows.queries, tiles.columns.embeddings
    num_blocks, width, depth = (xp.size(embeddings, axis) for axis in range(3))
    dtype = xp.dtype(queries)
    by_column = held = None  # `held` keeps a tile's weights between the two passes of `_tile`.
    if tiles.rows.derivative is not None and not plan.in_blocks:
        by_column = blocks.no_gradients(xp.take(embeddings, 0), plan)
    elif tiles.rows.derivative is not None:
        height = xp.size(queries, 1) * (xp.size(queries, 2) if xp.rank(queries) == 4 else 1)
        by_column = xp.full([num_blocks, depth + 1, width], 0, dtype)
        held = xp.full([num_blocks, height, width], 0, dtype)

    def step(turn: Array, state: tuple[Sums, Array, Array]) -> tuple[Sums, Array, Array]:
        sums, by_column, held = state
        index = first + turn * stride
        rows = _at(tiles.rows, index)
        if not plan.in_blocks:
            found, by_column = _whole_tile(rows, tiles, plan, by_column)
        else:
            found, by_column, held = _tile(rows, tiles, plan, by_column, held)
        return _put(sums, index, found), by_column, held

    turns = ceil_divide(tiles.num_tiles - first, stride)
    sums, by_column, _ = xp.loop(step, (_zero_sums(tiles.rows, plan), by_column, held), turns)
    if by_column is not None and plan.in_blocks:
        by_column = xp.reshape(xp.transpose(by_column, [0, 2, 1]), [num_blocks * width, depth + 1])
    elif by_column is not None:
        by_column = blocks.by_rows(by_column, plan)
    return Solution(sums, by_column)


def _at(record: Record, index: Array) -> Record:
    return map_arrays(lambda x: xp.take(x, index), record)


def _put(record: Record, index: Array, values: Record) -> Record:
    return map_arrays(lambda x, value: xp.put(x, index, value), record, values)


def _zero_sums(rows: TileRows, plan: Plan) -> Sums:
    def zeros(rank: int, is_needed: bool = True) -> Array | None:
        if not is_needed:
            return None
        sizes = [xp.size(rows.queries, axis) for axis in range(rank)]
        return xp.full(sizes, 0, xp.dtype(rows.queries))

    rank, has_derivative = xp.rank(rows.queries), rows.derivative is not None
    return Sums(
        log_sum=zeros(2),
        by_query=zeros(rank, has_derivative),
        own_weight=zeros(rank - 1, has_derivative and rows.attributes.own_bias is not None),
        mean_score=zeros(2, plan.with_moments),
        log_base=zeros(2, plan.with_moments),
    )


def _rules(rows: TileRows, tiles: Tiles, is_listed: Array | None, block: Array) -> selection.Logits:
    mask = map_arrays(lambda x: xp.take(x, block, 1), rows.attributes.mask)
    attributes = rows.attributes._replace(mask=mask)
    return selection.to_logits(attributes, _at(tiles.columns.attributes, block), is_listed)


def _listed(rows: TileRows, tiles: Tiles) -> Array | None:
    if tiles.lists is None:
        return None
    bias = tiles.columns.attributes.bias
    return selection.listed(rows.attributes, tiles.lists, xp.size(bias) * xp.size(bias, 1))


def _whole_tile(rows: TileRows, tiles: Tiles, plan: Plan, by_column: Array) -> Solution:
    embeddings, attributes = _at(tiles.columns, 0)
    rules = Selection(rows.attributes, attributes)
    problem = Problem(rows.queries, embeddings, rules, num_hardest=tiles.num_hardest)
    to_logits = _rules(rows, tiles, _listed(rows, tiles), 0)
    return blocks.solve(problem, to_logits, rows.derivative, plan, by_column)


def _tile(
    rows: TileRows, tiles: Tiles, plan: Plan, by_column: Array, held: Array
) -> tuple[Sums, Array, Array]:
    """One pass over the blocks finds the sums and holds the weights. A second forms gradients."""
    queries, embeddings, is_listed = rows.queries, tiles.columns.embeddings, _listed(rows, tiles)

    def score(block: Array, state: tuple[Partial, Array]) -> tuple[Partial, Array]:
        products = scoring.shared_products(queries, xp.take(embeddings, block))
        to_logits = _rules(rows, tiles, is_listed, block)
        partial, weights = blocks.exponentials(products, to_logits, plan)
        return _put(state, block, (partial, scoring.flat_heads(weights)))

    partials, held = xp.loop(score, (_empty_partials(rows, tiles, plan), held), tiles.num_blocks)
    sums, factors = blocks.joined(partials)
    if rows.derivative is None:
        return sums, by_column, held
    derivative = blocks.for_each_head(rows.derivative.at(sums.log_sum), queries)
    queries_t = blocks.transposed(queries)

    def differentiate(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        query_total, column_totals = state
        weights, factor, columns, so_far = _at((held, factors, embeddings, column_totals), block)
        factor = blocks.for_each_head(factor, queries)
        by_query, by_block = blocks.gradients(weights, factor, derivative, queries_t, columns)
        so_far += by_block
        return query_total + by_query, xp.put(column_totals, block, so_far)

    zeros = xp.full([xp.size(held, 1), xp.size(embeddings, 2)], 0, xp.dtype(queries))
    by_query, by_column = xp.loop(differentiate, (zeros, by_column), tiles.num_blocks)
    sums = sums._replace(by_query=scoring.by_head(by_query, queries))
    if rows.attributes.own_bias is not None:
        sums = sums._replace(own_weight=_own_weights(rows, held, factors))
    return sums, by_column, held


def _empty_partials(rows: TileRows, tiles: Tiles, plan: Plan) -> Partial:
    """The initial sums of each block. A block that is skipped keeps them, and so adds nothing."""
    sizes = [xp.size(tiles.columns.embeddings), xp.size(rows.queries)]
    empty = Partial(shift=logspace.lowest(rows.queries), total=0.0)
    if plan.with_moments:
        empty = empty._replace(score_total=0.0, log_base=-math.inf)
    dtype = xp.dtype(rows.queries)
    return Partial(*(None if value is None else xp.full(sizes, value, dtype) for value in empty))


def _own_weights(rows: TileRows, held: Array, factors: Array) -> Array:
    """`Sums.own_weight`, from the [blocks, height, width] weights and each block's factors."""
    queries, height, width = rows.queries, xp.size(held, 1), xp.size(held, 2)
    own = xp.maximum(rows.attributes.own_column, 0)
    block = own // width
    factor = xp.take(xp.reshape(factors, [-1]), block * xp.size(own) + xp.arange(xp.size(own)))
    cells = blocks.for_each_head(block * height * width + own % width, queries)
    weights = xp.take(xp.reshape(held, [-1]), cells + xp.arange(height) * width)
    weights = weights * blocks.for_each_head(factor, queries)
    return xp.reshape_like(weights, queries[..., 0])
