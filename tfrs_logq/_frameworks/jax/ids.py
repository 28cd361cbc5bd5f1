"""JAX cannot cut an array to a size that depends on its values."""

from tfrs_logq._frameworks.common.ids import *  # noqa: F403
from tfrs_logq._frameworks.records import Array


def positions(flags: Array) -> Array | None:
    return None


def unique(ids: Array) -> tuple[Array, Array]:
    raise NotImplementedError("Shapes are always fixed on JAX.")
