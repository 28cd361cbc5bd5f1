"""The last step, which adds q. No other step updates counts, so a failed call changes none."""

from collections.abc import Callable
from typing import TypeAlias

from tfrs_logq._checks import Checks
from tfrs_logq._core.batch import Batch
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._inputs import numbers

# Returns the q of [C] ids. Its second argument marks the batch's real items, which it may count.
Estimator: TypeAlias = Callable[[Array, Array], Array]


def correct(checks: Checks, batch: Batch, item_ids: Array, estimate: Estimator | None) -> Batch:
    """`batch`, with the q of its columns' `item_ids`, once every check has passed."""
    if estimate is not None:
        is_real = batch.is_real
        if is_real is None:
            is_real = xp.full([xp.size(batch.weights)], True, "bool")
        log_q = batch.candidates.log_q
        is_counted = xp.pad(checks.or_else(is_real, False), xp.size(item_ids), False)
        q = estimate(checks.after(item_ids), is_counted)
        log_q = numbers.log_q(q, xp.isfinite(log_q), xp.dtype(log_q))
        batch = batch._replace(candidates=batch.candidates._replace(log_q=log_q))
    batch = checks.after(batch)
    return batch._replace(weights=checks.or_nan(batch.weights))
