"""Arithmetic on scores that fit in memory at once: one block, or all of a small batch."""

from typing import NamedTuple

from tfrs_logq._core import logspace, scoring
from tfrs_logq._core.kernel.records import Derivative, Plan, Problem, Solution, Sums
from tfrs_logq._core.selection import Logits, biased
from tfrs_logq._frameworks import Array, map_arrays, xp


class Partial(NamedTuple):
    """Each row's sums over one block, in units of `exp(shift)`."""

    shift: Array
    total: Array
    score_total: Array | None = None
    log_base: Array | None = None


def exponentials(products: Array, to_logits: Logits, plan: Plan) -> tuple[Partial, Array]:
    """The sums, and the softmax's weights before normalising, which may overwrite `products`."""
    scores, to_best_head = scoring.with_best_head(products, plan.heads)
    logits = to_logits(xp.copy(scores) if plan.with_moments or plan.shifts_scores else scores)
    shift = logspace.shift(logits)
    offset = xp.expand_dims(xp.where(shift > logspace.lowest(shift), shift, 0), 1)
    if plan.shifts_scores:
        logits = to_logits(scores - offset, logits)
    else:
        logits -= offset
    weights = xp.exp_in_place(logits)
    partial = Partial(shift, xp.sum(weights, 1))
    if plan.with_moments:
        zeros = xp.full([xp.size(scores), xp.size(scores, 1)], 0, xp.dtype(scores))
        log_base = logspace.log_sum_exp(to_logits(zeros))
        partial = partial._replace(score_total=xp.sum(weights * scores, 1), log_base=log_base)
    return partial, to_best_head(weights)


def joined(partials: Partial) -> tuple[Sums, Array]:
    """Adds up [N, B] `partials` over their N blocks, and gives each block's normalising factor."""
    shift = xp.max(partials.shift, 0)
    units = xp.exp(partials.shift - shift)
    total = xp.sum(units * partials.total, 0)
    sums, factors = Sums(shift + xp.log(total)), xp.divide_or_zero(units, total)
    if partials.score_total is not None:
        mean_score = xp.sum(factors * partials.score_total, 0)
        log_base = logspace.log_sum_exp(xp.transpose(partials.log_base))
        sums = sums._replace(mean_score=mean_score, log_base=log_base)
    return sums, factors


def _single_block(partial: Partial) -> tuple[Sums, Array]:
    sums, factors = joined(map_arrays(lambda part: xp.expand_dims(part, 0), partial))
    return sums, factors[0]


def with_moments_of(sums: Sums, scores: Array, bias: Array) -> Sums:
    """Adds [B, K] further negatives to the log-sum, mean score and log base in `sums`."""
    plan = Plan(merges=False, hardest_slots=None, with_moments=True)
    more, _ = exponentials(scores, biased(bias), plan)
    shift = logspace.shift(xp.expand_dims(sums.log_sum, 1))
    total = xp.exp(sums.log_sum - shift)
    first = Partial(shift, total, total * sums.mean_score, sums.log_base)
    both = map_arrays(lambda *x: xp.concat([xp.expand_dims(p, 0) for p in x], 0), first, more)
    return joined(both)[0]


def with_ones(queries: Array) -> Array:
    """Appends a 1 to each query, so that a column's bias acts as one more of its dimensions."""
    axis = xp.rank(queries) - 1
    return xp.pad(queries, xp.size(queries, axis) + 1, 1, axis)


def transposed(queries: Array) -> Array:
    """The queries with their appended 1, as the [D + 1, B * H] matrix that `gradients` takes."""
    return xp.transpose(scoring.flat_heads(with_ones(queries)))


def for_each_head(per_row: Array, queries: Array) -> Array:
    """Repeats each of [B] values for the H heads of its query."""
    if xp.rank(queries) == 2:
        return per_row
    sizes = [xp.size(queries), xp.size(queries, 1)]
    return xp.reshape(xp.broadcast_to(xp.expand_dims(per_row, 1), sizes), [-1])


def gradients(
    weights: Array, factor: Array, derivative: Array, queries_t: Array, columns: Array
) -> tuple[Array, Array]:
    """A block's part of `by_query`, [B * H, D], and of `by_column`, [D + 1, C]."""
    # Normalising scales the small operands, which saves a pass over the block. Scaling after the
    # transpose keeps XLA from folding that into the product, which is several times slower.
    by_query = xp.matmul(weights, columns) * xp.expand_dims(factor, 1)
    return by_query, xp.matmul(queries_t * (factor * derivative), weights)


def whole(problem: Problem, derivative: Derivative | None, plan: Plan) -> Solution:
    """The kernel for a batch that is one block."""
    zeros = None if derivative is None else no_gradients(problem.columns, plan)
    sums, by_column = solve(problem, problem.selection.to_logits(), derivative, plan, zeros)
    return Solution(sums, None if derivative is None else by_rows(by_column, plan))


def no_gradients(columns: Array, plan: Plan) -> Array:
    """Zeros for `solve` to add `by_column` to: [D + 1, C], but [C, D + 1] for hard negatives."""
    sizes = [xp.size(columns), xp.size(columns, 1) + 1]
    return xp.full(sizes if plan.hardest_slots else sizes[::-1], 0, xp.dtype(columns))


def by_rows(by_column: Array, plan: Plan) -> Array:
    """Turns an array in the layout of `no_gradients` into [C, D + 1]."""
    return by_column if plan.hardest_slots else xp.transpose(by_column)


def solve(
    problem: Problem, to_logits: Logits, derivative: Derivative | None, plan: Plan, by_column: Array
) -> Solution:
    """The sums and gradients of rows whose columns are all in this block."""
    if plan.hardest_slots is not None:
        return _hardest(problem, to_logits, derivative, plan, by_column)
    queries, columns, rules = problem.queries, problem.columns, problem.selection
    products = scoring.shared_products(queries, columns)
    partial, weights = exponentials(products, to_logits, plan)
    sums, factor = _single_block(partial)
    if derivative is None:
        return Solution(sums)
    weights, factor = scoring.flat_heads(weights), for_each_head(factor, queries)
    derivatives = for_each_head(derivative.at(sums.log_sum), queries)
    by_query, by_block = gradients(weights, factor, derivatives, transposed(queries), columns)
    by_column += by_block
    sums = sums._replace(by_query=scoring.by_head(by_query, queries))
    if rules.rows.own_bias is not None:
        own = for_each_head(xp.maximum(rules.rows.own_column, 0), queries)
        own_weight = factor * xp.reshape(xp.take_per_row(weights, xp.expand_dims(own, 1)), [-1])
        sums = sums._replace(own_weight=xp.reshape_like(own_weight, queries[..., 0]))
    return Solution(sums, by_column)


def _hardest(
    problem: Problem, to_logits: Logits, derivative: Derivative | None, plan: Plan, by_column: Array
) -> Solution:
    """One product finds each row's hardest columns. The rest reads only those."""
    queries, columns = problem.queries, problem.columns
    logits = to_logits(scoring.best_head(scoring.shared_products(queries, columns)))
    slots = xp.minimum(plan.hardest_slots, xp.size(columns))
    best, chosen = xp.top_k(logits, slots)
    is_kept = logspace.is_kept(best) & (xp.arange(slots) < problem.num_hardest)
    bias = logspace.only(is_kept, xp.take(problem.bias, chosen))
    embeddings = xp.take(columns, chosen)
    products = scoring.own_products(queries, embeddings)
    partial, weights = exponentials(products, biased(bias), plan)
    sums, factor = _single_block(partial)
    if derivative is None:
        return Solution(sums)
    weights = weights * logspace.per_row(factor, weights)
    scaled = with_ones(queries) * logspace.per_row(derivative.at(sums.log_sum), queries)
    if xp.rank(queries) == 3:
        by_query = xp.einsum("bhk,bkd->bhd", weights, embeddings)
        by_chosen = xp.einsum("bhk,bhd->bkd", weights, scaled)
    else:
        by_query = xp.einsum("bk,bkd->bd", weights, embeddings)
        by_chosen = xp.expand_dims(weights, 2) * xp.expand_dims(scaled, 1)
    return Solution(sums._replace(by_query=by_query), xp.add_at(by_column, chosen, by_chosen))
