"""The kernel as one operation with exact first derivatives."""

from typing import NamedTuple

import numpy as np

from tfrs_logq._core import logspace
from tfrs_logq._core.kernel.records import Derivative, Kernel, Plan, Problem, Solution, Sums
from tfrs_logq._frameworks import Array, xp

Gradients = tuple[Array, Array, Array]


class _Saved(NamedTuple):
    problem: Problem
    derivative: Derivative | None
    found: Solution


def log_sum(kernel: Kernel, problem: Problem, derivative: Derivative | None, plan: Plan) -> Array:
    """Each row's log-sum-exp over its kept logits; -inf if it keeps none.

    If the upstream gradient is a multiple of `derivative`, as expected, the gradients are
    formed in the forward pass and only scaled later, which takes three matrix products. If
    `derivative` is missing or wrong, the backward pass computes the scores again.
    """

    def with_gradients(arguments: tuple[Problem, Derivative]) -> Solution:
        given, guess = arguments
        return kernel(given, guess, plan)

    def solve_with_guess(given: Problem, guess: Derivative, fits: Array) -> Solution:
        """One of two branches runs: with gradients if the guess fits, and else without."""
        queries, columns = given.queries, given.columns
        zeros = xp.full([xp.size(queries)], 0, xp.dtype(queries))
        # It only has the right shapes: if the guess does not fit, its gradients are never used.
        stand_in = Solution(Sums(zeros, queries), xp.pad(columns, xp.size(columns, 1) + 1, axis=1))
        arguments = (given, guess._replace(fits=None))
        found = xp.instead_if(fits, with_gradients, arguments, stand_in)
        sums = found.sums._replace(by_query=None)
        sums = xp.instead_if(~fits, lambda given: kernel(given, None, plan).sums, given, sums)
        return found._replace(sums=found.sums._replace(log_sum=sums.log_sum))

    def recomputed(arguments: tuple[Problem, Array]) -> Gradients:
        given, upstream = arguments
        return _split(kernel(given, Derivative(upstream), plan), upstream, 1)

    def forward(
        inputs: Gradients, constants: tuple[Problem, Derivative | None], expects_gradient: bool
    ) -> tuple[Array, _Saved]:
        queries, columns, bias = inputs
        rest, derivative = constants
        given = rest._replace(queries=queries, columns=columns).with_bias(bias)
        if not expects_gradient:
            derivative = None
        if derivative is None or derivative.fits is None:
            found = kernel(given, derivative, plan)
        else:
            found = solve_with_guess(given, derivative, derivative.fits)
        return found.sums.log_sum, _Saved(given, derivative, found)

    def backward(saved: _Saved, upstream: Array) -> Gradients:
        given, derivative, found = saved
        if derivative is None:
            return recomputed((given, upstream))
        early = _scaled(found, derivative, upstream)
        if derivative.fits is None:
            return early
        is_right = derivative.fits & _is_multiple(upstream, derivative, found.sums.log_sum)
        return xp.instead_if(~is_right, recomputed, (given, upstream), early)

    inputs = (problem.queries, problem.columns, problem.bias)
    rest = problem._replace(queries=None, columns=None).with_bias(None)
    return xp.custom_gradient(forward, backward, inputs, (rest, derivative))


def _ratio(upstream: Array, expected: Array) -> Array:
    """The factor from `expected` to `upstream`, such as a loss scale."""
    return xp.divide_or_zero(xp.sum(upstream * xp.sign(expected)), xp.sum(abs(expected)))


def _is_multiple(upstream: Array, derivative: Derivative, log_sum: Array) -> Array:
    # A derivative is only as exact as the log-sum that it is taken at.
    size = abs(xp.where(logspace.is_kept(log_sum), log_sum, 0))
    rounding = 4 * float(np.finfo(xp.dtype(upstream)).eps) * (16 + size)
    expected = derivative.at(log_sum)
    return xp.all(abs(upstream - _ratio(upstream, expected) * expected) <= rounding * abs(upstream))


@xp.traced_once
def _scaled(found: Solution, derivative: Derivative, upstream: Array) -> Gradients:
    return _split(found, upstream, _ratio(upstream, derivative.at(found.sums.log_sum)))


def _split(found: Solution, upstream: Array, factor: Array) -> Gradients:
    """The gradients with respect to the queries, the columns and the bias."""
    by_query, by_column = found.sums.by_query, found.by_column
    assert by_query is not None and by_column is not None
    by_query = by_query * logspace.per_row(upstream, by_query)
    return by_query, factor * by_column[:, :-1], factor * by_column[:, -1]
