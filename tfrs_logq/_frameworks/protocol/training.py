"""Building, training and running a user's towers."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tfrs_logq._frameworks.records import Array


class Training(Protocol):
    # Whether `inference` compiles anew for each shape, and keeps the result for good.
    COMPILES_EACH_SHAPE: bool

    @property
    def StepMixin(self) -> type:
        """A base class that goes before `keras.Model`, and mends Keras's steps.

        The model provides `_is_id_table(weight)`, for a weight that sees to its own gradient.
        """

    @property
    def compile_tower(self) -> Callable[[Any], Any] | None:
        """Compiles a tower's `call`. None where `jit_compile=True` compiles the whole step."""

    def placeholder(self, shape: tuple[int | None, ...], dtype: str, is_ragged: bool) -> Any:
        """Stands for a batch in `trace`. `shape` is that of one row."""

    def trace(self, function: Callable[[Any], object], placeholders: Any) -> None:
        """Runs `function` without data, which makes the variables of the layers that it calls."""

    def variable_scope(self, model: Any) -> contextlib.AbstractContextManager[object]:
        """Where variables have to be made for `model` to train them."""

    def inference(self, function: Callable[[Any], Any], layer: Any) -> Callable[[Any], Any]:
        """`function` of a batch, which reads the variables of `layer` and leaves them as they are.

        It is safe from threads, and involves no other process.
        """

    def with_known_dtype(self, array: np.ndarray) -> np.ndarray:
        """The same numbers, in a dtype that Keras takes on this framework."""

    def from_host(self, array: np.ndarray) -> Array: ...

    def copy_of(self, weight: Any) -> Array:
        """The weight's value, which no later training step changes or frees."""

    def from_all_processes(self, value: Any) -> list[Any]:
        """Each process's `value`, where processes train on separate data. All have to ask."""
