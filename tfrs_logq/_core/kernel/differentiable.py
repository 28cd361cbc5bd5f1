"""The kernel as one TensorFlow operation with exact first derivatives."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfrs_logq._core import logspace, tracing
from tfrs_logq._core.checks import Checks
from tfrs_logq._core.kernel import solving
from tfrs_logq._core.kernel.records import Aim, Forecast, Problem, Solution, Want, zero_solution

Gradients = Sequence[tf.Tensor]


def log_sum(problem: Problem, forecast: Forecast | None, merges: bool) -> tf.Tensor:
    """Each row's log-sum-exp over its kept logits; -inf if it keeps none.

    With a true `forecast`, the gradients are formed on the way forward and only scaled later: three
    matrix products. Otherwise the backward pass computes the scores again, which makes four.
    """

    @tf.custom_gradient
    def operation(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Gradients]]:
        fixed = problem._replace(queries=inputs[0], columns=inputs[1]).with_bias(inputs[2])
        fixed, expected = tracing.constant((fixed, forecast))
        early = _forward(fixed, expected, merges)

        def backward(given: tf.Tensor) -> Gradients:
            given = tf.convert_to_tensor(given)
            gradients = _backward(fixed, expected, merges, early, tf.stop_gradient(given))
            for gradient, source in zip(gradients, inputs, strict=True):
                gradient.set_shape(source.shape)
            return _last_derivative(gradients, [given, *inputs])

        early.sums.log_sum.set_shape(problem.queries.shape[:1])
        return early.sums.log_sum, backward

    return operation(problem.queries, problem.columns, problem.bias)


def _forward(problem: Problem, forecast: Forecast | None, merges: bool) -> Solution:
    def with_gradients(given: tuple[Problem, Aim]) -> Solution:
        return solving.solve(*given, Want.GRADIENTS, merges)

    def sums_alone(given: Problem) -> Solution:
        return solving.solve(given, None, Want.NOTHING, merges)

    def with_zeros(given: Problem) -> Solution:
        zeros = zero_solution(given, Want.GRADIENTS)
        return zeros._replace(sums=zeros.sums._replace(log_sum=sums_alone(given).sums.log_sum))

    if forecast is None:
        return sums_alone(problem)
    if forecast.is_promising is None:
        return with_gradients((problem, forecast.aim))
    result = zero_solution(problem, Want.GRADIENTS)
    result = tracing.instead_if(~forecast.is_promising, with_zeros, problem, result)
    return tracing.instead_if(
        forecast.is_promising, with_gradients, (problem, forecast.aim), result
    )


def _backward(
    problem: Problem, forecast: Forecast | None, merges: bool, early: Solution, upstream: tf.Tensor
) -> Gradients:
    def anew(given: tuple[Problem, tf.Tensor]) -> Gradients:
        aim = Aim(given[1], tf.zeros_like(given[1]) - math.inf)
        return _split(solving.solve(given[0], aim, Want.GRADIENTS, merges), given[1], 1.0)

    if forecast is None:
        return anew((problem, upstream))
    if forecast.is_promising is None:
        return _scaled_quickly(early, forecast.aim, upstream)
    # A slope is only as exact as the log-sum that it is taken at.
    log_sums = early.sums.log_sum
    size = tf.abs(logspace.or_zero(tf.not_equal(log_sums, -math.inf), log_sums))
    rounding = 4 * np.finfo(upstream.dtype.as_numpy_dtype).eps * (16 + size)
    expected = forecast.aim.slope(log_sums)
    is_close = tf.abs(upstream - _ratio(upstream, expected) * expected) <= rounding * tf.abs(
        upstream
    )
    came_true = forecast.is_promising & tf.reduce_all(is_close)
    scaled = _scaled(early, forecast.aim, upstream)
    return tracing.instead_if(~came_true, anew, (problem, upstream), scaled)


def _ratio(upstream: tf.Tensor, expected: tf.Tensor) -> tf.Tensor:
    """The one number by which they differ, such as a loss scale."""
    signed = tf.reduce_sum(upstream * tf.sign(expected))
    return tf.math.divide_no_nan(signed, tf.reduce_sum(tf.abs(expected)))


def _scaled(early: Solution, aim: Aim, upstream: tf.Tensor) -> Gradients:
    return _split(early, upstream, _ratio(upstream, aim.slope(early.sums.log_sum)))


def _scaled_quickly(early: Solution, aim: Aim, upstream: tf.Tensor) -> Gradients:
    return (_scaled_at_once if tf.executing_eagerly() else _scaled)(early, aim, upstream)


_scaled_at_once = tracing.traced_once(_scaled)


def _split(found: Solution, upstream: tf.Tensor, factor: tf.Tensor | float) -> Gradients:
    """By the queries, the columns and the bias."""
    by_query, by_column = found.sums.by_query, found.by_column
    assert by_query is not None and by_column is not None
    by_query *= tf.reshape(upstream, [-1, *[1] * (by_query.shape.rank - 1)])
    return [by_query, factor * by_column[:, :-1], factor * by_column[:, -1]]


def _last_derivative(gradients: Gradients, sources: Gradients) -> Gradients:
    """`gradients`, made to fail if differentiated: TensorFlow would take them for constants."""

    @tf.custom_gradient
    def guard(*inputs: tf.Tensor) -> tuple[Gradients, Callable[..., Gradients]]:
        def backward(*upstream: tf.Tensor) -> Gradients:
            # Judged at run time, because `tf.function` also builds derivatives that nobody uses.
            unused = [tf.reduce_all(tf.equal(tf.convert_to_tensor(part), 0)) for part in upstream]
            checks = Checks()
            checks.require(
                tf.reduce_all(unused),
                "The tfrs_logq kernel has no second-order or forward-mode gradients. Call the loss "
                "on a score matrix, as `loss(labels, scores)`, to get them.",
            )
            return [checks.or_nan(tf.zeros_like(tensor)) for tensor in inputs]

        return [tf.identity(gradient) for gradient in inputs[: len(gradients)]], backward

    return guard(*gradients, *sources)
