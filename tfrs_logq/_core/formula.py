"""What the core knows of a loss: a function from four numbers per row to that row's loss."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import logspace
from tfrs_logq._core.checks import Checks, same, size


class Rows(NamedTuple):
    """The argument of `RowLoss.row_loss`. Each is [B]."""

    positive: tf.Tensor  # s_ii
    log_sum: tf.Tensor  # log S_i
    log_q: tf.Tensor  # the positive's
    log_count: tf.Tensor  # log n_i


@dataclasses.dataclass(frozen=True)
class Formula:
    name: str
    row_loss: Callable[[Rows], tf.Tensor]
    always_drops_hits: bool = False
    # Set where a query may have several positives: `Rows.positive` is then their soft mean.
    positive_temperature: float | None = None
    negative_temperature: float = 1.0
    # What is known of the loss as a function of `log_sum`, up to a constant factor: it is linear,
    # or `softplus(log_sum - rival)`. Without either, `forecast` finds out by trying.
    is_linear: bool = False
    rival: Callable[[Rows], tf.Tensor] | None = None

    @property
    def is_known(self) -> bool:
        return self.is_linear or self.rival is not None

    def losses(self, rows: Rows, has_positive: tf.Tensor | None) -> tf.Tensor:
        """[B]; 0, with no gradient, for a row that lacks a positive or kept no negative."""
        counts = tf.not_equal(rows.log_sum, -math.inf)
        if has_positive is not None:
            counts &= has_positive
        if self.is_known:
            # These have a finite slope even at -inf, so no NaN comes back from the rows left out.
            return logspace.or_zero(counts, self.row_loss(rows))
        return logspace.or_zero(counts, self.checked(_with_stand_ins(rows, counts)))

    def checked(self, rows: Rows) -> tf.Tensor:
        """`row_loss`, whose result would broadcast into a wrong loss if it had another shape."""
        result = self.row_loss(rows)
        start = f"{self.name}.row_loss must return a float for each row, of shape [B], got "
        if not tf.is_tensor(result) or not result.dtype.is_floating:
            raise ValueError(f"{start}{getattr(result, 'dtype', result)!r}.")
        if result.shape.rank not in (1, None):
            raise ValueError(f"{start}shape {result.shape}.")
        result = tf.cast(tf.ensure_shape(result, [None]), rows.positive.dtype)
        checks, sizes = Checks(), (size(result), size(rows.positive))
        checks.require(same(sizes[0], sizes[1]), start + "[{}] for {} rows.", *sizes)
        return checks.or_nan(result)


def _with_stand_ins(rows: Rows, counts: tf.Tensor) -> Rows:
    """Rows that do not count take the values of one that does, where the formula is defined."""
    is_first = counts & tf.equal(tf.cumsum(tf.cast(counts, tf.int32)), 1)
    stand_ins = (tf.stop_gradient(tf.reduce_sum(logspace.or_zero(is_first, v))) for v in rows)
    return Rows(*(tf.where(counts, v, other) for v, other in zip(rows, stand_ins, strict=True)))
