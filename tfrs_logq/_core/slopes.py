"""Each row's derivative by its log-sum, as a function that is known before the log-sum is.

With it, the kernel forms a tile's gradients while the tile's scores are still at hand.
"""

import math

from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._core.kernel.records import Slope
from tfrs_logq._frameworks import Array, Size, map_arrays, xp

# A sigmoid has levelled off this far out, and `exp` does not overflow yet.
_FAR = 70.0


def of_rows(formula: Formula, rows: Rows, weights: Array) -> Slope:
    """For the sum of `weights` times the row losses. It does not read `rows.log_sum`."""
    if formula.is_linear:
        return Slope(weights)
    if formula.midpoint is not None:
        return Slope(weights, formula.midpoint(rows))
    return _fitted(formula, map_arrays(xp.stop_gradient, rows), weights)


def of_queries(formula: Formula, weights: Array, query_of_row: Array, count: Size) -> Slope | None:
    """Where several rows read one log-sum. Only constant slopes add up."""
    return Slope(xp.segment_sum(weights, query_of_row, count)) if formula.is_linear else None


def _fitted(formula: Formula, rows: Rows, weights: Array) -> Slope:
    """For a user's formula: a sigmoid through two of its slopes, tried on a third.

    Running the formula inside the kernel would need no fit, but it would have to compile under XLA,
    and again for each instance. Only speed depends on the fit: the backward pass verifies it.
    """

    def slope_at(log_sum: Array) -> Array:
        return xp.derivative(lambda x: formula.row_loss(rows._replace(log_sum=x)), log_sum)

    typical = rows.positive + rows.log_count + 1
    limit, low, middle = map(slope_at, (rows.positive + _FAR, rows.positive, typical))
    share = xp.divide_or_zero(low, limit)
    odds = xp.log(share) - xp.log1p(-xp.minimum(share, 1))
    midpoint = xp.where(share < 1, rows.positive - xp.maximum(odds, -_FAR), -math.inf)
    fits = abs(Slope(limit, midpoint).at(typical) - middle) <= 1e-4 * abs(middle)
    return Slope(weights * limit, midpoint, fits=xp.all(fits))
