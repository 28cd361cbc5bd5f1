"""Building, training and running a user's towers."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq._frameworks import context
from tfrs_logq._frameworks.records import Array

# Compiles a tower's `call`. None where `jit_compile=True` compiles the whole step.
compile_tower: Callable[[Any], Any] | None = None
from_host: Callable[[np.ndarray], Array]
copy_of: Callable[[Any], Array]  # a weight's value, which no later training step changes or frees


class StepMixin:
    """A base class that goes before `keras.Model`, and mends Keras's steps.

    The model provides `_is_id_table(weight)`, for a weight that sees to its own gradient.
    """


def placeholder(shape: tuple[int | None, ...], dtype: str, is_ragged: bool) -> Any:
    """Stands for a batch in `trace`. `shape` is that of one row."""
    return context.keras().KerasTensor((2, *shape), dtype)


def trace(function: Callable[[Any], object], placeholders: Any) -> None:
    """Runs `function` without data, which makes the variables of the layers that it calls."""

    class Run(context.keras().Operation):  # type: ignore[misc]
        def call(self, x: Any) -> object:
            return function(x)

    Run().compute_output_spec(placeholders)


def variable_scope(model: Any) -> contextlib.AbstractContextManager[object]:
    """Where variables have to be made for `model` to train them."""
    return contextlib.nullcontext()


def inference(function: Callable[[Any], Any], layer: Any) -> Callable[[Any], Any]:
    """`function` of a batch, which reads the variables of `layer` and leaves them as they are.

    It is safe from threads, and involves no other process.
    """
    return function


def answer(function: Callable[..., Any], shared: Any, rows: Any, sets: Any, **settings: Any) -> Any:
    """`function(shared, rows, sets, **settings)`, with few compilations over all sizes.

    `shared`, `rows` and `sets` are records. The last two and the result have a row for each
    query, and no query's answer may depend on another's. In `sets`, which are [B, L], repeating
    an entry of a row must change nothing.
    """
    return function(shared, rows, sets, **settings)


def with_known_dtype(array: np.ndarray) -> np.ndarray:
    """The same numbers, in a dtype that Keras takes on this framework."""
    return array


def from_all_processes(value: Any) -> list[Any]:
    """Each process's `value`, where processes train on separate data. All have to ask.

    `tf.distribute` and `keras.distribution` give each process the whole dataset, and then shard it.
    """
    return [value]
