"""Reading and writing a few rows of a large weight, at a cost that does not grow with it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from tfrs_logq._frameworks.records import Array

Weight: TypeAlias = Any
# An array of a weight's shape, or the framework's sparse form of one.
Gradient: TypeAlias = Any


class Tables(Protocol):
    # The initializer of a table that `load` is about to fill.
    blank: Any

    def expose(self, layer: Any, weights: dict[str, Weight]) -> None:
        """Lists a layer's weights wherever the framework keeps a list of its own."""

    def value(self, weight: Weight) -> Array:
        """The framework's own object, which is no copy."""

    def uniform(self, shape: tuple[int, int], dtype: str, limit: float, seed: int) -> Array:
        """Numbers within `limit` of 0. Keras's initializer would hold them three or four times."""

    def view(self, weight: Weight) -> np.ndarray:
        """Its value, with no copy where it is in the host's memory."""

    def load(self, weight: Weight, array: np.ndarray) -> None:
        """`weight.assign(array)`, which would hold the value three times. It may keep `array`."""

    def take(self, weight: Weight, rows: Array) -> Array:
        """`weight[rows]`, for a result that needs no gradient."""

    def read(self, weight: Weight, rows: Array, sparse: bool) -> Array:
        """`weight[rows]`. Its gradient is dense unless `sparse` allows otherwise."""

    def add(self, weight: Weight, values: Array) -> None:
        """`weight += values`."""

    def put(self, weight: Weight, rows: Array | None, values: Array) -> None:
        """`weight[rows] = values`, in place, for `rows` as `summed` gives them."""

    def summed(self, gradient: Gradient) -> tuple[Array | None, Array]:
        """Distinct `rows` and their `values`, or None and a dense gradient.

        Where shapes are fixed, the spare entries hold zeros, and a row past the table's end.
        """

    def intercepting_checkpoints(
        self, take: Callable[[Weight, Array], bool]
    ) -> AbstractContextManager[object]:
        """A variable that is made in this block restores only the values that `take` declines."""

    def sparse(self, rows: Array, values: Array, like: Gradient) -> Gradient:
        """The reverse of `summed`."""

    def dense(self, gradient: Gradient) -> Array: ...

    def sqrt(self, x: Array) -> Array:
        """`x ** 0.5` is several times slower."""

    def train_step(
        self, model: Any, tables: list[Weight], default: Callable[..., Any], *arguments: Any
    ) -> Any:
        """`default(*arguments)`, which is Keras's step, with sparse gradients for `tables`."""

    def prepare_for_ddp(self, model: Any, tables: list[Weight]) -> None:
        """Takes `tables` out of PyTorch's DDP, which would send them whole in each step."""
