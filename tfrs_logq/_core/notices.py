"""Warnings for calls that run but cannot be meant, also from inside a graph."""

import warnings

import numpy as np
import tensorflow as tf

from tfrs_logq._core import replicas, tracing
from tfrs_logq._keras import internals


class Notices:
    """Gives each of its owner's warnings once.

    A condition that is known only when a graph runs needs a call back into Python. That is added
    to training steps alone, and only to those that stay in this process and out of XLA.
    """

    def __init__(self) -> None:
        self._given: set[str] = set()

    def wanted(self, message: str) -> bool:
        """Whether a tensor condition for `message` is worth computing here."""
        return message not in self._given and (tf.executing_eagerly() or _graph_can_call_back())

    @tracing.plain_python
    def warn(self, condition: bool | tf.Tensor, message: str) -> None:
        if not tf.is_symbolic_tensor(condition):
            if message not in self._given and condition:
                self._give(message)
        elif self.wanted(message):

            def give() -> np.bool_:
                self._give(message)
                return np.True_

            tf.cond(condition, lambda: tf.numpy_function(give, [], tf.bool), lambda: False)

    def _give(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warnings.warn(message, UserWarning, stacklevel=3)


def _graph_can_call_back() -> bool:
    return (
        internals.tape_is_recording()
        and tf.compat.v1.executing_eagerly_outside_functions()
        and not tracing.under_xla()
        and not replicas.on_parameter_servers()
        and not internals.only_infers_shapes()
        and not internals.is_exporting()
        and not internals.traces_concrete_function()
    )
