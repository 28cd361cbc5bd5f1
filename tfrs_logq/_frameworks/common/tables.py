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
# Distinct rows and their values, or None and a dense gradient. Where shapes are fixed, the spare
# entries hold zeros, and a row past the table's end.
summed: Callable[[Gradient], tuple[Array | None, Array]]
sparse: Callable[[Array, Array, Gradient], Gradient]  # the reverse, shaped like the third argument
# `weight[rows]`. Its gradient is dense unless the third argument allows a sparse one.
read: Callable[[Weight, Array, bool], Array]
put: Callable[[Weight, Array | None, Array], None]  # in place, at rows as `summed` gives them
# `weight.assign(array)`, which would hold the value three times. It may keep the array.
load: Callable[[Weight, np.ndarray], None]
# `(shape, dtype, limit, seed)`. Keras's initializer would hold the numbers three or four times.
uniform: Callable[[tuple[int, int], str, float, int], Array]


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """Lists a layer's weights wherever the framework keeps a list of its own."""


def value(weight: Weight) -> Array:
    """The framework's own object, which is no copy."""
    return weight.value


def view(weight: Weight) -> np.ndarray:
    """Its value, with no copy where it is in the host's memory."""
    return np.asarray(weight.value)


def take(weight: Weight, rows: Array) -> Array:
    """`weight[rows]`, for a result that needs no gradient."""
    return xp.take(weight.value, rows)


def add(weight: Weight, values: Array) -> None:
    """`weight += values`."""
    weight.assign(weight.value + values)


def intercepting_checkpoints(
    take: Callable[[Weight, Array], bool],
) -> AbstractContextManager[object]:
    """A variable that is made in this block restores only the values that `take` declines."""
    return nullcontext()


def train_step(
    model: Any, tables: list[Weight], default: Callable[..., Any], *arguments: Any
) -> Any:
    """`default(*arguments)`, which is Keras's step, with sparse gradients for `tables`."""
    return default(*arguments)


def prepare_for_ddp(model: Any, tables: list[Weight]) -> None:
    """Takes `tables` out of PyTorch's DDP, which would send them whole in each step."""
