"""How Keras 3 builds layers on JAX and PyTorch."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras


def placeholder(shape: tuple[int | None, ...], dtype: str, is_ragged: bool) -> Any:
    return keras.KerasTensor((2, *shape), dtype)


def trace(function: Callable[[Any], object], placeholders: Any) -> None:
    class Run(keras.Operation):
        def call(self, x: Any) -> object:
            return function(x)

    Run().compute_output_spec(placeholders)


def variable_scope(model: Any) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()
