"""One batch under one formula: selection, scoring, the kernel, the formula and the reduction."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import forecast, ids, logspace, reduction, scoring, selection, tracing
from tfrs_logq._core import pool as pools
from tfrs_logq._core.batch import Batch, Options
from tfrs_logq._core.checks import size
from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.kernel import differentiable, solving, tile
from tfrs_logq._core.kernel.records import Forecast, Problem, Want
from tfrs_logq._keras import internals


class Losses(NamedTuple):
    value: tf.Tensor  # weighted and reduced
    rows: tf.Tensor  # [B], unweighted and without gradients


class Step:
    @tracing.plain_python
    def __init__(self, formula: Formula, batch: Batch, pool: pools.Pool, options: Options) -> None:
        self._formula, self._batch, self._pool, self._options = formula, batch, pool, options
        self._merges = options.merge_duplicates is not False
        self._groups = None
        if formula.positive_temperature is not None and batch.query_keys is not None:
            self._groups = ids.codes(pool.of_all_rows(batch.query_keys))
        self._has_positive = selection.has_positive(batch, pool)
        self._problem = self._shared_negatives()

    @tracing.plain_python
    def losses(self, kind: str) -> Losses:
        """`kind` is a Keras reduction."""
        batch, pool = self._batch, self._pool
        weights = reduction.scaled_weights(batch.weights, kind, batch.is_real)
        count = selection.num_drawn(batch, pool, self._options, self._groups)
        positive = self._positives()
        rows = Rows(
            positive=positive,
            log_sum=positive,  # until the kernel has found it
            log_q=pool.at_own(pool.candidates.log_q),
            log_count=tf.broadcast_to(logspace.log_count(count, weights.dtype), tf.shape(weights)),
        )
        if batch.is_real is not None:
            rows = rows._replace(log_q=logspace.or_zero(batch.is_real, rows.log_q))
        own = self._own_log_sum()
        expected = self._forecast(rows, weights, own) if reduction.is_summed(kind) else None
        log_sum = self._per_row(differentiable.log_sum(self._problem, expected, self._merges))
        if own is not None:
            log_sum = logspace.log_add_exp(log_sum, own)
        losses = self._formula.losses(rows._replace(log_sum=log_sum), self._has_positive)
        losses *= self._one_or_nan()
        return Losses(reduction.reduced(losses, weights, kind), tf.stop_gradient(losses))

    @tracing.plain_python
    def radii(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's KL(worst-case weights || base weights), and whether the row has a loss."""
        problem, negatives = tracing.constant((self._problem, self._batch.negatives))
        sums = solving.solve(problem, None, Want.MOMENTS, self._merges).sums
        if negatives is not None:
            bias = selection.own_negative_bias(self._batch, self._options)
            own, _ = tile.own(problem.queries, negatives.embeddings, bias, None, Want.MOMENTS)
            sums = sums.joined(own)
        sums = tracing.map_tensors(self._per_row, sums)
        counts = tf.not_equal(sums.log_sum, -math.inf)
        if self._has_positive is not None:
            counts &= self._has_positive
        radii = logspace.or_zero(counts, sums.mean_score - sums.log_sum + sums.log_base)
        return tf.stop_gradient(radii), counts

    def _per_row(self, per_query: tf.Tensor) -> tf.Tensor:
        owners = self._batch.query_of_row
        return per_query if owners is None else scoring.dense_gather(per_query, owners)

    def _shared_negatives(self) -> Problem:
        batch, pool, options = self._batch, self._pool, self._options
        rules, first = selection.select(batch, pool, options, self._groups), 0
        if not options.in_batch_negatives:
            # No row keeps these columns, so they need no products.
            first = pool.num_positives
            rules = rules.window(first, size(rules.columns.bias) - first)
        limit = options.num_hardest and tf.minimum(
            min(options.num_hardest, 2**30), size(rules.columns.bias)
        )
        return Problem(
            scoring.tempered(batch.queries, self._formula.negative_temperature),
            pool.candidates.embeddings(first),
            rules,
            None if limit is None else tf.zeros([limit], tf.bool),
        )

    def _own_log_sum(self) -> tf.Tensor | None:
        if self._batch.negatives is None:
            return None
        products = scoring.own_products(self._problem.queries, self._batch.negatives.embeddings)
        bias = selection.own_negative_bias(self._batch, self._options)
        return logspace.log_sum_exp(scoring.best_head(products) + bias)

    def _positives(self) -> tf.Tensor:
        batch, candidates, num_rows = self._batch, self._batch.candidates, size(self._batch.weights)
        if batch.query_of_row is None:
            scores = scoring.paired(batch.queries, candidates.embeddings(0, num_rows))
        else:
            assert candidates.table_rows is not None
            items = candidates.table_rows[:num_rows]
            scores = scoring.picked(batch.queries, candidates.table, batch.query_of_row, items)
        return scores if self._groups is None else self._pooled(scores, self._groups)

    def _pooled(self, scores: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        """For each row, the soft mean of its query's positives."""

        def group_sum(values: tf.Tensor) -> tf.Tensor:
            totals = tf.math.unsorted_segment_sum(values, groups, tf.size(groups))
            return scoring.dense_gather(totals, groups)

        def group_max(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.unsorted_segment_max(values, groups, tf.size(groups)), groups)

        pool, temperature = self._pool, self._formula.positive_temperature
        assert temperature is not None
        kept = tf.ones_like(scores) if self._has_positive is None else self._has_positive
        kept = pool.of_all_rows(tf.cast(kept, tf.int32)) > 0
        pooled = logspace.soft_mean(
            pool.of_all_rows(scores), kept, temperature, group_max, group_sum
        )
        return scoring.dense_gather(pooled, pool.own_columns)

    def _forecast(self, rows: Rows, weights: tf.Tensor, own: tf.Tensor | None) -> Forecast | None:
        if not internals.is_taped(self._problem.queries, self._problem.columns):
            return None
        if self._has_positive is not None:
            weights = logspace.or_zero(self._has_positive, weights)
        owners = self._batch.query_of_row
        if owners is not None:
            return forecast.of_queries(self._formula, weights, owners, size(self._batch.queries))
        expected = forecast.of(self._formula, rows, weights)
        return expected if own is None else expected._replace(aim=expected.aim.beside(own))

    def _one_or_nan(self) -> tf.Tensor:
        """NaN for a row with a broken embedding, even a dropped one: its gradients are NaN too."""
        batch = self._batch
        queries, table, negatives = batch.queries, self._pool.candidates.table, batch.negatives
        checksum = self._per_row(tf.reduce_sum(queries, 1 if queries.shape.rank == 2 else [1, 2]))
        checksum += tf.reduce_sum(table)
        if negatives is not None:
            checksum += tf.reduce_sum(negatives.embeddings, [1, 2])
        one, nan = tf.constant(1, checksum.dtype), tf.constant(math.nan, checksum.dtype)
        return tf.where(tf.math.is_finite(checksum), one, nan)
