"""The kernel as one TensorFlow operation with exact first derivatives."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfrs_logq._core import logspace, tracing
from tfrs_logq._core.checks import Checks
from tfrs_logq._core.kernel import solving
from tfrs_logq._core.kernel.records import Aim, Forecast, Problem, Solution, Want, zero_sums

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
    if forecast is None:
        return solving.solve(problem, None, Want.NOTHING, merges)

    def with_gradients() -> Solution:
        return solving.solve(problem, forecast.aim, Want.GRADIENTS, merges)

    def with_zeros() -> Solution:
        sums = zero_sums(problem.queries, Want.GRADIENTS)
        sums = sums._replace(log_sum=_forward(problem, None, merges).sums.log_sum)
        return Solution(sums, tf.pad(tf.zeros_like(problem.columns), [[0, 0], [0, 1]]))

    if forecast.is_promising is None:
        return with_gradients()
    return tracing.switch(tf.cast(forecast.is_promising, tf.int32), [with_zeros, with_gradients])


def _backward(
    problem: Problem, forecast: Forecast | None, merges: bool, early: Solution, upstream: tf.Tensor
) -> Gradients:
    def split(by_query: tf.Tensor, by_column: tf.Tensor) -> Gradients:
        by_query *= tf.reshape(upstream, [-1, *[1] * (by_query.shape.rank - 1)])
        return [by_query, by_column[:, :-1], by_column[:, -1]]

    def anew() -> Gradients:
        aim = Aim(upstream, tf.zeros_like(upstream) - math.inf)
        sums, by_column = solving.solve(problem, aim, Want.GRADIENTS, merges)
        return split(sums.by_query, by_column)

    if forecast is None:
        return anew()
    expected = forecast.aim.slope(early.sums.log_sum)
    factor = tf.math.divide_no_nan(
        tf.reduce_sum(upstream * tf.sign(expected)), tf.reduce_sum(tf.abs(expected))
    )

    def scaled() -> Gradients:
        return split(early.sums.by_query, factor * early.by_column)

    if forecast.is_promising is None:
        return scaled()
    # A slope is only as exact as the log-sum that it is taken at.
    size = tf.abs(logspace.or_zero(early.sums.log_sum != -math.inf, early.sums.log_sum))
    rounding = 4 * np.finfo(upstream.dtype.as_numpy_dtype).eps * (16 + size)
    is_close = tf.abs(upstream - factor * expected) <= rounding * tf.abs(upstream)
    came_true = forecast.is_promising & tf.reduce_all(is_close)
    return tracing.switch(tf.cast(came_true, tf.int32), [anew, scaled])


def _last_derivative(gradients: Gradients, sources: Gradients) -> Gradients:
    """`gradients`, made to fail if differentiated: TensorFlow would take them for constants."""

    @tf.custom_gradient
    def guard(*inputs: tf.Tensor) -> tuple[Gradients, Callable[..., Gradients]]:
        def backward(*upstream: tf.Tensor) -> Gradients:
            # Judged at run time, because `tf.function` also builds derivatives that nobody uses.
            unused = [tf.reduce_all(tf.convert_to_tensor(part) == 0) for part in upstream]
            checks = Checks()
            checks.require(
                tf.reduce_all(unused),
                "The tfrs_logq kernel has no second-order or forward-mode gradients. Call the loss "
                "on a score matrix, as `loss(labels, scores)`, to get them.",
            )
            return [checks.or_nan(tf.zeros_like(tensor)) for tensor in inputs]

        return [tf.identity(gradient) for gradient in inputs[: len(gradients)]], backward

    return guard(*gradients, *sources)
