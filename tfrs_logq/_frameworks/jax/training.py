"""On JAX, a step uses up the arrays that it is given, and each new shape is compiled."""

import contextlib
import dataclasses
import functools
import itertools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import keras
import numpy as np

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.jax import private
from tfrs_logq._frameworks.records import Array

_MOST_QUERIES, _LEAST_SET_SIZE = 256, 64

from_host = jax.device_put
_compiled = functools.cache(xp.traced_once)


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

    def on_padded(x: Any) -> Any:
        return compiled([variable.value for variable in variables], x)

    return lambda x: function(x) if _is_traced(x) else _in_few_shapes(on_padded, x, 2**30)


def answer(function: Callable[..., Any], shared: Any, rows: Any, sets: Any, **settings: Any) -> Any:
    if _is_traced((shared, rows, sets)):
        return function(shared, rows, sets, **settings)
    sets = jax.tree.map(lambda x: _padded(np.asarray(x), 1, _LEAST_SET_SIZE), sets)
    run = functools.partial(_compiled(function), shared, **settings)
    return _in_few_shapes(lambda part: run(*part), (rows, sets), _MOST_QUERIES)


def _is_traced(arrays: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arrays))


def _in_few_shapes(function: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """JAX never frees what it compiles. NumPy pads and cuts, since JAX would compile that too."""
    rows, count = jax.tree.map(np.asarray, rows), len(jax.tree.leaves(rows)[0])

    def part_from(start: int) -> Any:
        return function(jax.tree.map(lambda x: _padded(x[start : start + most], 0, 1), rows))

    parts = map(part_from, range(0, count or 1, most))
    return jax.tree.map(lambda *x: jax.device_put(np.concatenate(x)[:count]), *parts)


def _padded(x: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Repeats the last entry along `axis`, up to one of a few sizes from `size` on."""
    while size < x.shape[axis]:
        size *= 4 if size < 256 else 2
    return x.take(np.arange(size), axis, mode="clip") if 0 < x.shape[axis] < size else x


def copy_of(weight: Any) -> Array:
    return jax.device_put(weight.value, may_alias=False)
