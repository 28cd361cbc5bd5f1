"""What the kernel takes and returns."""

import enum
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import logspace
from tfrs_logq._core.selection import Selection


class Problem(NamedTuple):
    """The B x C logits `selection.logits(scores of queries with columns)`, held as factors."""

    queries: tf.Tensor  # [B, D] or [B, H, D]
    columns: tf.Tensor  # [C, D]
    selection: Selection
    # Each row keeps only as many columns as this has entries. XLA knows a size, but not a value.
    hardest: tf.Tensor | None = None

    @property
    def bias(self) -> tf.Tensor:
        return self.selection.columns.bias

    def with_bias(self, bias: tf.Tensor) -> "Problem":
        columns = self.selection.columns._replace(bias=bias)
        return self._replace(selection=self.selection._replace(columns=columns))


class Want(enum.Enum):
    """What to find beside each row's log-sum."""

    NOTHING = enum.auto()
    GRADIENTS = enum.auto()
    MOMENTS = enum.auto()


class Aim(NamedTuple):
    """Asks for the gradients of `sum(weight * log(exp(log_sum) + exp(rival)))`. Both are [B]."""

    weight: tf.Tensor
    rival: tf.Tensor

    def slope(self, log_sum: tf.Tensor) -> tf.Tensor:
        return self.weight * logspace.share(log_sum, self.rival)

    def beside(self, other_log_sum: tf.Tensor) -> "Aim":
        """The aim for a part of the negatives, if the other parts come to `other_log_sum`."""
        return self._replace(rival=logspace.log_add_exp(self.rival, other_log_sum))


class Forecast(NamedTuple):
    """The gradient that will reach the log-sums should be a multiple of `aim.slope`."""

    aim: Aim
    # None if that is certain. Otherwise a scalar: whether it is worth trying.
    is_promising: tf.Tensor | None = None


class Sums(NamedTuple):
    """Per row. The weights are the softmax's over the kept negatives."""

    log_sum: tf.Tensor
    by_query: tf.Tensor | None = None  # the derivative of `log_sum` by the row's query
    mean_score: tf.Tensor | None = None  # under the weights
    log_base: tf.Tensor | None = None  # log sum(1 / q)

    def joined(self, other: "Sums") -> "Sums":
        """The sums over the negatives of both."""
        shares = (
            logspace.share(self.log_sum, other.log_sum),
            logspace.share(other.log_sum, self.log_sum),
        )

        def mean(a: tf.Tensor | None, b: tf.Tensor | None) -> tf.Tensor | None:
            if a is None:
                return None
            axes = (..., *[None] * (a.shape.rank - 1))
            return shares[0][axes] * a + shares[1][axes] * b

        return Sums(
            logspace.log_add_exp(self.log_sum, other.log_sum),
            mean(self.by_query, other.by_query),
            mean(self.mean_score, other.mean_score),
            None if self.log_base is None else logspace.log_add_exp(self.log_base, other.log_base),
        )


def zero_sums(queries: tf.Tensor, want: Want, row_axes: int = 1) -> Sums:
    """Zeros in the shape of the sums for `queries`, whose rows span `row_axes` axes."""
    zeros = tf.zeros(tf.unstack(tf.shape(queries)[:row_axes], row_axes), queries.dtype)
    if want is Want.MOMENTS:
        return Sums(zeros, mean_score=zeros, log_base=zeros)
    return Sums(zeros, by_query=tf.zeros_like(queries) if want is Want.GRADIENTS else None)


class Solution(NamedTuple):
    sums: Sums
    # [C, D + 1]: the aim's gradient by each column's embedding and, last, by its bias.
    by_column: tf.Tensor | None = None


def zero_solution(problem: Problem, want: Want) -> Solution:
    count, width = tf.unstack(tf.shape(problem.columns), 2)
    by_column = tf.zeros([count, width + 1], problem.columns.dtype)
    return Solution(zero_sums(problem.queries, want), by_column if want is Want.GRADIENTS else None)
