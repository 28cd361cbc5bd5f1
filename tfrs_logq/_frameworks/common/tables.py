"""Reading and writing a few rows of a large weight, at a cost that does not grow with it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.records import Array

Weight: TypeAlias = Any
# An array of a weight's shape, or the framework's sparse form of one.
Gradient: TypeAlias = Any


# The initializer of a table that `load` is about to fill.
blank: Any = "zeros"
# `x ** 0.5` is several times slower.
sqrt: Callable[[Array], Array]
# Makes a gradient of either form dense.
dense: Callable[[Gradient], Array]


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """Lists a layer's weights wherever the framework keeps a list of its own."""


def value(weight: Weight) -> Array:
    """The framework's own object, which is no copy."""
    return weight.value


def uniform(shape: tuple[int, int], dtype: str, limit: float, seed: int) -> Array:
    """Numbers within `limit` of 0. Keras's initializer would hold them three or four times."""
    raise NotImplementedError


def view(weight: Weight) -> np.ndarray:
    """Its value, with no copy where it is in the host's memory."""
    return np.asarray(weight.value)


def load(weight: Weight, array: np.ndarray) -> None:
    """`weight.assign(array)`, which would hold the value three times. It may keep `array`."""
    raise NotImplementedError


def take(weight: Weight, rows: Array) -> Array:
    """`weight[rows]`, for a result that needs no gradient."""
    return xp.take(weight.value, rows)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    """`weight[rows]`. Its gradient is dense unless `sparse` allows otherwise."""
    raise NotImplementedError


def add(weight: Weight, values: Array) -> None:
    """`weight += values`."""
    weight.assign(weight.value + values)


def put(weight: Weight, rows: Array | None, values: Array) -> None:
    """`weight[rows] = values`, in place, for `rows` as `summed` gives them."""
    raise NotImplementedError


def summed(gradient: Gradient) -> tuple[Array | None, Array]:
    """Distinct `rows` and their `values`, or None and a dense gradient.

    Where shapes are fixed, the spare entries hold zeros, and a row past the table's end.
    """
    raise NotImplementedError


def intercepting_checkpoints(
    take: Callable[[Weight, Array], bool],
) -> AbstractContextManager[object]:
    """A variable that is made in this block restores only the values that `take` declines."""
    return nullcontext()


def sparse(rows: Array, values: Array, like: Gradient) -> Gradient:
    """The reverse of `summed`."""
    raise NotImplementedError


def train_step(
    model: Any, tables: list[Weight], default: Callable[..., Any], *arguments: Any
) -> Any:
    """`default(*arguments)`, which is Keras's step, with sparse gradients for `tables`."""
    return default(*arguments)


def prepare_for_ddp(model: Any, tables: list[Weight]) -> None:
    """Takes `tables` out of PyTorch's DDP, which would send them whole in each step."""
