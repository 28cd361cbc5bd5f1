"""JAX has no sparse gradients of its own."""

from typing import Any

from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.protocol.tables import Weight
from tfrs_logq._frameworks.records import Array


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """Keras's list is the only one."""


def value(weight: Weight) -> Array:
    return weight.value


def take(weight: Weight, rows: Array) -> Array:
    return xp.take(weight.value, rows)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    return take(weight, rows)
