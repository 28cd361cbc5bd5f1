"""One batch under one formula: selection, scoring, the kernel, the formula and the reduction."""

import math
from typing import NamedTuple

from tfrs_logq._core import logspace, pooling, scoring, selection
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.kernel import blocks, gradients
from tfrs_logq._core.kernel.records import Derivative, Kernel, Plan, Problem
from tfrs_logq._core.reduction import Reduction
from tfrs_logq._frameworks import Array, map_arrays, xp


class Losses(NamedTuple):
    value: Array  # weighted and reduced
    rows: Array  # [B], unweighted and without gradients


class BatchLoss:
    def __init__(
        self, formula: Formula, batch: Batch, pool: Pool, options: Options, kernel: Kernel
    ) -> None:
        self._formula, self._batch, self._pool, self._options = formula, batch, pool, options
        self._kernel, self._groups = kernel, None
        if formula.positive_temperature is not None and batch.query_keys is not None:
            self._groups = xp.codes(pool.of_all_rows(batch.query_keys))
        self._has_positive = selection.has_positive(batch, pool)
        self._problem = self._shared_negatives()
        self._plan = Plan.of(self._problem, options)

    def losses(self, reduce: Reduction) -> Losses:
        batch = self._batch
        positive, num_rows = self._positives(), xp.size(batch.weights)
        count = selection.num_drawn(batch, self._pool, self._options, self._groups)
        log_q = xp.first(batch.candidates.log_q, num_rows)
        rows = Rows(
            positive=positive,
            log_sum=positive,  # until the kernel has found it
            log_q=log_q if batch.is_real is None else xp.where(batch.is_real, log_q, 0),
            log_count=xp.broadcast_to(logspace.log_count(count, xp.dtype(positive)), [num_rows]),
        )
        own = None  # the log-sum of each query's own negatives
        if batch.negatives is not None:
            scores, bias = self._own_negatives()
            own = logspace.log_sum_exp(scores + bias)
        derivative = self._derivative(rows, reduce.weights, own) if reduce.is_summed else None
        log_sum = gradients.log_sum(self._kernel, self._problem, derivative, self._plan)
        log_sum = self._per_row(log_sum if own is None else logspace.log_add_exp(log_sum, own))
        losses = self._formula.losses(rows._replace(log_sum=log_sum), self._has_positive)
        losses = losses + self._zero_or_nan()
        return Losses(reduce(losses), xp.stop_gradient(losses))

    def radii(self) -> tuple[Array, Array]:
        """Each row's KL(worst-case weights || base weights), and whether the row has a loss."""
        problem = map_arrays(xp.stop_gradient, self._problem)
        sums = self._kernel(problem, None, self._plan._replace(with_moments=True)).sums
        if self._batch.negatives is not None:
            scores, bias = map(xp.stop_gradient, self._own_negatives())
            sums = blocks.with_moments_of(sums, scores, bias)
        sums = map_arrays(self._per_row, sums)
        has_loss = logspace.is_kept(sums.log_sum)
        if self._has_positive is not None:
            has_loss = has_loss & self._has_positive
        return xp.where(has_loss, sums.mean_score - sums.log_sum + sums.log_base, 0), has_loss

    def _per_row(self, per_query: Array) -> Array:
        owners = self._batch.query_of_row
        return per_query if owners is None else xp.lookup(per_query, owners)

    def _shared_negatives(self) -> Problem:
        batch, pool, options = self._batch, self._pool, self._options
        rules = selection.select(batch, pool, options, self._groups)
        kept = None
        if not options.in_batch_negatives:
            # No row keeps the positives' columns, and there may be very many of them.
            kept = pool.num_positives + xp.arange(xp.size(rules.columns.bias) - pool.num_positives)
            attributes = map_arrays(lambda x: xp.take(x, kept), rules.columns._replace(bias=None))
            mask = map_arrays(lambda x: xp.take(x, kept, 1), rules.rows.mask)
            rules = rules._replace(
                rows=rules.rows._replace(mask=mask),
                columns=attributes._replace(bias=xp.lookup(rules.columns.bias, kept)),
            )
        hardest = options.num_hardest
        return Problem(
            scoring.tempered(batch.queries, self._formula.negative_temperature),
            pool.candidates.embeddings(kept),
            rules,
            is_wanted=self._has_positive if batch.query_of_row is None else None,
            num_hardest=None if hardest is None else xp.full([], hardest, "int32"),
        )

    def _own_negatives(self) -> tuple[Array, Array]:
        """The scores and the bias of each query's own negatives."""
        assert self._batch.negatives is not None
        products = scoring.own_products(self._problem.queries, self._batch.negatives.embeddings)
        return scoring.best_head(products), selection.own_negative_bias(self._batch, self._options)

    def _positives(self) -> Array:
        """`Rows.positive`."""
        batch, candidates, groups = self._batch, self._batch.candidates, self._groups
        num_rows, temperature = xp.size(batch.weights), self._formula.positive_temperature
        if batch.query_of_row is not None:
            items = xp.first(candidates.table_rows, num_rows)
            scores = scoring.picked(batch.queries, candidates.table, batch.query_of_row, items)
            if temperature is None:
                return scores
            return pooling.of_shared_queries(
                scores, batch.query_of_row, xp.size(batch.queries), self._has_positive, temperature
            )
        if temperature is None or groups is None:
            return scoring.paired(batch.queries, candidates.positives(num_rows))
        pool, column_groups = self._pool, groups
        if self._has_positive is not None:
            column_groups = xp.where(pool.of_all_rows(self._has_positive), groups, pooling.NO_GROUP)
        positives = pool.candidates.positives(pool.num_positives)
        return pooling.of_groups(
            batch.queries, pool.at_own(groups), positives, column_groups, temperature
        )

    def _derivative(self, rows: Rows, weights: Array, own: Array | None) -> Derivative | None:
        """That of the summed loss, if it is known before the log-sum is."""
        formula, owners = self._formula, self._batch.query_of_row
        if self._has_positive is not None:
            weights = xp.where(self._has_positive, weights, 0)
        if formula.is_linear:
            # Rows that share a query's log-sum can add theirs up ahead only if they are constant.
            size = xp.size(self._batch.queries)
            ahead = Derivative(weights if owners is None else xp.segment_sum(weights, owners, size))
        elif formula.midpoint is not None and owners is None:
            ahead = Derivative(weights, formula.midpoint(rows))
        else:
            return None
        return ahead if own is None else ahead.beside(own)

    def _zero_or_nan(self) -> Array:
        """0, or NaN if an embedding is not finite. Even a dropped one makes the gradients NaN."""
        batch = self._batch
        queries, table = map(xp.stop_gradient, (batch.queries, self._pool.candidates.table))
        total = xp.sum(queries, 1 if xp.rank(queries) == 2 else (1, 2)) + xp.sum(table)
        if batch.negatives is not None:
            total = total + xp.sum(xp.stop_gradient(batch.negatives.embeddings), (1, 2))
        is_valid = xp.isfinite(self._per_row(total))
        return xp.where(is_valid, xp.full([], 0, xp.dtype(total)), math.nan)
