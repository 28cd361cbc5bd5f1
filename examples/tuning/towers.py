"""The Keras parts of matrix factorisation with cosine scores."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf


def tower(size: int, width: int) -> tf.keras.Model:
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Embedding(size, width), layers.UnitNormalization()])


class CosineAdamW(tf.keras.optimizers.legacy.Adam):
    """AdamW at a rate that decays along a cosine, which can start again without a new trace.

    On dense gradients the legacy Adam is one fused pass over a table. The newer one makes ten.
    """

    def __init__(self) -> None:
        self._peak, self._steps, self._decay = (tf.Variable(1.0, trainable=False) for _ in range(3))
        super().__init__(tf.keras.optimizers.schedules.CosineDecay(self._peak, self._steps))

    def restart(self, learning_rate: float, weight_decay: float, steps: int) -> None:
        for variable in self.variables():
            variable.assign(tf.zeros_like(variable))
        self._peak.assign(learning_rate)
        self._decay.assign(weight_decay)
        self._steps.assign(steps)

    def apply_gradients(self, pairs: Iterable[tuple[Any, tf.Variable]], **options: Any) -> Any:
        dense = [(tf.convert_to_tensor(gradient), table) for gradient, table in pairs]
        shrinkage = self.learning_rate(self.iterations) * self._decay
        for _, table in dense:
            tf.raw_ops.ResourceApplyGradientDescent(var=table.handle, alpha=shrinkage, delta=table)
        return super().apply_gradients(dense, **options)
