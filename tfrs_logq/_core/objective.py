"""Decides what each row's positives and negatives are, and hands them to the kernel."""

import dataclasses
import math

import tensorflow as tf

from tfrs_logq._core import formulas, ids, merging, replicas, tracing
from tfrs_logq._core.batch import Batch, negative_scores
from tfrs_logq._core.kernel import differentiable, passes, tiling
from tfrs_logq._core.pool import Pool


@dataclasses.dataclass(frozen=True)
class Options:
    drop_hits: bool
    num_hardest: int | None
    in_batch_negatives: bool
    merge_duplicates: bool
    cross_replica: bool


class Objective:
    """One batch under one formula."""

    @tracing.plain_python
    def __init__(self, formula: formulas.Formula, batch: Batch, pool: Pool, options: Options):
        self._formula, self._batch, self._pool, self._options = formula, batch, pool, options
        self._dtype = batch.queries.dtype
        self._has_positive = self._positive_is_unmasked()
        self._groups: tf.Tensor | None = None
        if formula.positive_temperature is not None and batch.query_keys is not None:
            self._groups = ids.codes(self._whole_batch(batch.query_keys))
        self._terms = formula.terms(self._rows())
        # The negatives that no column stands for, as [B, K] scores and biases.
        self._private: list[tuple[tf.Tensor, tf.Tensor]] = []
        if batch.negatives is not None:
            self._add_private(*negative_scores(batch, options.drop_hits))
        self._scores = self._shared_scores()

    @tracing.plain_python
    def losses(self, weights: tf.Tensor, summed: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The weighted loss, summed or by row, and the unweighted row losses."""
        if self._private:
            private = formulas.log_sum_exp(tf.concat([s + b for s, b in self._private], 1))
        else:
            private = tf.fill(tf.shape(weights), tf.constant(-math.inf, self._dtype))
        factor = self._row_factor()
        value, losses = differentiable.weighted_losses(
            self._scores,
            private,
            self._terms,
            weights * factor,
            link=self._formula.link,
            num_hardest=self._options.num_hardest,
            summed=summed,
        )
        return value, losses * factor

    @tracing.plain_python
    def radii(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's KL(worst-case weights || base weights), and whether the row has a loss."""
        scores = tf.nest.map_structure(
            lambda t: t if t is None else tf.stop_gradient(t), self._scores
        )
        shared = passes.moments(
            scores, num_hardest=self._options.num_hardest, limits=tiling.device_limits()
        )
        parts = [tuple(part[:, None] for part in shared)]
        parts += [(score + bias, score, bias) for score, bias in self._private]
        logits, means, biases = (tf.concat(part, 1) for part in zip(*parts, strict=True))
        log_sum = formulas.log_sum_exp(logits)
        mean = tf.reduce_sum(formulas.share(logits, log_sum[:, None]) * means, 1)
        radii = mean - log_sum + formulas.log_sum_exp(biases)
        counts = (log_sum != -math.inf) & self._has_positive
        return tf.stop_gradient(tf.where(counts, radii, tf.zeros_like(radii))), counts

    def _whole_batch(self, per_row: tf.Tensor) -> tf.Tensor:
        return replicas.gather(per_row) if self._options.cross_replica else per_row

    def _positive_is_unmasked(self) -> tf.Tensor:
        mask, own = self._batch.mask, self._pool.own_columns
        if mask is None:
            return tf.ones_like(own, tf.bool)
        if mask.shape[1] == 1:
            return mask[:, 0]
        if mask.shape[0] == 1:
            return tf.gather(mask[0], own)
        return tf.gather_nd(mask, tf.stack([tf.range(tf.size(own)), own], 1))

    def _row_factor(self) -> tf.Tensor:
        """1 for a row that counts, 0 for one whose positive is masked, NaN for a broken one.

        A NaN in a dropped column never reaches a sum, but it does reach the gradients.
        """
        batch = self._batch
        checksum = tf.reduce_sum(self._pool.candidates)
        for per_row in (batch.queries, batch.negatives):
            if per_row is not None:
                checksum += tf.reduce_sum(per_row, list(range(1, per_row.shape.rank)))
        factor = tf.cast(self._has_positive, self._dtype)
        return tf.where(tf.math.is_finite(checksum), factor, tf.constant(math.nan, self._dtype))

    def _paired_scores(self, candidates: tf.Tensor) -> tf.Tensor:
        queries = self._batch.queries
        if queries.shape.rank == 2:
            return tf.reduce_sum(queries * candidates, 1)
        return tf.reduce_max(tf.reduce_sum(queries * candidates[:, None], 2), 1)

    def _rows(self) -> formulas.Rows:
        batch, pool = self._batch, self._pool
        num_queries = tf.shape(batch.queries)[0]
        positive = self._paired_scores(_rows_of(batch.candidates, 0, num_queries))
        num_own = tf.ones([num_queries], tf.int32)
        if self._groups is not None:
            positive, num_own = self._pooled(positive, self._groups)
        drawn = tf.reduce_sum(tf.cast(pool.log_q != math.inf, tf.int32))
        if batch.negatives is not None:
            drawn += tf.shape(batch.negatives)[1]
        if not self._options.in_batch_negatives:
            num_own = tf.fill([num_queries], pool.num_positives)
        log_count = formulas.log_count(drawn - num_own, self._dtype)
        return formulas.Rows(positive, batch.log_q[:num_queries], log_count)

    def _pooled(self, positive: tf.Tensor, groups: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each row, the soft mean of its query's positives, and their number."""

        def group_sum(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.unsorted_segment_sum(values, groups, tf.size(groups)), groups)

        def group_max(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.unsorted_segment_max(values, groups, tf.size(groups)), groups)

        assert self._formula.positive_temperature is not None
        kept = self._whole_batch(tf.cast(self._has_positive, tf.int32)) > 0
        pooled = formulas.soft_mean(
            self._whole_batch(positive),
            kept,
            self._formula.positive_temperature,
            group_max,
            group_sum,
        )
        own = self._pool.own_columns
        return tf.gather(pooled, own), tf.gather(group_sum(tf.ones_like(groups)), own)

    def _add_private(self, scores: tf.Tensor, bias: tf.Tensor) -> None:
        self._private.append((scores / self._formula.negative_temperature, bias))

    def _shared_scores(self) -> tiling.Scores:
        batch, pool, options = self._batch, self._pool, self._options
        own, mask = pool.own_columns, batch.mask
        columns, bias = pool.candidates, -pool.log_q
        if mask is not None and mask.shape[1] == 1:
            mask = None
        elif mask is not None and mask.shape[0] == 1:
            bias, mask = formulas.without(bias, ~mask[0]), None

        needs_codes = pool.keys is not None and (options.drop_hits or options.merge_duplicates)
        codes: tf.Tensor = ids.codes(pool.keys) if needs_codes else None
        # A row's positive is left out by its position, or with all its hits by its id.
        keys = [codes if options.drop_hits else tf.range(tf.size(bias))]
        if self._groups is not None and options.in_batch_negatives:
            num_extra = tf.size(bias) - pool.num_positives
            keys.append(tf.concat([self._groups, tf.fill([num_extra], -1)], 0))
        row_keys = [tf.gather(key, own) for key in keys]

        if not options.in_batch_negatives:
            first = pool.num_positives
            columns, bias = _rows_of(columns, first, -1), bias[first:]
            keys = [key[first:] for key in keys]
            codes = None if codes is None else ids.codes(codes[first:])
            mask = None if mask is None else mask[:, first:]

        # The other options tell copies of an item apart, and XLA needs shapes in advance.
        copies_are_alike = mask is None and options.num_hardest is None and len(keys) == 1
        if options.merge_duplicates and copies_are_alike and not tracing.under_xla():
            merged = merging.merge(columns, bias, codes)
            if options.in_batch_negatives and not options.drop_hits:
                copies, copies_bias = merging.other_copies(merged, columns, bias, own)
                self._add_private(self._paired_scores(copies)[:, None], copies_bias[:, None])
                row_keys = [tf.gather(merged.originals, tf.gather(merged.group, own))]
            columns, bias = merged.columns, merged.bias
            keys = [tf.gather(keys[0], merged.originals)]

        queries = batch.queries / self._formula.negative_temperature
        return tiling.Scores(queries, columns, bias, tuple(row_keys), tuple(keys), mask)


def _rows_of(matrix: tf.Tensor, first: tf.Tensor | int, count: tf.Tensor | int) -> tf.Tensor:
    """`matrix[first:][:count]`, whose own gradient takes several times as long."""
    return tf.slice(matrix, [first, 0], [count, -1])
