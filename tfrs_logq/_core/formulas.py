"""The four losses. Each row's loss is `base + scale * link(log S + offset)`.

`S` is the sum of `exp(score - log q)` over the row's kept negatives. In this one form, the kernel
can find a row's gradient while the row's scores are still in cache.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

Reducer = Callable[[tf.Tensor], tf.Tensor]


class Rows(NamedTuple):
    """What the formulas know of each row. All are [B]."""

    positive: tf.Tensor
    positive_log_q: tf.Tensor
    log_num_negatives: tf.Tensor


class Terms(NamedTuple):
    base: tf.Tensor
    offset: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Link:
    """`scale * softplus(x)` where the positive is in the denominator, else `scale * x`."""

    softplus: bool
    scale: float = 1.0

    def losses(self, terms: Terms, log_sum: tf.Tensor) -> tf.Tensor:
        """Row losses; 0 where a row kept no negative."""
        empty = log_sum == -math.inf
        x = tf.where(empty, tf.zeros_like(log_sum), log_sum) + terms.offset
        losses = terms.base + self.scale * (tf.math.softplus(x) if self.softplus else x)
        return tf.where(empty, tf.zeros_like(losses), losses)

    def slope(self, offset: tf.Tensor, log_sum: tf.Tensor) -> tf.Tensor:
        """The derivative of `losses` by `log_sum`, and by `offset`."""
        slope = tf.sigmoid(log_sum + offset) if self.softplus else tf.ones_like(log_sum)
        return tf.where(log_sum == -math.inf, tf.zeros_like(slope), self.scale * slope)


class Formula:
    link = Link(softplus=True)
    always_drops_hits: ClassVar[bool] = False
    negative_temperature = 1.0
    # Set where a query may have several positives: `Rows.positive` is then their `soft_mean`.
    positive_temperature: float | None = None

    def terms(self, rows: Rows) -> Terms:
        raise NotImplementedError


class LogQ(Formula):
    def terms(self, rows: Rows) -> Terms:
        return Terms(tf.zeros_like(rows.positive), rows.positive_log_q - rows.positive)


class NoPositive(Formula):
    link = Link(softplus=False)

    def terms(self, rows: Rows) -> Terms:
        return Terms(-rows.positive, -rows.log_num_negatives)


class Refined(Formula):
    always_drops_hits = True

    def terms(self, rows: Rows) -> Terms:
        return Terms(tf.zeros_like(rows.positive), -rows.log_num_negatives - rows.positive)


class Bilateral(NoPositive):
    def __init__(self, positive_temperature: float, negative_temperature: float, weight: float):
        self.positive_temperature = positive_temperature
        self.negative_temperature = negative_temperature
        self.link = Link(softplus=False, scale=weight * negative_temperature)


def log_count(count: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`log n`, kept finite at 0, where the row has no negatives and so no loss."""
    return tf.math.log(tf.cast(tf.maximum(count, 1), dtype))


def soft_mean(
    scores: tf.Tensor, kept: tf.Tensor, temperature: float, group_max: Reducer, group_sum: Reducer
) -> tf.Tensor:
    """`t * log mean exp(score / t)` over each group's kept scores; 0 for an empty group.

    The reducers give each entry its group's result, in a shape that broadcasts against `scores`.
    """
    count = group_sum(tf.cast(kept, scores.dtype))
    top = tf.stop_gradient(group_max(tf.where(kept, scores, scores.dtype.min)))
    top = tf.where(count > 0, top, tf.zeros_like(top))
    below_top = tf.where(kept, scores - top, tf.zeros_like(scores)) / temperature
    # `expm1` and `log1p` keep the digits that a large temperature would round away.
    mean = group_sum(tf.math.expm1(below_top)) / tf.maximum(count, 1)
    return top + temperature * tf.math.log1p(mean)


def log_sum_exp(logits: tf.Tensor) -> tf.Tensor:
    """Over the last axis. A row of -inf gives -inf, and a gradient of 0 in place of NaN."""
    top = tf.stop_gradient(tf.reduce_max(logits, -1))
    empty = top == -math.inf
    top = tf.where(empty, tf.zeros_like(top), top)
    total = tf.reduce_sum(tf.exp(logits - top[..., None]), -1)
    log_total = tf.math.log(tf.where(empty, tf.ones_like(total), total))
    return tf.where(empty, tf.constant(-math.inf, logits.dtype), top + log_total)


def log_add_exp(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return log_sum_exp(tf.stack([a, b], -1))


def share(log_part: tf.Tensor, log_whole: tf.Tensor) -> tf.Tensor:
    """`part / whole`, and 0 for an empty part of an empty whole."""
    ratio = tf.exp(log_part - log_whole)
    return tf.where(log_part == -math.inf, tf.zeros_like(ratio), ratio)


def without(values: tf.Tensor, dropped: tf.Tensor) -> tf.Tensor:
    """Log-space `values` with the `dropped` entries at -inf."""
    return tf.where(dropped, tf.constant(-math.inf, values.dtype), values)
