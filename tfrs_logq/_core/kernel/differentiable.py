"""The kernel as one TensorFlow operation with exact first derivatives."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrs_logq._core import formulas, tracing
from tfrs_logq._core.checks import Checks
from tfrs_logq._core.kernel import passes, tiling


def weighted_losses(
    scores: tiling.Scores,
    private: tf.Tensor,
    terms: formulas.Terms,
    weight: tf.Tensor,
    *,
    link: formulas.Link,
    num_hardest: int | None,
    summed: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`weight * losses`, summed if asked, and the plain row losses, which carry no gradient."""
    limits = tiling.device_limits()
    # A sum's upstream gradient is one number, so its gradients can be formed on the way forward
    # and scaled later. Otherwise the backward pass computes the scores again.
    fused = summed and tracing.is_taped(scores.queries, scores.columns)

    @tf.custom_gradient
    def operation(*inputs: tf.Tensor) -> Any:
        queries, columns, bias, private, base, offset, weight = map(tf.stop_gradient, inputs)
        fixed = scores._replace(queries=queries, columns=columns, bias=bias)
        if fused:
            sums, early = passes.sums_and_gradients(
                fixed, private, offset, weight, link=link, num_hardest=num_hardest, limits=limits
            )
        else:
            sums = passes.sums(fixed, private, num_hardest=num_hardest, limits=limits)
        shifted = formulas.Terms(base, offset + sums.shift)
        losses = tf.ensure_shape(link.losses(shifted, sums.log_sum), weight.shape)

        def backward(upstream: tf.Tensor, _: tf.Tensor) -> Sequence[tf.Tensor]:
            given = tf.convert_to_tensor(upstream)
            upstream = tf.stop_gradient(given)
            row_weight = upstream * weight
            if fused:
                large = [upstream * gradient for gradient in early]
            else:
                large = list(
                    passes.gradients(fixed, sums, offset, row_weight, link=link, limits=limits)
                )
            slope = row_weight * link.slope(shifted.offset, sums.log_sum)
            gradients = [
                *large,
                slope * formulas.share(private - sums.shift, sums.log_sum),
                row_weight * tf.cast(sums.log_sum != -math.inf, weight.dtype),
                slope,
                upstream * losses,
            ]
            shaped = [tf.ensure_shape(g, x.shape) for g, x in zip(gradients, inputs, strict=True)]
            return _last_derivative(shaped, [given, *inputs])

        weighted = weight * losses
        return (tf.reduce_sum(weighted) if summed else weighted, losses), backward

    value, losses = operation(scores.queries, scores.columns, scores.bias, private, *terms, weight)
    return value, tf.stop_gradient(losses)


def _last_derivative(gradients: list[tf.Tensor], sources: list[tf.Tensor]) -> Sequence[tf.Tensor]:
    """`gradients`, made to fail if differentiated: TensorFlow would take them for constants."""

    @tf.custom_gradient
    def guard(*inputs: tf.Tensor) -> Any:
        def backward(*upstream: tf.Tensor) -> list[tf.Tensor]:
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
