"""What the core knows of a loss: a function from four numbers per row to that row's loss."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from tfrs_logq._core import logspace
from tfrs_logq._frameworks import Array, map_arrays, xp


class Rows(NamedTuple):
    """The argument of `RowLoss.row_loss`. Each is [B]."""

    positive: Array  # s_ii
    log_sum: Array  # log S_i
    log_q: Array  # the positive's
    log_count: Array  # log n_i


@dataclasses.dataclass(frozen=True)
class Formula:
    row_loss: Callable[[Rows], Array]
    always_drops_hits: bool = False
    # Set where a query may have several positives: `Rows.positive` is then their soft mean.
    positive_temperature: float | None = None
    negative_temperature: float = 1.0
    # These tell the kernel how the loss depends on `log_sum`. Up to a constant factor it is linear,
    # or it is `softplus(log_sum - midpoint)`. A user's formula sets neither.
    is_linear: bool = False
    midpoint: Callable[[Rows], Array] | None = None

    def losses(self, rows: Rows, has_positive: Array | None) -> Array:
        """The [B] losses. A row with no positive or no kept negative has loss and gradient 0."""
        has_loss = logspace.is_kept(rows.log_sum)
        if has_positive is not None:
            has_loss = has_loss & has_positive
        # Our formulas have a finite derivative even at -inf. A user's might give a NaN gradient.
        is_known = self.is_linear or self.midpoint is not None
        return xp.where(has_loss, self.row_loss(rows if is_known else _filled(rows, has_loss)), 0)


def _filled(rows: Rows, has_loss: Array) -> Rows:
    """Gives rows without a loss the values of a row with one, so that the formula is defined."""
    is_first = has_loss & xp.equal(xp.cumsum(xp.cast(has_loss, "int32")), 1)

    def filled(values: Array) -> Array:
        return xp.where(has_loss, values, xp.stop_gradient(xp.sum(xp.where(is_first, values, 0))))

    return map_arrays(filled, rows)
