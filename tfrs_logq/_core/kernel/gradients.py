"""The kernel as one operation with exact first derivatives."""

from typing import NamedTuple

import numpy as np

from tfrs_logq._core import logspace
from tfrs_logq._core.kernel.records import Kernel, Plan, Problem, Slope, Solution, Sums
from tfrs_logq._frameworks import Array, xp

Gradients = tuple[Array, Array, Array]


class _Saved(NamedTuple):
    problem: Problem
    slope: Slope | None
    found: Solution


def log_sum(kernel: Kernel, problem: Problem, slope: Slope | None, plan: Plan) -> Array:
    """Each row's log-sum-exp over its kept logits; -inf if it keeps none.

    The gradient that comes back should be a multiple of `slope`. Then the gradients are formed on
    the way forward and only scaled later: three matrix products. Without a slope, or with a wrong
    one, the backward pass computes the scores again.
    """

    def if_fits(given: Problem, slope: Slope, fits: Array) -> Solution:
        queries, columns = given.queries, given.columns
        sums = Sums(xp.full([xp.size(queries)], 0, xp.dtype(queries)), queries)
        unread = Solution(sums, xp.pad(columns, xp.size(columns, 1) + 1, axis=1))
        both = (given, slope._replace(fits=None))
        found = xp.instead_if(fits, lambda both: kernel(both[0], both[1], plan), both, unread)
        sums = found.sums._replace(by_query=None)
        sums = xp.instead_if(~fits, lambda given: kernel(given, None, plan).sums, given, sums)
        return found._replace(sums=found.sums._replace(log_sum=sums.log_sum))

    def anew(given: tuple[Problem, Array]) -> Gradients:
        return _split(kernel(given[0], Slope(given[1]), plan), given[1], 1)

    def forward(
        inputs: Gradients, constants: tuple[Problem, Slope | None], expects_gradient: bool
    ) -> tuple[Array, _Saved]:
        given = constants[0]._replace(queries=inputs[0], columns=inputs[1]).with_bias(inputs[2])
        slope = constants[1] if expects_gradient else None
        found = (
            kernel(given, slope, plan)
            if slope is None or slope.fits is None
            else if_fits(given, slope, slope.fits)
        )
        return found.sums.log_sum, _Saved(given, slope, found)

    def backward(saved: _Saved, upstream: Array) -> Gradients:
        given, slope, found = saved
        if slope is None:
            return anew((given, upstream))
        early = _scaled(found, slope, upstream)
        if slope.fits is None:
            return early
        is_right = slope.fits & _is_multiple(upstream, slope, found.sums.log_sum)
        return xp.instead_if(~is_right, anew, (given, upstream), early)

    inputs = (problem.queries, problem.columns, problem.bias)
    rest = problem._replace(queries=None, columns=None).with_bias(None)
    return xp.custom_gradient(forward, backward, inputs, (rest, slope))


def _ratio(upstream: Array, expected: Array) -> Array:
    """The one number by which they differ, such as a loss scale."""
    return xp.divide_or_zero(xp.sum(upstream * xp.sign(expected)), xp.sum(abs(expected)))


def _is_multiple(upstream: Array, slope: Slope, log_sum: Array) -> Array:
    # A slope is only as exact as the log-sum that it is taken at.
    size = abs(xp.where(logspace.is_kept(log_sum), log_sum, 0))
    rounding = 4 * float(np.finfo(xp.dtype(upstream)).eps) * (16 + size)
    expected = slope.at(log_sum)
    return xp.all(abs(upstream - _ratio(upstream, expected) * expected) <= rounding * abs(upstream))


@xp.traced_once
def _scaled(found: Solution, slope: Slope, upstream: Array) -> Gradients:
    return _split(found, upstream, _ratio(upstream, slope.at(found.sums.log_sum)))


def _split(found: Solution, upstream: Array, factor: Array) -> Gradients:
    """By the queries, the columns and the bias."""
    by_query, by_column = found.sums.by_query, found.by_column
    assert by_query is not None and by_column is not None
    by_query = by_query * logspace.per_row(upstream, by_query)
    return by_query, factor * by_column[:, :-1], factor * by_column[:, -1]
