"""On JAX, a step uses up the arrays that it is given, and each new shape is compiled."""

import contextlib
import dataclasses
import itertools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import keras
import numpy as np

from tfrs_logq._frameworks.jax import private
from tfrs_logq._frameworks.records import Array

from_host = jax.device_put


class StepMixin:
    """Keeps the variables whole after every step.

    Keras empties them while `fit` or `evaluate` runs, and an exception would leave them empty.
    """

    def make_train_function(self: Any, force: bool = False) -> None:
        super().make_train_function(force)  # type: ignore[misc]
        self.train_function = _Step.of(self, self.train_function, [self.optimizer.variables])

    def make_test_function(self: Any, force: bool = False) -> None:
        super().make_test_function(force)  # type: ignore[misc]
        self.test_function = _Step.of(self, self.test_function, [])

    def _purge_model_variables(self, *args: object, **kwargs: object) -> None:
        """Keras calls this to empty them. It would save no memory, as a step frees its inputs."""


@dataclasses.dataclass(eq=False)
class _Step:
    """Keras's step, whose results go straight into the variables."""

    model: Any
    function: Callable[..., Any]
    variables: list[Any]  # in the order of the step's state

    @classmethod
    def of(cls, model: Any, function: Any, optimizers: list[Any]) -> "_Step":
        private.forget_state(model)
        weights = model.trainable_variables, model.non_trainable_variables
        variables = list(itertools.chain(*weights, *optimizers, model.metrics_variables))
        return cls(model, function.function if isinstance(function, cls) else function, variables)

    def __call__(self, state: Any, batches: Iterator[Any]) -> tuple[Any, Any]:
        # Outside the block below, so that Ctrl-C still stops a stalled input pipeline.
        first = next(batches)
        for part in private.single_steps(first):
            with _interrupt_deferred():
                private.forget_state(self.model)
                logs, state = self.function(state, itertools.chain([part], batches))
                private.hold(self.variables, itertools.chain(*state))
        return logs, state


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C would strike as a step returns, when its inputs are freed and its results unkept."""
    handler, caught = signal.getsignal(signal.SIGINT), list[Any]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *details: caught.append(details))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


def inference(function: Callable[[Any], Any], layer: Any) -> Callable[[Any], Any]:
    variables = getattr(layer, "variables", [])

    @jax.jit
    def compiled(values: list[Array], x: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(x)

    def run(x: Any) -> Any:
        leaves = jax.tree.leaves(x)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return function(x)
        # Padded and cut in NumPy, since in JAX that too would be compiled for each shape.
        count = len(leaves[0])
        rows = np.arange(_rounded_up(count))
        padded = jax.tree.map(lambda leaf: np.asarray(leaf).take(rows, 0, mode="clip"), x)
        result = compiled([variable.value for variable in variables], padded)
        return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[:count]), result)

    return run


def _rounded_up(count: int) -> int:
    size = min(count, 1)
    while size < count:
        size *= 4 if size < 256 else 2
    return size


def copy_of(weight: Any) -> Array:
    return jax.device_put(weight.value, may_alias=False)
