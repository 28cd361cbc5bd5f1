"""The derivative of each row's loss by its log-sum, as a function of that log-sum.

The kernel needs it before the log-sum is known, so that it can form a tile's gradients while the
tile's scores are still in memory.
"""

import math

from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.kernel.records import Derivative
from tfrs_logq._frameworks import Array, Size, map_arrays, xp

# A sigmoid has levelled off this far out, and `exp` does not overflow yet.
_FAR = 70.0


def of_rows(formula: Formula, rows: Rows, weights: Array) -> Derivative:
    """The derivative of the weighted sum of the row losses. It does not read `rows.log_sum`."""
    if formula.is_linear:
        return Derivative(weights)
    if formula.midpoint is not None:
        return Derivative(weights, formula.midpoint(rows))
    return _fitted(formula, map_arrays(xp.stop_gradient, rows), weights)


def of_queries(
    formula: Formula, weights: Array, query_of_row: Array, count: Size
) -> Derivative | None:
    """For rows that share a query's log-sum. Only constant derivatives can be added up ahead."""
    return Derivative(xp.segment_sum(weights, query_of_row, count)) if formula.is_linear else None


def _fitted(formula: Formula, rows: Rows, weights: Array) -> Derivative:
    """Guesses that a user's formula has a sigmoid as its derivative.

    The sigmoid goes through the true derivative at two points, and is checked at a third. Only
    speed depends on the guess: if the backward pass finds it wrong, it computes the scores again.
    Running the formula inside the kernel would need no guess, but XLA would then have to compile
    it, and again for each instance.
    """

    def derivative_at(log_sum: Array) -> Array:
        return xp.derivative(lambda x: formula.row_loss(rows._replace(log_sum=x)), log_sum)

    typical = rows.positive + rows.log_count + 1
    limit = derivative_at(rows.positive + _FAR)
    at_positive, at_typical = derivative_at(rows.positive), derivative_at(typical)
    share = xp.divide_or_zero(at_positive, limit)
    log_odds = xp.log(share) - xp.log1p(-xp.minimum(share, 1))
    midpoint = xp.where(share < 1, rows.positive - xp.maximum(log_odds, -_FAR), -math.inf)
    fits = abs(Derivative(limit, midpoint).at(typical) - at_typical) <= 1e-4 * abs(at_typical)
    return Derivative(weights * limit, midpoint, fits=xp.all(fits))
