"""The kernel as one operation with exact first derivatives."""

from tfrs_logq._core import logspace
from tfrs_logq._core.kernel.records import Derivative, Kernel, Plan, Problem, Solution
from tfrs_logq._frameworks import Array, xp

Gradients = tuple[Array, Array, Array]
_Saved = tuple[Problem, Derivative | None, Solution]


def log_sum(kernel: Kernel, problem: Problem, derivative: Derivative | None, plan: Plan) -> Array:
    """Each row's log-sum-exp over its kept logits; -inf if it keeps none.

    With a `derivative`, of which the upstream gradient is a multiple, the gradients are formed in
    the forward pass and only scaled later, which takes three matrix products. Without one, the
    backward pass computes the scores again.
    """

    def forward(
        inputs: Gradients, constants: tuple[Problem, Derivative | None], expects_gradient: bool
    ) -> tuple[Array, _Saved]:
        queries, columns, bias = inputs
        rest, derivative = constants
        given = rest._replace(queries=queries, columns=columns).with_bias(bias)
        derivative = derivative if expects_gradient else None
        found = kernel(given, derivative, plan)
        return found.sums.log_sum, (given, derivative, found)

    def backward(saved: _Saved, upstream: Array) -> Gradients:
        given, derivative, found = saved
        if derivative is None:
            return _split(kernel(given, Derivative(upstream), plan), upstream, 1)
        return _scaled(found, derivative, upstream)

    inputs = (problem.queries, problem.columns, problem.bias)
    rest = problem._replace(queries=None, columns=None).with_bias(None)
    return xp.custom_gradient(forward, backward, inputs, (rest, derivative))


@xp.traced_once
def _scaled(found: Solution, derivative: Derivative, upstream: Array) -> Gradients:
    """The factor from the expected gradient to `upstream` may be a loss scale."""
    expected = derivative.at(found.sums.log_sum)
    factor = xp.divide_or_zero(xp.sum(upstream * xp.sign(expected)), xp.sum(abs(expected)))
    return _split(found, upstream, factor)


def _split(found: Solution, upstream: Array, factor: Array) -> Gradients:
    """The gradients with respect to the queries, the columns and the bias."""
    by_query, by_column = found.sums.by_query, found.by_column
    assert by_query is not None and by_column is not None
    by_query = by_query * logspace.per_row(upstream, by_query)
    return by_query, factor * by_column[:, :-1], factor * by_column[:, -1]
